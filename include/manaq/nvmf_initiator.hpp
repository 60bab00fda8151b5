#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "manaq/await_safe.hpp"
#include "manaq/error.hpp"
#include "manaq/nvmf.hpp"
#include "manaq/nvmf_secret.hpp"
#include "manaq/worker.hpp"

namespace manaq::nvmf {

namespace host {
class Cursor;
class Group;
class Session;
}  // namespace host

struct InitiatorOptions {
  AwaitSafe<std::string> host_nqn = {};  ///< By default `default_host_nqn`.
  /// Commands in flight on each queue, if the target has room. More wait.
  std::uint32_t queue_depth = 127;
  /// The time in which either end notices that the other is gone.
  Duration keep_alive = std::chrono::seconds(5);
  /// A command that takes longer costs the connection. The third time, it fails.
  Duration command_timeout = std::chrono::seconds(30);
  /// How long to try once every path is lost, while I/O waits. With zero, I/O fails at once.
  Duration reconnect_for = std::chrono::minutes(10);
  Want out_of_order = Want::no;  ///< Out-of-order delivery, for a link that loses or reorders.
  /// The I/O queues to ask each controller for: one for each initiator of the group.
  std::uint32_t queues = 1;
  /// With this the host proves its NQN, if the target asks.
  AwaitSafe<Secret> secret = {};
  /// With this too, a subsystem that does not prove itself in turn is refused.
  AwaitSafe<Secret> controller_secret = {};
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

  friend bool operator==(const NamespaceInfo&, const NamespaceInfo&) = default;
};

/// A namespace that the target has added, removed, resized or replaced.
struct NamespaceChange {
  std::uint32_t id = 0;
  std::optional<NamespaceInfo> now = {};  ///< None if it is gone.
  /// It has the UUID, the NGUID and the block size that `Initiator::find` gives.
  bool is_same_disk = false;
};

/// One address of a subsystem, as one initiator sees it.
struct PathInfo {
  Endpoint address;
  bool connected = false;
  std::uint64_t commands = 0;  ///< Those sent, with their repeats.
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

/// A piece of the memory of a read or a write, of any length. The target moves the data of lent
/// memory itself. Any other is copied through a buffer of the initiator's, and stays out of the
/// target's reach.
class Segment {
 public:
  /// It is lent if it comes from `Worker::expose`.
  Segment(Buffer buffer) noexcept : bytes_(buffer.bytes()), buffer_(std::move(buffer)) {}
  /// Any memory, registered or not.
  Segment(std::span<std::byte> memory) noexcept : bytes_(memory) {}
  /// The same, for writes alone.
  [[nodiscard]] static Segment read_only(std::span<const std::byte> memory) noexcept;
  /// Lends a region of `Worker::domain`, all of which the target can then reach. A read needs
  /// IBV_ACCESS_REMOTE_WRITE, and a write IBV_ACCESS_REMOTE_READ. Throws Error beyond its end.
  [[nodiscard]] static Segment lent(const MemoryRegion& region, std::size_t offset,
                                    std::size_t length);

  [[nodiscard]] std::size_t size() const noexcept { return bytes_.size(); }
  [[nodiscard]] bool is_lent() const noexcept {
    return region_ != nullptr || buffer_.remote().rkey != 0;
  }
  [[nodiscard]] bool is_read_only() const noexcept { return read_only_; }

 private:
  friend class host::Cursor;

  std::span<std::byte> bytes_;
  Buffer buffer_;
  const MemoryRegion* region_ = nullptr;
  bool read_only_ = false;
};

/// It follows from the device's MAC address.
[[nodiscard]] std::string default_host_nqn(const Device& device);
[[nodiscard]] std::string default_host_nqn(const MacAddress& mac);

/// The subsystems on RDMA that a discovery controller shows to this host.
Task<std::vector<DiscoveredSubsystem>> discover(Worker& worker, Endpoint target,
                                                InitiatorOptions options = {});

/// Names the initiators that share their controllers. Any thread may copy and keep it.
class InitiatorGroup {
 private:
  friend class Initiator;
  explicit InitiatorGroup(std::shared_ptr<host::Group> group) noexcept : group_(std::move(group)) {}

