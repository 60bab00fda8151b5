#pragma once

#include <sched.h>

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "common/clock.hpp"
#include "common/signals.hpp"
#include "perf/control.hpp"

namespace manaq::perf {

// The warm-up, or the measurement.
struct Phase {
  std::string label;      // for progress; empty shows none
  bool requests = false;  // whether this end makes any
  std::uint64_t first_number = 0;
  std::uint64_t count = 0;
  std::optional<std::chrono::milliseconds> duration;
  std::chrono::milliseconds timeout = {};
  bool shares_cpu = false;
};

// Checks everything else while a test loop runs: the peer, Ctrl-C, the time and the progress line.
// Until one of them needs it, it makes no system call.
class Monitor {
 public:
  Monitor(Control& control, const Phase& phase);
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;
  ~Monitor();

  // Call after each poll. Throws Error if the run cannot go on.
  void turn(bool idle) {
    if (app::signals::raised.load(std::memory_order_relaxed)) [[unlikely]]
      check_events();
    if (++turns_ % kTurnsPerTick == 0) tick();
    if (idle && phase_.shares_cpu) sched_yield();
  }
  // Throws Error if the peer has failed or gone, or on Ctrl-C.
  void check_events();

  void set_progress(std::uint64_t messages) noexcept { progress_ = messages; }
  [[nodiscard]] bool time_is_up() const noexcept { return time_is_up_; }

  // Stops the clock, and tells the peer that this end will request no more.
  void finish(std::uint64_t requested = 0);
  [[nodiscard]] bool peer_finished() const noexcept { return peer_finished_; }
  [[nodiscard]] std::uint64_t peer_requested() const noexcept { return peer_requested_; }
  [[nodiscard]] app::Ticks elapsed() const noexcept { return end_ - start_; }

 private:
  static constexpr std::uint32_t kTurnsPerTick = 64;

  void tick();
  void show_progress(app::Ticks time);

  Control& control_;
  const Phase& phase_;
  std::uint32_t turns_ = 0;
  std::uint64_t progress_ = 0;
  std::uint64_t progress_seen_ = 0;
  std::uint64_t peer_requested_ = 0;
  bool time_is_up_ = false;
  bool finished_ = false;
  bool peer_finished_ = false;
  bool on_terminal_;
  bool line_shown_ = false;
  app::Ticks second_;
  app::Ticks timeout_;
  app::Ticks duration_;
  app::Ticks start_ = 0;
  app::Ticks end_ = 0;
  app::Ticks last_progress_ = 0;
  app::Ticks last_line_ = 0;
};

}  // namespace manaq::perf
