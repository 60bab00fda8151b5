#pragma once

#include <chrono>

#include "base/descriptor.hpp"
#include "base/epoll.hpp"

namespace manaq::driver {

// One descriptor that becomes readable on an interrupt, when the device asks for a poll, or when
// the driver says so.
//
// Several of these may share a vector, so none reads its eventfd: each watches it for edges,
// through an epoll instance of its own.
class Wakeup {
 public:
  Wakeup();

  // Until the source is closed. A negative one is passed over.
  void watch(int source) const;

  [[nodiscard]] int fd() const noexcept { return epoll_.get(); }
  // Any thread may call it.
  void signal() const noexcept { own_.signal(); }
  // Returns whether it was readable in time, which it then no longer is.
  [[nodiscard]] bool wait(std::chrono::nanoseconds limit) const noexcept;

 private:
  EventFd own_;
  Epoll epoll_;
};

}  // namespace manaq::driver
