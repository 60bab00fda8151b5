#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "manaq/time.hpp"

namespace manaq {

// Paces a wait that nothing can wake. It does not pause at first, and then for a part of the time
// that it has waited, so the end is never seen much later than it came.
class Backoff {
 public:
  using Clock = std::chrono::steady_clock;

  struct Schedule {
    Duration spin;
    Duration shortest = {};
    Duration longest;
    unsigned divisor = 4;
  };

  explicit Backoff(const Schedule& schedule, Instant now = Clock::now()) noexcept
      : schedule_(schedule), start_(now) {}

  void restart(Instant now) noexcept { start_ = now; }

  [[nodiscard]] Duration pause(Instant now) const noexcept {
    const Duration waited = now - start_;
    if (waited < schedule_.spin) return {};
    return std::clamp(waited / schedule_.divisor, schedule_.shortest, schedule_.longest);
  }

  // For a wait on another thread, which may need this CPU.
  void yield_or_sleep() const {
    const Duration time = pause(Clock::now());
    time > Duration{} ? std::this_thread::sleep_for(time) : std::this_thread::yield();
  }
  // Pauses, unless it has waited for longer than `limit`. Then it returns false.
  [[nodiscard]] bool sleep_within(Duration limit) const {
    const Instant now = Clock::now();
    if (now - start_ > limit) return false;
    std::this_thread::sleep_for(pause(now));
    return true;
  }

 private:
  Schedule schedule_;
  Instant start_;
};

}  // namespace manaq
