#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "manaq/address.hpp"
#include "manaq/nvmf.hpp"
#include "manaq/nvmf_secret.hpp"
#include "manaq/nvmf_statistics.hpp"
#include "manaq/nvmf_store.hpp"
#include "manaq/queue_pair.hpp"
#include "manaq/runtime.hpp"

namespace manaq::nvmf {

namespace target {
class TargetImpl;
}

struct NamespaceConfig {
  friend bool operator==(const NamespaceConfig&, const NamespaceConfig&) = default;

  /// 1 to 1,024. By default, one more than that of the namespace before it.
  std::optional<std::uint32_t> id = {};
  /// A raw image or a block device, which is locked while it is served. Empty for RAM or a store.
  std::string path = {};
  /// The size of RAM or of a store. For a file, 0 takes it as it is; any other size creates it if
  /// it is missing, and refuses one of another size.
  std::uint64_t bytes = 0;
  std::uint32_t block_bytes = 512;  ///< 512, 1,024, 2,048 or 4,096.
  bool read_only = false;
  bool direct = true;  ///< Bypass the page cache, where the file system can.
  /// By default it follows from the subsystem's NQN, `id`, and which file or disk this is; RAM and
  /// a store get a new one at each start. Giving one says that the file, disk or store is the one
  /// that had it.
  std::optional<Uuid> uuid = {};
  /// Not for RAM. By default `uuid` if that is given; else it follows from the same.
  std::optional<Uuid> nguid = {};
  /// The program's own, in place of a file or RAM. The target may drop its pointer on any thread.
  std::shared_ptr<Store> store = {};
};

/// For DH-HMAC-CHAP.
struct HostSecrets {
  friend bool operator==(const HostSecrets&, const HostSecrets&) = default;

  Secret host;
  Secret controller = {};  ///< With this the subsystem proves itself to a host that asks.
};

struct SubsystemConfig {
  friend bool operator==(const SubsystemConfig&, const SubsystemConfig&) = default;

  /// By default it follows from the namespaces, so other disks never get the same.
  std::string nqn = {};
  std::vector<NamespaceConfig> namespaces = {};
  /// The NQNs of the hosts that may discover it and connect. With no list and no `secrets`, all may
  /// if the link is local (`Device::link_is_local`); on any other, the subsystem is refused.
  std::optional<std::vector<std::string>> hosts = {};
  bool allow_any_host = false;  ///< On any link, in place of `hosts`.
  /// By NQN: further hosts, which must authenticate. So must one that is in `hosts` too.
  std::map<std::string, HostSecrets> secrets = {};
};

struct TargetConfig {
  Endpoint local = {.port = kDefaultPort};
  std::vector<SubsystemConfig> subsystems = {};
  std::uint32_t queue_depth = 128;  ///< The entries of an I/O queue: 2 to 1,024.
  /// A write up to this size comes with its command: a multiple of 512, up to 64 KiB.
  std::uint32_t in_capsule_bytes = 4096;
  std::uint32_t max_transfer_bytes = 1 << 20;  ///< A power of two from 8 KiB to 1 MiB.
  std::uint32_t max_queues = 1024;  ///< Of all hosts together, with admin and granted queues.
  /// Out-of-order delivery. Where it is preferred, a host gets it by asking for it.
  Want out_of_order = Want::preferred;
  /// Called on the first worker when a host connects to a subsystem or leaves it. With none, that
  /// is logged, at the level `info`.
  std::function<void(const HostEvent&)> on_host = {};
};

/// What `Target::reload` has done.
struct Reloaded {
  std::vector<std::string> changes;  ///< In words, one for each.
  /// The namespaces that it has removed or changed, and could not flush. The log has the cause.
  std::vector<std::string> unflushed;
};

/// Serves namespaces to hosts, with a discovery controller on the same port. I/O queues go to the
/// runtime's workers in turn. Its member functions are for the first worker's thread.
/// `stop` and `reload` run to their end even if their task is cancelled.
class Target {
 public:
  /// Opens the namespaces. Throws Error. The runtime must outlive the target.
  Target(Runtime& runtime, const TargetConfig& config);
  Target(const Target&) = delete;
  Target& operator=(const Target&) = delete;
  /// Has the workers do what `stop` does, as does stopping the runtime.
  ~Target();

  /// Ends when hosts can connect, and says where. The workers then serve until it is stopped.
  Task<Endpoint> start();
  /// Drops all hosts, waits for their I/O, flushes the stores and unlocks the files, for good.
  /// Throws if a flush fails, or a file's ever has. It also works after the runtime has been
  /// stopped.
  Task<> stop();
  /// Serves one more subsystem. It blocks while it opens the namespaces. Throws Error.
  void add(const SubsystemConfig& subsystem);
  /// Serves these in place of all that it has, while I/O goes on. What is in both stays as it is,
  /// with its data and its names. It ends when what has gone is drained and flushed, hosts that are
  /// no longer allowed are cut off, and the others have been told. If it throws Error, nothing has
  /// changed. docs/storage.md says what it refuses.
  Task<Reloaded> reload(std::vector<SubsystemConfig> subsystems);
  /// Those of the subsystems, in the order in which they were given.
  [[nodiscard]] std::vector<std::string> nqns() const;

  /// `controllers` and `queues` are those that exist now. `keep_alive_timeouts` and
  /// `stale_controllers` count the controllers that the target has ended, and `rejected_queues` the
  /// queues that it had no room for.
  [[nodiscard]] Counters counters() const;
  /// By controller id.
  [[nodiscard]] std::vector<ConnectedHost> hosts() const;
  /// Of each namespace, in the order of `nqns` and of their ids.
  [[nodiscard]] std::vector<NamespaceStatistics> statistics() const;

 private:
  std::shared_ptr<target::TargetImpl> target_;
};

}  // namespace manaq::nvmf
