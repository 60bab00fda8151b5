#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
#include <utility>

#include "base/pinned.hpp"
#include "driver/control/device.hpp"
#include "driver/control/wakeup.hpp"

namespace manaq::driver {

// A doorbell page, the EQ of the completion queues that use it, and a list of their queue pairs.
class Context : Pinned {
 public:
  explicit Context(std::shared_ptr<Device> device);

  // Lists a queue pair for as long as this lives.
  class Member : Pinned {
   public:
    // Throws Error if the device has given out the number twice.
    Member(Context& context, std::uint32_t qp_number, hw::QpHandle handle);
    ~Member() { leave(); }
    // It is about to be destroyed, so `stop` must no longer name it to the device.
    void leave() noexcept {
      if (std::exchange(listed_, false)) context_.qps_.erase(number_);
    }

   private:
    Context& context_;
    std::uint32_t number_;
    bool listed_ = true;
  };

  // Runs a step on the thread that polls the context, and waits for it.
  using Home = std::function<void(const std::function<void()>& step)>;
  // From now on any thread may create, modify and destroy the context's queue pairs: each command
  // blocks only its caller, and the few steps that touch the queues go through `home`.
  void settle(Home home) noexcept { home_ = std::move(home); }
  void at_home(const std::function<void()>& step) const { home_ ? home_(step) : step(); }

  // When this returns, the device no longer touches the queue pair's buffers.
  void stop(std::uint32_t qp_number) noexcept;

  [[nodiscard]] bool wait(std::chrono::milliseconds limit) noexcept;
  // The events only name the CQs that have entries, and the caller polls them all.
  void discard_events() noexcept;
  [[nodiscard]] const Wakeup& wakeup() const noexcept { return wakeup_; }

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] hw::DoorbellPageId page_id() const noexcept { return held_->first; }
  [[nodiscard]] const bus::DoorbellPage& page() const noexcept { return page_; }
  [[nodiscard]] EventQueue& events() noexcept { return events_; }

 private:
  std::shared_ptr<Device> device_;
  Held<hw::FreeResources> held_;
  bus::DoorbellPage page_;
  EventQueue events_;
  Wakeup wakeup_;
  std::unordered_map<std::uint32_t, hw::QpHandle> qps_;
  Home home_;
};

}  // namespace manaq::driver
