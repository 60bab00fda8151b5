// A device has one connection manager, and a program has many lcores. So a thread runs the manager,
// and passes each event to the context whose queue pair or listener it concerns.
#pragma once

#include <atomic>
#include <deque>
#include <mutex>
#include <optional>
#include <unordered_map>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "base/service_thread.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::capi {

// The events that wait for one context. Any thread may use it.
class CmEvents : Immovable {
 public:
  void push(cm::Event event);
  [[nodiscard]] std::optional<cm::Event> take() noexcept;
  [[nodiscard]] std::optional<cm::Id> take_request_of(cm::Id listener) noexcept;

  [[nodiscard]] bool any() const noexcept { return any_.load(std::memory_order_relaxed); }
  // Readable while there are any.
  [[nodiscard]] int fd() const noexcept { return readable_.get(); }

 private:
  void note_if_empty() noexcept;

  std::mutex mutex_;
  std::deque<cm::Event> events_;
  std::atomic<bool> any_ = false;
  EventFd readable_;
};

class CmThread : Immovable {
 public:
  // The sole use of the manager. At its end the thread wakes, since a timer may have started.
  class Lock : Immovable {
   public:
    explicit Lock(CmThread& thread) : thread_(thread), lock_(thread.mutex_) {}
    ~Lock() { thread_.wakeup_.signal(); }

    [[nodiscard]] cm::Manager* operator->() const noexcept { return &thread_.manager_; }
    // Has the events of `id` go to `events`, which must last until `release`.
    void route(cm::Id id, CmEvents& events) const;
    void release(cm::Id id) const noexcept;
    // Of a request or a reply. If the reason cannot be given, the peer gets another.
    void reject_and_release(cm::Id id, cm::Reason reason) const noexcept;

   private:
    CmThread& thread_;
    std::scoped_lock<std::mutex> lock_;
  };

  explicit CmThread(const Device& device);

 private:
  // A request has no context until it is accepted. If it ends sooner, its event is held.
  struct Route {
    CmEvents* events = nullptr;
    std::optional<cm::Event> held = {};
  };

  void run(const EventFd& stop) noexcept;
  // Returns how long the thread may sleep.
  [[nodiscard]] Duration attend() noexcept;
  void deliver(cm::Event event);

  std::mutex mutex_;
  Context context_;
  cm::Manager manager_;
  std::unordered_map<cm::Id, Route> routes_;
  EventFd wakeup_;
  ServiceThread thread_;
};

}  // namespace manaq::capi
