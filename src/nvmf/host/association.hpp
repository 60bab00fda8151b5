#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/immovable.hpp"
#include "nvmf/host/connect.hpp"
#include "nvmf/pages.hpp"

namespace manaq::nvmf::host {

// A controller that is ready for I/O queues.
struct ControllerInfo {
  std::uint16_t id = 0;
  SubsystemInfo subsystem;
  // So long after the host's last message, it has ended with all its commands.
  Duration fence_time{};
  std::optional<Uuid> cache_id = {};  // only manaq's target has one
};

// One controller's admin queue, from Connect until it closes. Await `close` before it is destroyed,
// also after a failure.
class Association : Immovable {
 public:
  Association(Worker& worker, const Terms& terms, const Endpoint& address,
              Condition& changed) noexcept
      : worker_(worker), terms_(terms), address_(address), changed_(changed) {}

  // Connects the admin queue, and enables the controller.
  Task<> open(Duration connect_limit = ConnectionOptions{}.timeout);
  // Then identifies the subsystem, and asks for I/O queues and events.
  Task<ControllerInfo> prepare_for_io();
  Task<> shut_down();
  void abort(const std::string& why) noexcept;
  Task<> close();

  // These throw CommandError for an error status. The data stays until the next command.
  Task<std::uint64_t> command(const char* action, Command command, Buffer data = {});
  Task<Buffer> read(const char* action, Command asking, std::uint32_t bytes = kIdentifyBytes);
  Task<> keep_alive();

  [[nodiscard]] bool has_event() const noexcept { return event_.has_value(); }
  // Asks for the next one. Gives the namespaces, if the event was that they have changed.
  Task<std::optional<std::vector<NamespaceInfo>>> take_event();

  [[nodiscard]] bool is_open() const noexcept { return admin_->is_open(); }
  [[nodiscard]] const std::string& why_closed() const noexcept { return admin_->why_closed(); }
  // The target has said that trying again will not help.
  [[nodiscard]] bool was_refused() const noexcept { return refused_; }

 private:
  Task<> await_status(const char* action, std::uint32_t wanted);
  Task<> reserve_queues();
  Task<> enable_events();
  void request_event();
  Task<std::vector<NamespaceInfo>> list_namespaces();
  Task<std::optional<NamespaceInfo>> describe_namespace(std::uint32_t id);
  Task<> require_same_disk(std::uint32_t id);

  Worker& worker_;
  const Terms& terms_;
  Endpoint address_;
  Condition& changed_;
  Buffer page_;
  std::optional<Queue> admin_;
  std::uint16_t controller_id_ = kAnyController;
  std::uint64_t capabilities_ = 0;
  std::optional<std::uint32_t> event_;
  bool withholds_new_disks_ = false;
  std::map<std::uint32_t, std::optional<Uuid>> nguids_;  // of the last list
  bool refused_ = false;
  bool aborted_ = false;
};

}  // namespace manaq::nvmf::host
