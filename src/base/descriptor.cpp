#include "base/descriptor.hpp"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/fail.hpp"

namespace manaq {
namespace {

timespec timespec_of(std::chrono::nanoseconds time) noexcept {
  constexpr std::chrono::seconds kSecond{1};
  return {.tv_sec = time / kSecond, .tv_nsec = (time % kSecond).count()};
}

}  // namespace

Descriptor::~Descriptor() {
  if (fd_ >= 0) close(fd_);
}

EventFd::EventFd() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) {
  if (!descriptor_) fail_with_errno("create an eventfd");
}

// Not `write`, at which a thread that is being cancelled would unwind, from inside a post or a
// poll.
void EventFd::signal() const noexcept {
  const eventfd_t one = 1;
  syscall(SYS_write, get(), &one, sizeof one);
}

bool EventFd::clear() const noexcept {
  eventfd_t count = 0;
  return eventfd_read(get(), &count) == 0;
}

bool EventFd::wait(std::chrono::milliseconds limit) const noexcept {
  pollfd watched{.fd = get(), .events = POLLIN, .revents = 0};
  return poll(&watched, 1, static_cast<int>(limit.count())) > 0;
}

TimerFd::TimerFd() : descriptor_(timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) {
  if (!descriptor_) fail_with_errno("create a timerfd");
}

void TimerFd::start(std::chrono::nanoseconds delay) const noexcept {
  const itimerspec once{.it_interval = {}, .it_value = timespec_of(delay)};
  timerfd_settime(get(), 0, &once, nullptr);
}

void TimerFd::clear() const noexcept { start({}); }

bool wait_for_any(std::span<pollfd> watched, std::chrono::nanoseconds limit) noexcept {
  const timespec time = timespec_of(limit);
  const bool endless = limit == std::chrono::nanoseconds::max();
  return ppoll(watched.data(), watched.size(), endless ? nullptr : &time, nullptr) > 0;
}

}  // namespace manaq
