#pragma once

#include <algorithm>
#include <chrono>

#include "base/backoff.hpp"
#include "base/cpu_sharing.hpp"
#include "softnic/engine/engine.hpp"

namespace manaq::softnic {

// How long a thread that serves the adapter may sleep. It spins through the gaps of a stream. After
// that, a ring wakes it, and only timers bring it back by themselves: late by an eighth of the
// silence at most. On a DPDK port with no interrupts, it keeps looking.
class ServicePace {
 public:
  explicit ServicePace(const Link& link) noexcept
      : polls_(link.needs_polling() && link.event_fd() < 0) {}

  // Timers may have started.
  void restart() noexcept { silence_.restart(Backoff::Clock::now()); }

  // It may first yield the CPU.
  [[nodiscard]] Duration pause_after(Activity activity) noexcept {
    using namespace std::chrono_literals;
    const Instant now = Backoff::Clock::now();
    if (activity == Activity::written && !polls_) {
      silence_.restart(now);
      spin_from_ = {};
      return 5ms;  // a timer that is due before the kernel's tick takes long to set
    }
    if (activity == Activity::written) activity = Activity::busy;
    if (activity == Activity::busy) spin_from_ = now;
    if (activity == Activity::busy || (activity == Activity::waiting && was_idle_))
      silence_.restart(now);
    was_idle_ = activity == Activity::idle;
    if (now - spin_from_ < (sharing_.has_busy_rival(now) ? 20us : 200us)) {
      if (!sharing_.has_busy_rival(now)) sharing_.yield(now);
      return 0ns;
    }
    const Duration pause = silence_.pause(now);
    if (polls_) return std::min<Duration>(pause, was_idle_ ? 2ms : 100us);
    return was_idle_ ? Duration::max() : pause;
  }

 private:
  bool polls_;
  bool was_idle_ = true;
  Instant spin_from_;
  CpuSharing sharing_;
  Backoff silence_{{.spin = {},
                    .shortest = std::chrono::microseconds(5),
                    .longest = std::chrono::milliseconds(250),
                    .divisor = 8}};
};

}  // namespace manaq::softnic
