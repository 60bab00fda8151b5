#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <thread>
#include <unordered_map>
#include <utility>

#include "base/immovable.hpp"
#include "driver/objects/device.hpp"
#include "driver/objects/wakeup.hpp"

namespace manaq::driver {

// A doorbell page, and a list of the queue pairs that use it.
class Context : Immovable {
 public:
  explicit Context(std::shared_ptr<Device> device);
  // In place of one whose device was lost. Whoever sleeps on that one's `wakeup` need not know.
  Context(std::shared_ptr<Device> device, std::shared_ptr<const Wakeup> wakeup);

  // Lists a queue pair for as long as this lives.
  class Member : Immovable {
   public:
    // Throws Error if the device has given out the number twice.
    Member(Context& context, std::uint32_t qp_number, ControlPlane::Qp& qp);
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

  // Marks a post, a poll or an arm. No lock guards them, so a debug build ends the program if two
  // threads are in one context at once.
  class Use : Immovable {
   public:
#ifdef NDEBUG
    explicit Use(Context& /*context*/) noexcept {}
#else
    explicit Use(Context& context) noexcept;
    ~Use() { context_.user_.store(earlier_, std::memory_order_relaxed); }

   private:
    Context& context_;
    std::thread::id earlier_;
#endif
  };

  // Runs a step on the thread that polls the context, and waits for it.
  using Home = std::function<void(const std::function<void()>& step)>;
  // From now on any thread may create, modify and destroy the context's queue pairs: each command
  // blocks only its caller, and the few steps that touch the queues go through `home`.
  void settle(Home home) noexcept { home_ = std::move(home); }
  void at_home(const std::function<void()>& step) const { home_ ? home_(step) : step(); }
  // The index of the worker that polls it, for those who look into the process.
  void set_worker(std::size_t index) noexcept { worker_ = static_cast<std::uint16_t>(index); }
  [[nodiscard]] std::optional<std::uint16_t> worker() const noexcept { return worker_; }

  // When this returns, the device no longer touches the queue pair's buffers.
  void stop(std::uint32_t qp_number) noexcept;

  [[nodiscard]] bool wait(std::chrono::nanoseconds limit) noexcept;
  // A program that arms and never waits must not fill the page's event queue.
  void before_arming() noexcept {
    if (page_->trim_events()) wakeup_->signal();
  }
  [[nodiscard]] const Wakeup& wakeup() const noexcept { return *wakeup_; }
  [[nodiscard]] const auto& shared_wakeup() const noexcept { return wakeup_; }

  [[nodiscard]] Device& device() const noexcept { return *device_; }
  [[nodiscard]] const ControlPlane::Page& page() const noexcept { return *page_; }

 private:
  std::shared_ptr<Device> device_;
  std::unique_ptr<ControlPlane::Page> page_;
  std::shared_ptr<const Wakeup> wakeup_;
  std::unordered_map<std::uint32_t, ControlPlane::Qp*> qps_;
  Home home_;
  std::atomic<std::thread::id> user_;
  std::optional<std::uint16_t> worker_;
};

}  // namespace manaq::driver
