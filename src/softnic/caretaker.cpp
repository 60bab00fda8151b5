#include "softnic/caretaker.hpp"

#include <poll.h>

#include <algorithm>
#include <array>
#include <thread>

#include "softnic/function/function.hpp"
#include "softnic/pace.hpp"

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;

// An engine is borrowed after one to two of these with no poll: well within a peer's usual ACK
// timeout, yet seldom enough that the looks, which may preempt a poller, stay out of its 99.9th
// percentile.
constexpr std::chrono::nanoseconds kLookEvery = 10ms;
// A thread may poll or post once more between arming and sleeping, so the looks then start here.
constexpr std::chrono::nanoseconds kFirstLook = 25us;

}  // namespace

Caretaker::Caretaker(Function& function)
    : function_(function), thread_("manaq-adapter", [this](const EventFd& stop) { run(stop); }) {}

void Caretaker::take_over(hw::DoorbellPageId page) noexcept {
  function_.borrow(page);
  wake_.signal();
}

void Caretaker::run(const EventFd& stop) noexcept {
  std::array<pollfd, 2> watched{{{stop.get(), POLLIN, 0}, {wake_.get(), POLLIN, 0}}};
  Pace pace(20us);
  std::chrono::nanoseconds look_every = kLookEvery;
  for (auto next_look = Pace::Clock::now(); watched[0].revents == 0;) {
    const bool woken = watched[1].revents != 0 && wake_.clear();
    if (woken || Pace::Clock::now() >= next_look) {
      function_.borrow_idle_engines();
      look_every = woken ? kFirstLook : std::min(2 * look_every, kLookEvery);
      next_look = Pace::Clock::now() + look_every;
    }
    std::chrono::nanoseconds pause = look_every;
    if (function_.needs_serving()) {
      const Activity activity = function_.serve();
      pause = pace.pause_after(woken ? Activity::busy : activity);
      // A program that left work undone may soon do so again, as when it waits on its memory.
      if (activity == Activity::busy && look_every > kFirstLook) {
        look_every = kFirstLook;
        next_look = Pace::Clock::now() + look_every;
      }
    }
    if (pause == 0ns) std::this_thread::yield();  // it may share its CPU with the thread it serves
    const timespec limit{.tv_sec = 0, .tv_nsec = pause.count()};
    ppoll(watched.data(), watched.size(), &limit, nullptr);
  }
}

}  // namespace manaq::softnic
