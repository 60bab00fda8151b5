#include "async/watcher.hpp"

#include <poll.h>
#include <sys/epoll.h>

#include <array>
#include <cerrno>
#include <chrono>

#include "async/reactor.hpp"
#include "base/fail.hpp"
#include "base/scope_exit.hpp"

namespace manaq::async {

static_assert(POLLIN == EPOLLIN && POLLOUT == EPOLLOUT && POLLRDHUP == EPOLLRDHUP);

// An answer often follows, and a worker does not sleep for so short a time.
constexpr Duration kLookAfterEvent = std::chrono::microseconds(100);

Watcher::Watcher(Reactor& reactor)
    : reactor_(reactor), epoll_(epoll_create1(EPOLL_CLOEXEC)), quiet_(reactor.worker(), [this] {
        poller_.reset();
        looked_.signal();
      }) {
  if (!epoll_) fail_with_errno("watch descriptors");
  thread_.emplace("manaq-watcher", [this](const EventFd& stop) { sleep(stop); });
}

void Watcher::sleep(const EventFd& stop) noexcept {
  const auto wait_for = [&](int descriptor) {
    std::array<pollfd, 2> watched{{{descriptor, POLLIN, 0}, {stop.get(), POLLIN, 0}}};
    while (poll(watched.data(), watched.size(), -1) <= 0) {
    }
    return watched[1].revents == 0;
  };
  while (wait_for(epoll_.get())) {
    reactor_.hand(*this);
    if (!wait_for(looked_.get())) return;
    looked_.clear();
  }
}

void Watcher::run() noexcept {
  poller_.emplace(reactor_.worker(), [this] { return look(); });
  quiet_.start(kLookAfterEvent);
}

bool Watcher::look() noexcept {
  std::array<epoll_event, 64> events{};
  const int count = epoll_wait(epoll_.get(), events.data(), events.size(), 0);
  for (const epoll_event& event : std::span(events).first(std::max(count, 0))) {
    const int descriptor = event.data.fd;
    for (auto [one, end] = interests_.equal_range(descriptor); one != end; ++one) {
      Interest& interest = *one->second;
      if ((event.events & (interest.events | EPOLLERR | EPOLLHUP)) == 0) continue;
      interest.happened = true;
      interest.ready.notify_all();
    }
    watch(descriptor);
  }
  if (count > 0) quiet_.start(kLookAfterEvent);
  return count > 0;
}

int Watcher::watch(int descriptor) noexcept {
  epoll_event wanted{.events = EPOLLONESHOT, .data = {.fd = descriptor}};
  bool any = false;
  for (auto [one, end] = interests_.equal_range(descriptor); one != end; ++one) {
    if (one->second->happened) continue;
    wanted.events |= static_cast<unsigned short>(one->second->events);
    any = true;
  }
  if (!any) return 0;
  if (epoll_ctl(epoll_.get(), EPOLL_CTL_MOD, descriptor, &wanted) == 0) return 0;
  return epoll_ctl(epoll_.get(), EPOLL_CTL_ADD, descriptor, &wanted) == 0 ? 0 : errno;
}

Task<bool> Watcher::ready(int descriptor, short events, Instant deadline) {
  Interest interest{events, Condition(reactor_.worker())};
  const auto place = interests_.emplace(descriptor, &interest);
  const ScopeExit forget([this, place] { interests_.erase(place); });
  errno = watch(descriptor);
  if (errno == EPERM) co_return true;  // a regular file, which always is
  if (errno != 0) fail_with_errno(fmt::format("wait for descriptor {}", descriptor));
  co_await interest.ready.wait(deadline);
  co_return interest.happened;
}

}  // namespace manaq::async
