#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

namespace manaq::driver {

// Paces a wait for the device: it spins at first, then sleeps ever longer, up to a deadline.
// The control path polls, so a lost interrupt costs it nothing.
class Patience {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Patience(std::chrono::milliseconds limit) noexcept : limit_(limit) {}

  // Returns false once the time is up.
  [[nodiscard]] bool wait() const {
    using namespace std::chrono_literals;
    const Clock::duration waited = Clock::now() - start_;
    if (waited > limit_) return false;
    if (waited > 20us) std::this_thread::sleep_for(std::min<Clock::duration>(waited / 4, 2ms));
    return true;
  }

 private:
  Clock::time_point start_ = Clock::now();
  std::chrono::milliseconds limit_;
};

}  // namespace manaq::driver
