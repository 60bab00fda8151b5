#include "softnic/embedded/progress_thread.hpp"

#include <poll.h>
#include <rte_eal.h>
#include <rte_lcore.h>

#include <algorithm>
#include <array>
#include <optional>

#include "base/backoff.hpp"
#include "softnic/device/function.hpp"
#include "softnic/engine/service_pace.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;
using std::chrono::nanoseconds;

// Only a thread with an lcore id has a cache in a mempool. Any other gets the frame that has been
// free the longest, and so copies each packet to memory that is in no CPU cache. But DPDK then
// refuses secondary processes, which a program that runs on hugepages may have.
class LcoreId : Immovable {
 public:
  LcoreId() noexcept : taken_(rte_eal_has_hugepages() == 0 && rte_thread_register() == 0) {}
  ~LcoreId() {
    if (taken_) rte_thread_unregister();
  }

 private:
  bool taken_;
};

// When to look for threads that have stopped polling. An engine is borrowed at the second look.
class IdleCheck {
 public:
  [[nodiscard]] nanoseconds until_next(Instant now) const noexcept {
    return std::max(next_ - now, 0ns);
  }
  // A poll takes one burst. With fewer than this since the last look, frames would wait so long
  // that timers ran out over answers that have come.
  [[nodiscard]] std::uint32_t least_polls(Instant now) const noexcept {
    return 1 + static_cast<std::uint32_t>(std::min(now - last_, kLongestGap) / 1ms);
  }
  // Two gaps add up to less than the polling before them. Two programs that wait on their memory
  // by turns, and poll while the other does, would otherwise make each other's waits ever longer.
  void note_one(Instant now) noexcept {
    last_ = now;
    next_ = now + gaps_.pause(now);
  }
  // A program that has left work undone, or has gone to sleep, may soon do so again.
  void hurry(Instant now) noexcept {
    gaps_.restart(now);
    next_ = std::min(next_, now + kShortestGap);
  }

 private:
  static constexpr nanoseconds kShortestGap = 25us;
  // Well within a peer's usual ACK timeout, yet so long that the looks, which may preempt a poller,
  // stay out of its 99.9th percentile.
  static constexpr nanoseconds kLongestGap = 10ms;

  Backoff gaps_{{.spin = {}, .shortest = kShortestGap, .longest = kLongestGap}, Instant()};
  Instant last_;
  Instant next_;
};

}  // namespace

ProgressThread::ProgressThread(Function& function, const Signals& signals)
    : function_(function),
      signals_(signals),
      thread_("manaq-adapter", [this](const EventFd& stop) { run(stop); }) {}

void ProgressThread::take_over(hw::DoorbellPageId page) noexcept {
  function_.borrow(page);
  signals_.serve_soon();
}

void ProgressThread::run(const EventFd& stop) noexcept {
  enum class Source : std::uint8_t { stopping, wake, first_look, bell, link };
  const Port& port = function_.port();
  std::array<pollfd, 5> watched{{{stop.get(), POLLIN, 0},
                                 {signals_.wake.get(), POLLIN, 0},
                                 {signals_.first_look.get(), POLLIN, 0},
                                 {port.event_fds()[0], POLLIN, 0},
                                 {port.event_fds()[1], POLLIN, 0}}};
  const auto is_ready = [&](Source source) { return watched[raw(source)].revents != 0; };
  std::optional<LcoreId> lcore_id;
  if (port.link().needs_polling()) lcore_id.emplace();
  IdleCheck check;
  ServicePace pace(port.link());
  for (bool looks = false; !is_ready(Source::stopping);) {
    const bool handed_over = is_ready(Source::wake) && signals_.wake.clear();
    const bool called =
        (is_ready(Source::bell) || is_ready(Source::link)) && function_.serve_port();
    const Instant now = Backoff::Clock::now();
    if (is_ready(Source::first_look)) signals_.first_look.clear();
    if (handed_over || called) check.hurry(now);
    if (is_ready(Source::first_look) || handed_over || called ||
        (looks && check.until_next(now) == 0ns)) {
      looks = function_.borrow_idle_engines(check.least_polls(now));
      check.note_one(now);
    }
    const Activity activity = function_.serve();
    if (activity == Activity::busy) check.hurry(now);
    if (handed_over) pace.restart();
    Duration pause = pace.pause_after(activity);
    if (pause != 0ns && !function_.let_adapter_sleep()) pause = 0ns;
    wait_for_any(watched, looks ? std::min(pause, check.until_next(now)) : pause);
  }
}

}  // namespace manaq::softnic
