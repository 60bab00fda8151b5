#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/immovable.hpp"
#include "manaq/nvmf_initiator.hpp"
#include "nvmf/host/queue.hpp"
#include "nvmf/pages.hpp"

namespace manaq::nvmf::host {

// Whom to connect to, and how.
struct Terms {
  // Fills in the defaults. Throws Error.
  Terms(const Device& device, const Endpoint& address, std::string subsystem_nqn,
        InitiatorOptions given);

  Endpoint target;
  std::string nqn;
  InitiatorOptions options;
};

// One controller, from Connect until its queues close. Await `close` before it is destroyed, also
// after a failure.
class Association : Immovable {
 public:
  Association(Worker& worker, const Terms& terms, Condition& changed) noexcept
      : worker_(worker), terms_(terms), changed_(changed) {}

  // Connects the admin queue, and enables the controller.
  Task<> open(Duration connect_limit = ConnectionOptions{}.timeout);
  // Then identifies the subsystem, and connects the I/O queue.
  Task<SubsystemInfo> open_for_io();
  Task<> shut_down();
  void abort(const std::string& why) noexcept;
  Task<> close();

  // These throw CommandError for an error status. The data stays until the next command.
  Task<std::uint64_t> command(const char* action, Command command, Buffer data = {});
  Task<Buffer> read(const char* action, Command asking, std::uint32_t bytes = kIdentifyBytes);
  Task<> keep_alive();

  [[nodiscard]] Queue& io() noexcept { return *io_; }
  [[nodiscard]] bool is_open() const noexcept { return admin_->is_open() && io_->is_open(); }
  [[nodiscard]] const std::string& why_closed() const noexcept {
    return (io_->is_open() ? admin_ : io_)->why_closed();
  }
  // Once it is open for I/O. None if the target does not say.
  [[nodiscard]] const std::optional<Uuid>& cache_id() const noexcept { return cache_id_; }
  // The target has said that trying again will not help.
  [[nodiscard]] bool was_refused() const noexcept { return refused_; }

 private:
  Task<> connect(std::optional<Queue>& queue, std::uint16_t id, std::uint32_t depth,
                 std::uint32_t in_capsule_bytes, Duration limit);
  Task<> await_status(const char* action, std::uint32_t wanted);
  Task<std::vector<NamespaceInfo>> list_namespaces();
  Task<std::optional<NamespaceInfo>> describe_namespace(std::uint32_t id);

  Worker& worker_;
  const Terms& terms_;
  Condition& changed_;
  Buffer page_;
  std::optional<Queue> admin_;
  std::optional<Queue> io_;
  std::uint16_t controller_id_ = kAnyController;
  std::uint64_t capabilities_ = 0;
  std::optional<Uuid> cache_id_;
  bool refused_ = false;
  bool aborted_ = false;
};

}  // namespace manaq::nvmf::host
