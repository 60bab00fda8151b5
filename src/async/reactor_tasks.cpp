// A worker's tasks, their failures, and how it stops.
#include <chrono>

#include "async/frames.hpp"
#include "async/reactor.hpp"
#include "async/reactor_pool.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "manaq/shortage.hpp"

namespace manaq::async {
namespace {

// How long a stopped worker's tasks may start operations, and then how long they may ignore that
// all they wait for has ended.
constexpr Duration kGrace = std::chrono::seconds(2);

// What a TaskHandle stands for.
struct Spawned final : detail::Counted, FrameAllocated {
  explicit Spawned(Reactor& reactor) noexcept : scope{&reactor}, ended(reactor.worker()) {}
  void recycle() noexcept override { delete this; }

  detail::CancelScope scope;
  Condition ended;
  bool done = false;
  bool is_programs = false;
};

Spawned& spawned_of(const detail::Ref<detail::Counted>& state) noexcept {
  return static_cast<Spawned&>(*state.get());
}

Task<> wait_for_end(detail::Ref<detail::Counted> state) {
  while (state.get() != nullptr && !spawned_of(state).done) co_await spawned_of(state).ended.wait();
}

}  // namespace

bool is_cancellation(const std::exception_ptr& failure) noexcept {
  try {
    std::rethrow_exception(failure);
  } catch (const Error& error) {
    return error.code() == std::errc::operation_canceled ||
           error.code() == std::errc::connection_reset ||
           error.code() == std::errc::connection_refused;
  } catch (...) {
    return false;
  }
}

std::string what(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return describe(error);
  } catch (...) {
    return "an exception that is no std::exception";
  }
}

void keep_first(std::exception_ptr& first, const std::exception_ptr& failure) {
  if (first == nullptr) {
    first = failure;
  } else if (is_cancellation(failure)) {
    log::info("a further task has ended: {}", what(failure));
  } else {
    log::write(LogLevel::error, "a further task has failed: " + what(failure));
  }
}

// The coroutine that awaits a spawned task. It runs at once, and frees itself.
struct Reactor::Root {
  struct promise_type : detail::ListNode, FrameAllocated {
    promise_type(Reactor& owner, const Task<>& task, const TaskHandle& handle) noexcept
        : reactor(owner), state(&spawned_of(handle.state_)) {
      set_cancel_scope(task, state->scope);
      move_before(reactor.roots_);
      if (reactor.tasks_++ == 0) reactor.reactor_pool_.add_work();
    }
    ~promise_type() {
      state->done = true;
      state->ended.notify_all();
      if (--reactor.tasks_ == 0) reactor.reactor_pool_.finish_work();
    }

    static Root get_return_object() noexcept { return {}; }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_never final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    void unhandled_exception() const noexcept {
      const std::exception_ptr failure = std::current_exception();
      if (!state->scope.is_cancelled || !is_cancellation(failure)) reactor.fail(failure);
    }

    Reactor& reactor;
    detail::Ref<Spawned> state;
  };
};

// The task is a local, so that what it holds is gone, and may spawn more, before it counts as
// ended.
Reactor::Root Reactor::run_root(Reactor&, Task<> task, const TaskHandle&) {
  Task<> own = std::move(task);
  co_await own;
}

TaskHandle Reactor::spawn(Task<> task) noexcept {
  // NOLINTNEXTLINE(bugprone-unhandled-exception-at-new): nor could the task's root be made
  TaskHandle handle(*new Spawned(*this));
  run_root(*this, std::move(task), handle);
  return handle;
}

TaskHandle Reactor::spawn_for_program(Task<> task) noexcept {
  TaskHandle handle = spawn(std::move(task));
  spawned_of(handle.state_).is_programs = true;
  return handle;
}

void Reactor::cancel_programs_tasks() noexcept {
  for (detail::ListNode* link = &roots_.next(); link != &roots_; link = &link->next()) {
    Spawned& task = *static_cast<Root::promise_type*>(link)->state.get();
    if (task.is_programs) task.scope.cancel();
  }
}

void Reactor::fail(const std::exception_ptr& failure) noexcept {
  if (reactor_pool_.is_stopping() && is_cancellation(failure))
    return log::debug("stopping has ended a task: {}", what(failure));
  keep_failure(failure);
  reactor_pool_.stop();
}

void Reactor::keep_failure(const std::exception_ptr& failure) { keep_first(failure_, failure); }

void Reactor::wind_down(Instant time) noexcept {
  if (!stopping()) {
    stopped_at_ = time;
    detail::ListNode closed;
    while (!closables_.alone()) {
      auto& closable = static_cast<Closable&>(closables_.next());
      closable.move_before(closed);
      if (!closable.lingers) closable.close(kWorkerStops);
    }
    while (!closed.alone()) closed.next().move_before(closables_);
    for (detail::TimerEntry* timer : timers_.all())
      static_cast<detail::Deferred*>(timer)->abandon();
  }
  if (time - *stopped_at_ >= kGrace && !std::exchange(overdue_, true)) {
    for (detail::ListNode* link = &closables_.next(); link != &closables_; link = &link->next()) {
      if (auto& closable = static_cast<Closable&>(*link); !closable.lingers) closable.expire();
    }
  }
  if (!overdue_ || remote_calls_ != 0 || first_scheduled_ != nullptr || queue_pairs() != 0)
    last_closing_ = time;
  if (time - last_closing_ < kGrace || roots_.alone()) return;
  log::warning("worker {} has stopped, and destroys {} tasks that go on", index_, tasks_);
  while (!roots_.alone()) {
    auto& root = static_cast<Root::promise_type&>(roots_.next());
    std::coroutine_handle<Root::promise_type>::from_promise(root).destroy();
    if (remote_calls_ != 0) return;  // what it held is being freed
  }
}

std::size_t Reactor::queue_pairs() const noexcept {
  std::size_t count = 0;
  for (const detail::ListNode* link = &closables_.next(); link != &closables_; link = &link->next())
    count += static_cast<const Closable*>(link)->holds_device() ? 1 : 0;
  return count;
}

void Reactor::require_running(std::string_view action) const {
  if (!stopping()) return;
  throw Error(std::errc::operation_canceled,
              {.action = std::string(action), .cause = "the worker has stopped"});
}

void Reactor::refuse_after_end() {
  fail_invalid({.action = "use a queue pair or a listener", .cause = "its runtime is gone"});
}

Counters Reactor::counters() const {
  Counters counters{{"tasks", tasks_},
                    {"queue_pairs", queue_pairs()},
                    {"completion_queues", completions_.count()},
                    {"operations", request_pool_->in_use()},
                    {"buffers", pool_->in_use()},
                    {"buffer_memory", pool_->registered_bytes()}};
  if (const Service* service = own_service()) counters.merge(service->counters());
  return counters;
}

}  // namespace manaq::async

namespace manaq {

void TaskHandle::cancel() const noexcept {
  if (done()) return;
  detail::CancelScope& scope = async::spawned_of(state_).scope;
  scope.reactor->require_own_thread();
  scope.cancel();
}

bool TaskHandle::done() const noexcept {
  return state_.get() == nullptr || async::spawned_of(state_).done;
}

Task<> TaskHandle::operator co_await() const { return async::wait_for_end(state_); }

}  // namespace manaq
