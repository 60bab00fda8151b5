#pragma once

#include <chrono>

namespace manaq::softnic {

using Time = std::chrono::nanoseconds;

// The time that the protocol's timers run on.
class Clock {
 public:
  // The CPU's cycle counter.
  Clock() noexcept;
  // Whatever `manual` says, so that a run can be repeated.
  explicit Clock(const Time& manual) noexcept : manual_(&manual) {}

  [[nodiscard]] Time now() const noexcept;
  [[nodiscard]] bool is_manual() const noexcept { return manual_ != nullptr; }

 private:
  const Time* manual_ = nullptr;
  double nanoseconds_per_cycle_ = 0;
};

}  // namespace manaq::softnic
