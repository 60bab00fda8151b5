#pragma once

#include <sys/epoll.h>

#include <algorithm>
#include <cerrno>
#include <cstdint>
#include <span>

#include "base/descriptor.hpp"
#include "base/fail.hpp"

namespace manaq {

// A set of descriptors, which is readable while one of them is ready. An event's `data.u64` is its
// key, which by default is the descriptor. What is not `noexcept` throws Error.
class Epoll {
 public:
  Epoll() : epoll_(epoll_create1(EPOLL_CLOEXEC)) {
    if (!epoll_) fail_with_errno("watch descriptors");
  }

  // One that is there already stays as it is.
  void add(int descriptor, std::uint32_t events, std::uint64_t key) const {
    if (control(EPOLL_CTL_ADD, descriptor, {events, {.u64 = key}}) != 0 && errno != EEXIST)
      fail_with_errno("watch a descriptor");
  }
  void add(int descriptor, std::uint32_t events = EPOLLIN) const {
    add(descriptor, events, descriptor);
  }
  void change(int descriptor, std::uint32_t events) const noexcept {
    control(EPOLL_CTL_MOD, descriptor, {events, {.fd = descriptor}});
  }
  // Closing it is not enough, since another process may have the same file.
  void remove(int descriptor) const noexcept { control(EPOLL_CTL_DEL, descriptor, {}); }

  // Those that are ready now, in turn, as far as there is room.
  [[nodiscard]] std::span<epoll_event> ready(std::span<epoll_event> room) const noexcept {
    return room.first(
        std::max(epoll_wait(get(), room.data(), static_cast<int>(room.size()), 0), 0));
  }
  [[nodiscard]] int get() const noexcept { return epoll_.get(); }

 private:
  int control(int operation, int descriptor, epoll_event event) const noexcept {
    return epoll_ctl(get(), operation, descriptor, &event);
  }

  Descriptor epoll_;
};

}  // namespace manaq
