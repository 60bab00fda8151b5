#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>

#include "base/immovable.hpp"
#include "driver/objects/control_plane.hpp"
#include "driver/objects/event_log.hpp"
#include "driver/objects/pkey_table.hpp"
#include "driver/objects/wakeup.hpp"
#include "driver/queues/queue_pair.hpp"
#include "manaq/device_types.hpp"

namespace manaq::driver {

// Hears the device's events. It tells the queue pairs, and keeps the events for the user.
class Monitor final : public ControlPlane::Listener {
 public:
  Monitor(ControlPlane& control, PkeyTable& pkeys);
  ~Monitor();

  // Has a queue pair told of its failure, and of the device's, for as long as this lives.
  class Watch : manaq::Immovable {
   public:
    Watch(Monitor& monitor, queues::QueuePair& qp, const Wakeup& wakeup);
    ~Watch();

   private:
    friend class Monitor;
    void report(void (queues::QueuePair::*news)() noexcept) const noexcept;

    Monitor& monitor_;
    queues::QueuePair& qp_;
    const Wakeup& wakeup_;
  };

  void on_event(const Event& event) noexcept override;
  // Acts on all that the device has written so far.
  void catch_up() noexcept { control_.catch_up(*this); }

  [[nodiscard]] const std::shared_ptr<EventLog>& events() const noexcept { return events_; }
  // Goes on with the events of a device that was lost, and says there that this one is up.
  void take_over(std::shared_ptr<EventLog> events) noexcept;
  [[nodiscard]] bool link_up() const noexcept { return link_up_; }

 private:
  void on_qp_failure(std::uint32_t qp_number) noexcept override;
  void on_link(bool up) noexcept override;
  void on_pkey_change() noexcept override;
  void on_loss() noexcept;
  void publish_last_wqe(std::uint32_t qp_number) noexcept;

  ControlPlane& control_;
  PkeyTable& pkeys_;
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, const Watch*> qps_;
  std::shared_ptr<EventLog> events_ = std::make_shared<EventLog>();
  bool has_told_loss_ = false;
  std::atomic<bool> link_up_ = true;  // a device says so only when it is not
  std::unique_ptr<ControlPlane::Object> listening_;
};

}  // namespace manaq::driver
