#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "nvmf/target/io_view.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/reports.hpp"
#include "nvmf/target/target_impl.hpp"

namespace manaq::nvmf::target {

// An admin queue, and the controller that its Connect makes. It ends after its I/O queues.
class Controller final : public Queue {
 public:
  static constexpr std::uint8_t kMaxEventRequests = 4;
  static constexpr std::chrono::milliseconds kKeepAliveGrain = std::chrono::seconds(1);

  Controller(Connection connection, const QueueParameters& parameters, TargetImpl& target,
             QueueSlot& queue_slot);
  ~Controller() override;

  [[nodiscard]] bool serves(const std::string& subsystem_nqn,
                            const std::string& host_nqn) const noexcept;
  [[nodiscard]] const std::string& host_nqn() const noexcept { return host_nqn_; }
  [[nodiscard]] const IpAddress& host() const noexcept { return queue_slot_.host; }
  // Its host has connected, and has authenticated if it must.
  [[nodiscard]] bool is_established() const noexcept { return !host_nqn_.empty(); }
  // Once it is.
  [[nodiscard]] ConnectedHost connected_host() const;
  [[nodiscard]] const IoView& io_view() const noexcept { return io_view_; }

  [[nodiscard]] Answer attach(QueueSlot& queue_slot, std::uint16_t queue_id);
  void detach(QueueSlot& queue_slot) noexcept;
  // Ends when the last of their I/O has.
  Task<> drop_io_queues();
  // Wakes its own tasks, and those of the controllers that wait for it.
  void notify() noexcept;

  // The target serves other subsystems now. Its I/O queues follow at once, or it ends.
  void begin_change();
  // Some of its I/O is still on what was served before.
  [[nodiscard]] bool is_changing() const noexcept;
  // Shows the host the change, and tells it so.
  void finish_change();

 private:
  // controller.cpp: its life.
  Task<Answer> admit() override;
  Task<Answer> establish() override;
  void on_closed() override;
  void update_queues_owed() noexcept;
  [[nodiscard]] std::vector<std::uint16_t> find_rivals();
  Task<> outlast_stale_controllers();
  void share_write_order(Controller& other);
  void challenge();
  void feed_watchdog();
  void on_silence();
  Task<Answer> configure(std::uint32_t value);

  // controller_changes.cpp.
  void update_io_queues(Drain drain);
  void withhold_unknown_namespaces();
  void note_identified(const Namespace& volume);
  void cut_off(const std::string& why);
  void report_event();
  // The host has read the event's log.
  void clear_event();

  // controller_commands.cpp.
  void execute(Slot& slot) override;
  [[nodiscard]] Answer answer_to(Slot& slot);
  [[nodiscard]] Answer read_property(const Command& command) const;
  [[nodiscard]] Code send_identity(Slot& slot);
  [[nodiscard]] Code send_log(Slot& slot);
  [[nodiscard]] std::vector<std::byte> whole_log(Log name, std::uint32_t namespace_id) const;

  // controller_features.cpp.
  [[nodiscard]] Answer feature(const Command& command);
  [[nodiscard]] Answer io_feature(const Command& command);
  [[nodiscard]] Answer temperature_threshold(const Command& command);
  [[nodiscard]] Answer queue_count(const Command& command);

  TargetImpl& target_;
  QueueSlot& queue_slot_;
  std::uint16_t id_ = 0;
  std::shared_ptr<const Subsystem> subsystem_;  // as the host is shown it; null for discovery
  IoView io_view_;
  std::string host_nqn_;
  Instant connected_at_;
  std::map<std::uint16_t, QueueSlot*> io_queues_;
  std::size_t queues_granted_ = 0;
  std::ptrdiff_t queues_owed_ = 0;  // granted and not connected, as the target has been told
  Condition changed_;
  std::set<std::uint16_t> watchers_;  // the controllers whose I/O waits for this one
  bool is_cut_off_ = false;
  std::string why_ended_;  // if the target has ended it

  DiscoveryLog discovery_log_;
  std::set<std::uint32_t> changed_namespaces_;
  std::deque<Slot*> event_requests_;
  bool has_event_ = false;
  bool event_is_masked_ = false;  // from its report until the host has read its log

  std::uint32_t configuration_ = 0;
  std::uint32_t status_ = 0;
  bool configuring_ = false;
  // Features. All but the keep-alive time, the events and the queues are only remembered.
  std::uint32_t event_mask_ = 0;
  std::uint32_t arbitration_ = 0x7;  // bursts have no limit
  std::uint32_t workload_hint_ = 0;
  std::uint32_t recovery_time_ = 0;
  std::uint32_t write_atomicity_ = 0;
  std::array<std::uint32_t, 2> thresholds_kelvin_{0xFFFF, 0};  // over, and under

  std::chrono::milliseconds keep_alive_{};
  Timer watchdog_;
  std::uint32_t open_challenges_ = 0;
};

}  // namespace manaq::nvmf::target
