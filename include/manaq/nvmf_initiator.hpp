#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "manaq/await_safe.hpp"
#include "manaq/error.hpp"
#include "manaq/nvmf.hpp"
#include "manaq/worker.hpp"

namespace manaq::nvmf {

namespace host {
class Session;
}

struct InitiatorOptions {
  AwaitSafe<std::string> host_nqn = {};  ///< By default `default_host_nqn`.
  std::uint32_t queue_depth = 127;       ///< Commands in flight, if the target has room. More wait.
  /// The time in which either end notices that the other is gone.
  Duration keep_alive = std::chrono::seconds(5);
  /// A command that takes longer costs the connection. The third time, it fails.
  Duration command_timeout = std::chrono::seconds(30);
  /// How long to try after a lost connection, while I/O waits. With zero, I/O fails at once.
  Duration reconnect_for = std::chrono::minutes(10);
  Want out_of_order = Want::no;  ///< Out-of-order delivery, for a link that loses or reorders.
};

/// The target has answered a command with an error. `code()` is `no_space_on_device`,
/// `read_only_file_system`, `permission_denied`, `operation_not_supported` or `io_error`.
class CommandError : public Error {
 public:
  CommandError(const std::string& action, std::uint16_t status, const std::string& remedy = {});

  /// NVMe's status code type and status code: 0x081 is "capacity exceeded".
  [[nodiscard]] std::uint16_t status() const noexcept { return status_; }

 private:
  std::uint16_t status_;
};

struct DiscoveredSubsystem {
  std::string nqn;
  Endpoint endpoint;
};

struct NamespaceInfo {
  std::uint32_t id = 0;
  std::uint64_t bytes = 0;
  std::uint32_t block_bytes = 0;
  bool read_only = false;
  std::optional<Uuid> uuid = {};  ///< Or else its NGUID.
  std::optional<Uuid> nguid = {};
};

struct SubsystemInfo {
  std::string nqn;
  std::string model;
  std::string serial;
  std::string firmware;
  std::uint32_t max_transfer_bytes = 0;  ///< Larger I/O is split.
  std::uint32_t in_capsule_bytes = 0;
  std::uint32_t queue_depth = 0;  ///< As agreed.
  bool write_cache = false;       ///< Writes are durable only with FUA, or after a flush.
  bool out_of_order = false;      ///< The connection has out-of-order delivery.
  /// Those that have plain blocks, with no metadata.
  std::vector<NamespaceInfo> namespaces;
};

struct WriteOptions {
  bool fua = false;  ///< End only when the data is durable.
};

/// It follows from the device's MAC address.
[[nodiscard]] std::string default_host_nqn(const Device& device);
[[nodiscard]] std::string default_host_nqn(const MacAddress& mac);

/// The subsystems on RDMA that a discovery controller shows to this host.
Task<std::vector<DiscoveredSubsystem>> discover(Worker& worker, Endpoint target,
                                                InitiatorOptions options = {});

/// One worker's connection to a subsystem; give each worker its own. If the connection is lost, it
/// connects again and reissues what was in flight. I/O on a namespace that is then no longer the
/// same one throws Error, with `no_such_device`.
///
/// Offsets and lengths are in bytes, and must be whole blocks. I/O that is in flight together has
/// no order. A failed write may have changed any of its blocks.
class Initiator {
 public:
  static Task<Initiator> connect(Worker& worker, Endpoint target, std::string nqn,
                                 InitiatorOptions options = {});
  Initiator(Initiator&&) noexcept = default;
  Initiator& operator=(Initiator&& other) noexcept;
  /// Drops the connection. I/O in flight throws Error, with `operation_canceled`.
  ~Initiator();

  [[nodiscard]] const SubsystemInfo& subsystem() const noexcept;
  /// Throws Error if there is none.
  [[nodiscard]] const NamespaceInfo& find(std::uint32_t namespace_id) const;

  /// The target moves the data itself, so buffers must come from `Worker::expose`.
  Task<> read(std::uint32_t namespace_id, std::uint64_t offset, Buffer into);
  Task<> write(std::uint32_t namespace_id, std::uint64_t offset, Buffer from,
               WriteOptions options = {});
  Task<> write_zeroes(std::uint32_t namespace_id, std::uint64_t offset, std::uint64_t bytes,
                      WriteOptions options = {});
  /// Says that the blocks are not needed. What they hold afterwards is up to the target.
  Task<> deallocate(std::uint32_t namespace_id, std::uint64_t offset, std::uint64_t bytes);
  /// Makes the writes that have ended durable. If the connection was lost after some that had not
  /// been flushed, a crash may have taken them: it then throws `state_not_recoverable`, once,
  /// unless the target is manaq's and has run all along.
  Task<> flush(std::uint32_t namespace_id);

  /// Waits for the I/O in flight, flushes what has been written, has the controller shut down, and
  /// closes the connection. It then throws what `flush` would have.
  Task<> disconnect();
  [[nodiscard]] std::uint64_t reconnects() const noexcept;

 private:
  explicit Initiator(std::shared_ptr<host::Session> session) noexcept
      : session_(std::move(session)) {}

  std::shared_ptr<host::Session> session_;
};

}  // namespace manaq::nvmf
