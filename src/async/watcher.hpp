#pragma once

#include <atomic>
#include <map>
#include <optional>

#include "async/mailbox.hpp"
#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "base/service_thread.hpp"
#include "manaq/waiting.hpp"

namespace manaq::async {

class Reactor;

// Lets a worker's tasks wait for descriptors. A thread sleeps on them all and says when to look,
// so the worker makes no system call while none is ready. After an event it looks in each turn
// for a while, which saves waking the thread.
class Watcher final : Job {
 public:
  explicit Watcher(Reactor& reactor);

  Task<bool> ready(int descriptor, short events, Instant deadline);

 private:
  struct Interest {
    short events;
    Condition ready;
    bool happened = false;
  };

  void sleep(const EventFd& stop) noexcept;
  void run() noexcept override;
  bool look() noexcept;
  // Asks once for what the descriptor's tasks wait for. Returns 0 or an errno.
  int watch(int descriptor) noexcept;

  Reactor& reactor_;
  Descriptor epoll_;
  std::multimap<int, Interest*> interests_;
  EventFd looked_;
  std::optional<Poller> poller_;
  Timer quiet_;
  std::optional<ServiceThread> thread_;
};

}  // namespace manaq::async
