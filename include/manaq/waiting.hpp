#pragma once

#include <coroutine>
#include <cstddef>
#include <functional>
#include <limits>

#include "manaq/operation.hpp"
#include "manaq/timer_entry.hpp"

namespace manaq {

class Worker;

namespace async {
class Reactor;
}  // namespace async

namespace detail {

/// A place in a ring, which it leaves when it is destroyed. One place is the ring's head.
class ListNode {
 public:
  ListNode() = default;
  ListNode(const ListNode&) = delete;
  ListNode& operator=(const ListNode&) = delete;
  ~ListNode() { unlink(); }

  [[nodiscard]] bool alone() const noexcept { return next_ == this; }
  [[nodiscard]] ListNode& next() const noexcept { return *next_; }
  void unlink() noexcept {
    previous_->next_ = next_;
    next_->previous_ = previous_;
    previous_ = next_ = this;
  }
  void move_before(ListNode& other) noexcept {
    unlink();
    previous_ = other.previous_;
    next_ = &other;
    previous_->next_ = other.previous_ = this;
  }

 private:
  ListNode* previous_ = this;
  ListNode* next_ = this;
};

/// Something that a worker does at a time, or later in its turn.
class Deferred : public ListNode, public TimerEntry {
 public:
  virtual void run() = 0;
  /// The worker stops before the time has come.
  virtual void abandon() noexcept {}

 protected:
  ~Deferred() = default;
};

}  // namespace detail

/// Await it to get true if it was notified, and false if its time has come. If the worker stops
/// first, the task is cancelled or the condition is destroyed, that throws Error with
/// `std::errc::operation_canceled`.
class [[nodiscard]] Wait final : detail::Deferred, detail::Cancellable {
 public:
  [[nodiscard]] static bool await_ready() noexcept { return false; }
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> task) {
    suspend(task);
    enter(detail::scope_of(task));
  }
  bool await_resume() const;  // NOLINT(modernize-use-nodiscard)

 private:
  friend class Condition;
  friend class Worker;
  enum class Outcome : std::uint8_t { timed_out, notified, cancelled };

  Wait(async::Reactor& reactor, Instant deadline, detail::ListNode* waiters) noexcept
      : reactor_(reactor), deadline_(deadline), waiters_(waiters) {}
  void suspend(std::coroutine_handle<> task);
  void wake(Outcome outcome) noexcept;
  void on_cancel() noexcept override;
  void run() override;
  void abandon() noexcept override { wake(Outcome::cancelled); }

  async::Reactor& reactor_;
  Instant deadline_;
  detail::ListNode* waiters_;
  std::coroutine_handle<> task_;
  Outcome outcome_ = Outcome::timed_out;
};

/// Lets the tasks of one worker wait for each other: `while (!ready) co_await changed.wait();`.
class Condition {
 public:
  explicit Condition(Worker& worker) noexcept;
  Condition(const Condition&) = delete;
  Condition& operator=(const Condition&) = delete;
  ~Condition();

  Wait wait(Instant deadline = Instant::max()) noexcept { return {reactor_, deadline, &waiters_}; }
  /// The tasks go on later in this turn, before its doorbells, in the order in which they came.
  void notify_one() noexcept;
  void notify_all() noexcept {
    while (!waiters_.alone()) notify_one();
  }

 private:
  async::Reactor& reactor_;
  detail::ListNode waiters_;
};

/// Calls a function on its worker once, some time after each `start`. It must outlive the call.
class Timer final : detail::Deferred {
 public:
  Timer(Worker& worker, std::function<void()> callback) noexcept;

  /// Replaces an earlier start. With no delay, the call comes before this turn's doorbells.
  void start(Duration delay);
  void stop() noexcept;

 private:
  void run() override { callback_(); }

  async::Reactor& reactor_;
  std::function<void()> callback_;
};

/// Calls a function in every turn of its worker, before the doorbells, for as long as it lives.
/// The function returns whether it has work under way, which keeps the worker from sleeping.
class Poller final : detail::Deferred {
 public:
  Poller(Worker& worker, std::function<bool()> poll);

 private:
  void run() override;

  async::Reactor& reactor_;
  std::function<bool()> poll_;
};

}  // namespace manaq