  std::shared_ptr<host::Group> group_;
};

/// One worker's connection to a subsystem, with an I/O queue on each path. What a lost path had in
/// flight is reissued: a write only once its first try can no longer land. I/O on a namespace that
/// is gone, is smaller or is no longer the same one throws Error, with `no_such_device`.
///
/// Offsets and lengths are in bytes, and must be whole blocks. I/O that is in flight together has
/// no order. A failed write may have changed any of its blocks.
class Initiator {
 public:
  static Task<Initiator> connect(Worker& worker, Endpoint target, std::string nqn,
                                 InitiatorOptions options = {});
  /// To up to 16 addresses of one subsystem. One that answers is enough; it goes on trying the
  /// others.
  static Task<Initiator> connect(Worker& worker, std::span<const Endpoint> paths, std::string nqn,
                                 InitiatorOptions options = {});
  /// Gives `worker` queues of its own on a group's controllers. They last until the last initiator
  /// of the group leaves, and the worker that connected must be polled until then.
  static Task<Initiator> join(Worker& worker, InitiatorGroup group);
  Initiator(Initiator&&) noexcept = default;
  Initiator& operator=(Initiator&& other) noexcept;
  /// Drops the connection. I/O in flight throws Error, with `operation_canceled`.
  ~Initiator();

  [[nodiscard]] InitiatorGroup group() const;
  [[nodiscard]] std::vector<PathInfo> paths() const;
  /// Its namespaces change only by `adopt`.
  [[nodiscard]] const SubsystemInfo& subsystem() const noexcept;
  /// Throws Error if there is none.
  [[nodiscard]] const NamespaceInfo& find(std::uint32_t namespace_id) const;

  /// Waits until the target's namespaces differ from what this last gave, or at first from
  /// `subsystem`. Throws Error once the initiator has ended.
  Task<std::vector<NamespaceChange>> next_changes();
  /// Has `find` and I/O use the namespace as the change has it, even if that is another disk.
  /// References into `subsystem().namespaces` end here.
  void adopt(const NamespaceChange& change);

  /// A buffer of `Worker::expose` needs no copy; see Segment.
  Task<> read(std::uint32_t namespace_id, std::uint64_t offset, Buffer into);
  Task<> write(std::uint32_t namespace_id, std::uint64_t offset, Buffer from,
               WriteOptions options = {});
  /// The list and its memory must stay until the task ends. Only the sum must be whole blocks.
  Task<> readv(std::uint32_t namespace_id, std::uint64_t offset, std::span<const Segment> into);
  Task<> writev(std::uint32_t namespace_id, std::uint64_t offset, std::span<const Segment> from,
                WriteOptions options = {});
  Task<> write_zeroes(std::uint32_t namespace_id, std::uint64_t offset, std::uint64_t bytes,
                      WriteOptions options = {});
  /// Says that the blocks are not needed. What they hold afterwards is up to the target.
  Task<> deallocate(std::uint32_t namespace_id, std::uint64_t offset, std::uint64_t bytes);
  /// Makes the group's writes that have ended durable. If a connection was lost after some that had
  /// not been flushed, a crash may have taken them: it then throws `state_not_recoverable`, once,
  /// unless the target is manaq's and has run all along.
  Task<> flush(std::uint32_t namespace_id);
  /// How often that has happened. It grows before any I/O goes to the restarted target, so a
  /// program that keeps its unflushed writes can tell when to send them again.
  [[nodiscard]] std::uint64_t lost_caches(std::uint32_t namespace_id) const;

  /// Waits for the I/O in flight, flushes what has been written, and closes its queues. The last of
  /// a group has the controllers shut down. It then throws what `flush` would have.
  Task<> disconnect();
  [[nodiscard]] std::uint64_t reconnects() const noexcept;

 private:
  explicit Initiator(std::shared_ptr<host::Session> session) noexcept
      : session_(std::move(session)) {}
  static Task<Initiator> connect_to(Worker& worker, std::vector<Endpoint> paths, std::string nqn,
                                    InitiatorOptions options);

  std::shared_ptr<host::Session> session_;
};

}  // namespace manaq::nvmf
