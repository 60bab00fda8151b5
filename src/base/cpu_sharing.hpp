#pragma once

#include <sched.h>

#include <chrono>

#include "manaq/time.hpp"

namespace manaq {

// Tells a thread that waits for a peer who else wants its CPU, by how long its yields take.
//
// If that is the peer, or a thread that a completion has woken, a yield is the quickest way to an
// answer. But a thread that spins or computes keeps the CPU for milliseconds after a yield, whereas
// it is preempted at the end of a sleep.
class CpuSharing {
 public:
  // Whether another thread has run in one of the last few yields.
  [[nodiscard]] bool is_shared() const noexcept { return idle_yields_ < kIdleYieldsAlone; }
  // Whether it is better to sleep than to yield.
  [[nodiscard]] bool has_busy_rival(Instant now) const noexcept { return now < rival_until_; }

  void yield(Instant now) noexcept {
    using namespace std::chrono_literals;
    sched_yield();
    const Instant back = std::chrono::steady_clock::now();
    idle_yields_ = back - now > 2us ? 0 : idle_yields_ + (is_shared() ? 1 : 0);
    if (back - now > 1ms) rival_until_ = back + 100ms;
  }

 private:
  static constexpr unsigned kIdleYieldsAlone = 4;

  unsigned idle_yields_ = kIdleYieldsAlone;
  Instant rival_until_;
};

}  // namespace manaq
