#include "driver/objects/wakeup.hpp"

#include <sys/epoll.h>

#include <array>
#include <cerrno>

#include "base/fail.hpp"

namespace manaq::driver {

Wakeup::Wakeup() : epoll_(epoll_create1(EPOLL_CLOEXEC)) { watch(own_.get()); }

void Wakeup::watch(int source) const {
  epoll_event edges{.events = EPOLLIN | EPOLLET, .data = {}};
  if (!epoll_ ||
      (source >= 0 && epoll_ctl(fd(), EPOLL_CTL_ADD, source, &edges) != 0 && errno != EEXIST))
    fail_with_errno("watch an interrupt", "raise the limit with `ulimit -n`");
}

// epoll_wait alone would count in milliseconds.
bool Wakeup::wait(std::chrono::nanoseconds limit) const noexcept {
  std::array<pollfd, 1> self{{{fd(), POLLIN, 0}}};
  if (limit.count() > 0 && !wait_for_any(self, limit)) return false;
  std::array<epoll_event, 8> ready{};
  return epoll_wait(fd(), ready.data(), ready.size(), 0) > 0;
}

}  // namespace manaq::driver
