#include "perf/monitor.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <cstdio>

#include "manaq/error.hpp"

namespace manaq::perf {
namespace {

constexpr const char* kEraseLine = "\r\033[K";

}  // namespace

Monitor::Monitor(Control& control, const Phase& phase)
    : control_(control),
      phase_(phase),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      second_(app::to_ticks(std::chrono::seconds(1))),
      timeout_(app::to_ticks(phase.timeout)),
      duration_(phase.duration ? app::to_ticks(*phase.duration) : UINT64_MAX) {
  control_.signal_input(true);
  app::signals::raised = true;  // for what came before this
  start_ = last_progress_ = last_line_ = app::now();
}

Monitor::~Monitor() {
  control_.signal_input(false);
  if (line_shown_ && on_terminal_) std::fputs(kEraseLine, stderr);
}

void Monitor::check_events() {
  app::signals::raised = false;
  app::signals::throw_if_pending("finish the test");
  // Until both have finished, anything else from the peer is a failure, which `receive` throws.
  while (!(finished_ && peer_finished_) && control_.has_input()) {
    peer_requested_ = control_.receive<Finished>().requested;
    peer_finished_ = true;
  }
}

void Monitor::finish(std::uint64_t requested) {
  end_ = app::now();
  finished_ = true;
  control_.send(Finished{requested});
}

void Monitor::tick() {
  if (finished_) return;
  const app::Ticks time = app::now();
  time_is_up_ = time - start_ >= duration_;
  if (progress_ != progress_seen_) {
    progress_seen_ = progress_;
    last_progress_ = time;
  } else if (time - last_progress_ > timeout_) {
    throw Error(
        std::errc::timed_out,
        {.action = "finish the test",
         .cause = fmt::format("the peer has not answered for {} s, after {} messages",
                              std::chrono::duration<double>(phase_.timeout).count(), progress_),
         .remedy = "check the peer and the link; if they are only slow, raise --patience"});
  }
  // A log file wants fewer lines than a terminal.
  if (!phase_.label.empty() && time - last_line_ >= (on_terminal_ ? 1 : 2) * second_) {
    show_progress(time);
  }
}

void Monitor::show_progress(app::Ticks time) {
  const auto ratio = [](std::uint64_t part, std::uint64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  const app::Ticks elapsed = time - start_;
  const double done = phase_.duration ? ratio(elapsed, duration_) : ratio(progress_, phase_.count);
  fmt::print(stderr, "{}{}: {:.0f}%, {} messages in {:.0f} s{}", on_terminal_ ? kEraseLine : "",
             phase_.label, 100 * std::min(done, 1.0), progress_, ratio(elapsed, second_),
             on_terminal_ ? "" : "\n");
  last_line_ = time;
  line_shown_ = true;
}

}  // namespace manaq::perf
