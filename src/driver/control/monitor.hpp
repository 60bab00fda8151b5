#pragma once

#include <atomic>
#include <cstdint>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/descriptor.hpp"
#include "base/pinned.hpp"
#include "base/service_thread.hpp"
#include "driver/control/event_queue.hpp"
#include "driver/control/function.hpp"
#include "driver/control/pkey_table.hpp"
#include "driver/control/wakeup.hpp"
#include "driver/queues/queue_pair.hpp"
#include "manaq/device.hpp"

namespace manaq::driver {

// Reads the function's and the RDMA device's events, on a thread that sleeps on vector 0, so that
// no poll loop has to. It tells the queue pairs, and keeps the events for the user.
class Monitor : Pinned {
 public:
  Monitor(Function& function, EventQueue& errors, PkeyTable& pkeys);
  ~Monitor();

  // Has a queue pair told of its failure, and of the device's, for as long as this lives.
  class Watch : Pinned {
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

  // Acts on all that the device has written so far.
  void catch_up() noexcept;

  [[nodiscard]] std::optional<Event> next_event();
  [[nodiscard]] int event_fd() const noexcept { return waiting_.get(); }
  [[nodiscard]] bool link_up() const noexcept { return link_up_; }

 private:
  void run(const EventFd& interrupt, const EventFd& stop) noexcept;
  void on_event(hw::EqeType type, std::uint32_t value) noexcept;
  void on_setting(hw::Setting setting, std::uint32_t value) noexcept;
  void on_pkey_change() noexcept;
  void on_loss() noexcept;
  void publish(const Event& event) noexcept;

  Function& function_;
  EventQueue& errors_;
  PkeyTable& pkeys_;
  std::mutex reading_;  // taken before `mutex_`
  std::mutex mutex_;
  std::unordered_map<std::uint32_t, const Watch*> qps_;
  std::deque<Event> events_;
  EventFd waiting_;
  std::atomic<bool> link_up_ = true;  // a device says so only when it is not
  std::optional<ServiceThread> thread_;
};

}  // namespace manaq::driver
