#pragma once

#include <chrono>
#include <functional>
#include <optional>
#include <set>
#include <string>

#include "cli/session/connections.hpp"
#include "cli/session/forwarding.hpp"
#include "cli/session/objects.hpp"
#include "cli/session/statistics.hpp"
#include "cli/session/workers.hpp"
#include "cli/shell/interpreter.hpp"
#include "cli/shell/report.hpp"
#include "manaq/inspection.hpp"

namespace manaq::cli {

// All that commands work on. Whenever the prompt's thread waits, it polls for events.
struct Session {
  using Clock = std::chrono::steady_clock;

  Session(Runtime& runtime, Config settings) : config(std::move(settings)), workers(runtime) {}

  // Connections, the device's events, streams that have failed, and periodic statistics.
  void poll_events();
  // False if `limit` passes first. A signal is an Error, which says that it cannot do `action`.
  [[nodiscard]] bool wait(const std::string& action, const std::function<bool()>& done,
                          std::chrono::milliseconds limit);
  // A signal cuts it short.
  void pause(std::chrono::milliseconds time);
  // False for a signal. It also ends when output has wiped the prompt.
  [[nodiscard]] bool await_input(int descriptor);

  [[nodiscard]] Report stop_traffic();
  void set_stats_period(std::chrono::milliseconds period) noexcept {
    stats_period = period;
    next_statistics_.reset();
  }
  void destroy(Qp& qp);

  Config config;  // with the faults and the capture in force
  Console console;
  Workers workers;
  Device& device = workers.device();
  Objects objects{workers};
  Forwarding forwarding{workers, objects};
  Connections connections{workers, objects, forwarding, console};
  Statistics statistics{[this] { return inspect::counters(device); }, Statistics::Start::now};
  Load load;
  std::uint64_t next_wr_id = 1;
  std::chrono::milliseconds stats_period{0};

 private:
  void report_events();
  void watch_traffic();
  // Sleeps until the next poll for events is due, at the latest. Returns whether the descriptor is
  // readable.
  bool doze(Clock::time_point until, int descriptor = -1);

  std::optional<Clock::time_point> next_statistics_;
  std::set<Id> reported_failures_;
  bool link_was_up_ = device.link_up();
};

}  // namespace manaq::cli
