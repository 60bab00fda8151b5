#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

#include "base/backoff.hpp"
#include "base/immovable.hpp"
#include "verbs/calls.hpp"
#include "verbs/sanitizers.hpp"

namespace manaq::verbs {

// Costs a lone thread one exchange, and lets no poller starve the others: while anyone waits,
// newcomers queue up too.
class Lock : Immovable {
 public:
  [[nodiscard]] bool try_lock() noexcept {
    if (waiting_.load(std::memory_order_relaxed) != 0 ||
        held_.exchange(true, std::memory_order_acquire))
      return false;
    enter_library();
    return true;
  }
  void lock() noexcept {
    if (!try_lock()) [[unlikely]]
      wait();
  }
  void unlock() noexcept {
    leave_library();
    held_.store(false, std::memory_order_release);
  }

 private:
  [[gnu::noinline]] void wait() noexcept {
    // A post or a poll is over sooner than a sleep; a command or a preempted holder is not.
    using namespace std::chrono_literals;
    ++waiting_;
    const std::scoped_lock first_in_line(line_);
    const Backoff backoff({.spin = 50us, .shortest = 20us, .longest = 20us});
    while (held_.exchange(true, std::memory_order_acquire)) {
      const Uncancellable uncancellable;
      backoff.yield_or_sleep();
    }
    --waiting_;
    enter_library();
  }

  std::atomic<bool> held_ = false;
  std::atomic<std::uint32_t> waiting_ = 0;
  std::mutex line_;
};

}  // namespace manaq::verbs
