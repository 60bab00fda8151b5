#include "cli/session/session.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <array>

#include "common/signals.hpp"
#include "manaq/error.hpp"

namespace manaq::cli {

using namespace std::chrono_literals;

void Session::poll_events() {
  connections.poll();
  report_events();
  if (forwarding.running()) watch_traffic();
}

void Session::report_events() {
  while (const std::optional<Event> event = device.next_event()) {
    const Qp* qp = objects.qp_with_number(event->qp_num);
    if (event->type == IBV_EVENT_PORT_ACTIVE || event->type == IBV_EVENT_PORT_ERR) {
      const bool up = event->type == IBV_EVENT_PORT_ACTIVE;
      if (std::exchange(link_was_up_, up) != up)
        console.notice(fmt::format("Port 0: link {}", up ? "up" : "down"));
    } else if (event->type == IBV_EVENT_DEVICE_FATAL) {
      console.notice("Port 0: the device is lost; once it is back, make new queue pairs");
      link_was_up_ = false;
      connections.on_device_loss();
    } else if (event->type == IBV_EVENT_QP_FATAL && qp != nullptr) {
      console.notice(fmt::format("QP {0} has failed; see `explain qp {0}`", qp->id));
    }
  }
}

void Session::watch_traffic() {
  for (const Forwarding::Status& status : forwarding.statuses()) {
    if (status.failure && reported_failures_.insert(status.qp).second) {
      console.notice(
          fmt::format("The traffic of QP {0} has ended; see `explain qp {0}`", status.qp));
    }
  }
  const Clock::time_point now = Clock::now();
  if (stats_period == 0ms) next_statistics_.reset();
  if (stats_period == 0ms || (next_statistics_ && now < *next_statistics_)) return;
  if (!std::exchange(next_statistics_, now + stats_period)) return;
  try {
    console.print(statistics.summary());
    // A period shorter than the printing must leave the prompt most of the time.
    const Clock::time_point end = Clock::now();
    next_statistics_ = std::max(*next_statistics_, end + 4 * (end - now));
  } catch (const Error& error) {
    stats_period = 0ms;
    console.notice(error.what());
  }
}

bool Session::doze(Clock::time_point until, int descriptor) {
  const Connections::NextPoll next = connections.arm();
  const Clock::time_point now = Clock::now();
  until = std::min({until, next.time, now + (forwarding.running() ? 250ms : 1h)});
  if (next_statistics_ && forwarding.running()) until = std::min(until, *next_statistics_);
  const auto left = std::chrono::ceil<std::chrono::milliseconds>(std::max(until, now) - now);
  std::array<pollfd, 4> watched{{{descriptor, POLLIN, 0},
                                 {app::signals::descriptor(), POLLIN, 0},
                                 {device.event_fd(), POLLIN, 0},
                                 {next.descriptor, POLLIN, 0}}};
  ::poll(watched.data(), watched.size(), static_cast<int>(left.count()));
  return watched[0].revents != 0;
}

bool Session::wait(const std::string& action, const std::function<bool()>& done,
                   std::chrono::milliseconds limit) {
  for (const auto start = Clock::now(), deadline = start + limit; !done(); poll_events()) {
    if (app::signals::pending()) fail_interrupted(action);
    if (Clock::now() >= deadline) return false;
    // Not all that can be waited for has a descriptor.
    const Clock::time_point now = Clock::now();
    doze(std::min(deadline, now + std::clamp<Clock::duration>((now - start) / 8, 1ms, 500ms)));
  }
  return true;
}

void Session::pause(std::chrono::milliseconds time) {
  for (const auto end = Clock::now() + time; !app::signals::pending() && Clock::now() < end;
       poll_events())
    doze(end);
}

bool Session::await_input(int descriptor) {
  for (const bool prompted = console.prompt_shown(); !app::signals::pending();) {
    poll_events();
    if (prompted != console.prompt_shown() || doze(Clock::time_point::max(), descriptor))
      return true;
  }
  return false;
}

Report Session::stop_traffic() {
  if (!forwarding.running()) return {{{"running", false}}, "The traffic is not running\n"};
  forwarding.stop();
  next_statistics_.reset();
  reported_failures_.clear();
  return forward_statistics(forwarding);
}

void Session::destroy(Qp& qp) {
  forwarding.require_stopped(qp);
  connections.release(qp);
  forwarding.destroy(qp);
}

}  // namespace manaq::cli
