#include "driver/objects/wakeup.hpp"

#include <array>

namespace manaq::driver {

Wakeup::Wakeup() { watch(own_.get()); }

void Wakeup::watch(int source) const {
  if (source >= 0) epoll_.add(source, EPOLLIN | EPOLLET);
}

// epoll_wait alone would count in milliseconds.
bool Wakeup::wait(std::chrono::nanoseconds limit) const noexcept {
  std::array<pollfd, 1> self{{{fd(), POLLIN, 0}}};
  if (limit.count() > 0 && !wait_for_any(self, limit)) return false;
  std::array<epoll_event, 8> room{};
  return !epoll_.ready(room).empty();
}

}  // namespace manaq::driver
