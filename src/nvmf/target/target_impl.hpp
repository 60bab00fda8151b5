#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/metric_set.hpp"
#include "manaq/nvmf_target.hpp"
#include "nvmf/target/disk_queue.hpp"
#include "nvmf/target/queue.hpp"
#include "nvmf/target/queue_budget.hpp"
#include "nvmf/target/subsystem.hpp"

namespace manaq::nvmf::target {

class Controller;

inline constexpr std::uint16_t kMaxIoQueues = 128;

// A queue's place, from its request until the last of its I/O has ended.
struct QueueSlot : std::enable_shared_from_this<QueueSlot> {
  QueueSlot(Worker& owner, const IpAddress& peer, bool admin) noexcept
      : worker(owner), host(peer), is_admin(admin) {}
  // From any thread: has the queue close.
  void evict();

  Worker& worker;
  const IpAddress host;
  const bool is_admin;
  // These are for its worker,
  Queue* queue = nullptr;
  bool evicted = false;
  // and these for the first.
  bool connected = false;            // a Connect has succeeded
  Controller* controller = nullptr;  // of an I/O queue
  std::uint32_t updates = 0;         // the views that it has been sent, and has not yet adopted
};

// What a Target stands for. It lives on the first worker, and so does every controller. The others
// use only `home`, `config` and `disks`.
class TargetImpl : public std::enable_shared_from_this<TargetImpl>, Immovable {
 public:
  TargetImpl(Runtime& runtime, const TargetConfig& config);

  void add(const std::vector<SubsystemConfig>& configs);
  static Task<Reloaded> reload(std::shared_ptr<TargetImpl> self,
                               std::vector<SubsystemConfig> configs);
  Task<Endpoint> start();
  void close();
  Task<> stop();

  [[nodiscard]] Worker& home() const { return runtime_.worker(); }
  [[nodiscard]] const TargetConfig& config() const noexcept { return config_; }
  [[nodiscard]] Disks& disks() const noexcept { return *disks_; }

  [[nodiscard]] const Subsystems& served() const noexcept { return served_; }
  // Null if there is none.
  [[nodiscard]] std::shared_ptr<const Subsystem> find_subsystem(const std::string& nqn) const;
  [[nodiscard]] const std::vector<std::string>& nqns() const noexcept { return nqns_; }
  [[nodiscard]] std::uint64_t generation() const noexcept { return generation_; }
  [[nodiscard]] const auto& controllers() const noexcept { return controllers_; }
  [[nodiscard]] Controller* find_controller(std::uint16_t id) const;
  // Gives it an id, if one is free.
  [[nodiscard]] std::optional<std::uint16_t> enrol(Controller& controller);
  void forget(std::uint16_t controller_id) noexcept;
  // Once its host has proved its name.
  void note_established(std::uint16_t controller_id);
  [[nodiscard]] std::vector<Controller*> controllers_of(std::string_view host_nqn) const;
  [[nodiscard]] bool is_reloading() const noexcept { return reloads_asked_ != reloads_ended_; }

  // Those that are neither open nor granted.
  [[nodiscard]] std::size_t spare_queues() const noexcept;
  // For a controller whose grant has changed, or whose I/O queues have.
  void owe(const IpAddress& host, std::ptrdiff_t more) noexcept {
    budget_.add(host, {.owed = more});
  }
  void note_connected(QueueSlot& queue_slot) noexcept;

  // target_statistics.cpp.
  [[nodiscard]] Counters counters() const;
  [[nodiscard]] std::vector<ConnectedHost> hosts() const;
  [[nodiscard]] std::vector<NamespaceStatistics> statistics() const;
  void announce(const HostEvent& event) const;
  void collect(MetricSet& metrics) const;

  // Waits for `changed`. On a worker that stops, it only lets the others go first.
  Task<> await_change();

  // A queue or a controller has gone, a queue has adopted a view, or a reload has ended. Each
  // controller has a condition of its own, so that one event does not wake them all.
  Condition changed;
  std::uint64_t keep_alive_timeouts = 0;
  std::uint64_t stale_controllers = 0;

 private:
  static Task<> admit_all(std::shared_ptr<TargetImpl> self, Listener listener);
  void count_unconnected(const QueueSlot& queue_slot, std::ptrdiff_t more) noexcept;
  [[nodiscard]] bool has_room_for(const IpAddress& host, bool is_admin);
  void admit(ConnectionRequest request);
  static Task<> host_queue(std::shared_ptr<TargetImpl> self, std::shared_ptr<QueueSlot> queue_slot,
                           ConnectionRequest request, QueueParameters parameters);
  void vacate(const std::shared_ptr<QueueSlot>& queue_slot);
  Task<> wind_up();

  // target_reload.cpp.
  void require_changeable() const;
  Task<> change_to(const std::vector<SubsystemConfig>& configs, Reloaded& reloaded);
  void require_no_swapped_disk(const Subsystem& old, const Subsystem& next) const;
  void publish(const Subsystems& next);
  Task<> have_controllers_follow();
  Task<> close_stores(Subsystems retired) const;

  Runtime& runtime_;
  TargetConfig config_;
  std::shared_ptr<Disks> disks_;
  Subsystems served_;
  std::unordered_map<std::string_view, std::shared_ptr<const Subsystem>> subsystems_;  // by NQN
  std::vector<std::string> nqns_;  // in the order in which they were given
  UsedIds used_ids_;
  std::uint64_t generation_ = 0;
  // Reloads run one at a time, in the order in which they were asked for.
  std::uint64_t reloads_asked_ = 0;
  std::uint64_t reloads_ended_ = 0;
  std::map<std::uint16_t, Controller*> controllers_;
  std::set<std::pair<std::string_view, std::uint16_t>> controllers_by_host_;
  std::set<std::shared_ptr<QueueSlot>> queue_slots_;
  QueueBudget budget_;
  Listener* listener_ = nullptr;
  bool closed_ = false;
  bool winds_up_ = false;
  bool wound_up_ = false;
  std::exception_ptr last_flush_failure_;
  std::uint16_t last_controller_id_ = 0;
  std::size_t io_queues_placed_ = 0;
  std::uint64_t rejected_queues_ = 0;
};

}  // namespace manaq::nvmf::target
