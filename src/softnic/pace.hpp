#pragma once

#include <algorithm>
#include <chrono>

#include "softnic/roce/engine.hpp"

namespace manaq::softnic {

// How long a thread that serves the adapter may sleep. DPDK's ports cannot wake it, so it spins
// while there is traffic, and looks ever less often once there is none.
class Pace {
 public:
  using Clock = std::chrono::steady_clock;

  explicit Pace(Clock::duration spin) noexcept : spin_(spin) {}

  void spin_for(Clock::duration spin) noexcept { spin_ = spin; }

  [[nodiscard]] std::chrono::nanoseconds pause_after(Activity activity) noexcept {
    using namespace std::chrono_literals;
    const Clock::time_point now = Clock::now();
    if (activity == Activity::busy) last_busy_ = now;
    const Clock::duration quiet = now - last_busy_;
    if (quiet <= spin_) return 0ns;
    return std::min<Clock::duration>(quiet / 8, activity == Activity::waiting ? 100us : 2ms);
  }

 private:
  Clock::duration spin_;
  Clock::time_point last_busy_ = Clock::now();
};

}  // namespace manaq::softnic
