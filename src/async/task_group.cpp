// Tasks that run under a scope of their own: side by side, or until a deadline.
#include "manaq/task_group.hpp"

#include <optional>

#include "async/frames.hpp"
#include "async/reactor.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/scope_exit.hpp"

namespace manaq {
namespace {

async::Reactor& reactor_in(const detail::CancelScope* scope, const char* action) {
  if (scope != nullptr) return *scope->reactor;
  fail_invalid({.action = action,
                .cause = "a coroutine that is no Task awaits it, so its worker is not known",
                .remedy = "spawn it, and await the handle"});
}

class Deadline final : detail::Deferred, detail::Cancellable {
 public:
  Deadline(detail::CancelScope* outer, Duration limit)
      : inner{&reactor_in(outer, "give a task a deadline")} {
    inner.reactor->timers().set(*this, later(inner.reactor->now(), limit));
    enter(outer);
  }

  ~Deadline() { leave(); }

  // Whether it was the deadline, and nothing else, that has cancelled the task.
  [[nodiscard]] bool has_passed() const noexcept { return !leave() && inner.is_cancelled; }

  detail::CancelScope inner;

 private:
  void run() override { inner.cancel(); }
  void on_cancel() noexcept override { inner.cancel(); }
};

// Starts at once, and frees nothing: its group owns the frame.
struct MemberFrame {
  struct promise_type : async::FrameAllocated {
    MemberFrame get_return_object() noexcept {
      return {Frame(std::coroutine_handle<promise_type>::from_promise(*this).address())};
    }
    static std::suspend_never initial_suspend() noexcept { return {}; }
    static std::suspend_always final_suspend() noexcept { return {}; }
    static void return_void() noexcept {}
    [[noreturn]] static void unhandled_exception() noexcept { std::terminate(); }
  };
  struct Destroy {
    void operator()(void* address) const noexcept {
      std::coroutine_handle<>::from_address(address).destroy();
    }
  };
  using Frame = std::unique_ptr<void, Destroy>;

  Frame frame;
};

class TaskGroup final : detail::Cancellable {
 public:
  // With no `rest`, all run to their end.
  TaskGroup(std::vector<Task<>> tasks, std::size_t needed, std::optional<Rest> rest)
      : tasks_(std::move(tasks)), scopes_(tasks_.size()), needed_(needed), rest_(rest) {
    succeeded_.reserve(tasks_.size());
    frames_.reserve(tasks_.size());
  }

  void start(detail::CancelScope* outer) {
    enter(outer);
    for (std::size_t i = 0; i < tasks_.size() && !(rest_ == Rest::cancel && is_decided()); ++i) {
      if (outer != nullptr) {
        scopes_[i].reactor = outer->reactor;
        set_cancel_scope(tasks_[i], scopes_[i]);
      }
      ++running_;
      frames_.push_back(run(i));
    }
  }

  // Awaiting it waits for the outcome, and after `take_outcome` for the tasks that go on.
  [[nodiscard]] bool await_ready() const noexcept {
    return running_ == 0 || (rest_ == Rest::go_on && is_decided() && !has_told_);
  }
  void await_suspend(std::coroutine_handle<> task) noexcept { waiter_ = task; }
  static void await_resume() noexcept {}

  [[nodiscard]] bool has_running() const noexcept { return running_ != 0; }
  std::vector<std::size_t> take_outcome() {
    leave();
    has_told_ = true;
    const bool has_enough = succeeded_.size() >= needed_;
    if (!has_enough && !(rest_ && was_interrupted_)) std::rethrow_exception(failure_);
    if (failure_) log_tolerated(failure_);
    if (!has_enough) detail::throw_cancelled();
    return succeeded_;
  }

 private:
  // A member that has ended passes on to the task that waits, if that is due.
  struct Leave : std::suspend_always {
    [[nodiscard]] std::coroutine_handle<> await_suspend(std::coroutine_handle<>) const noexcept {
      --group.running_;
      return group.await_ready() ? std::exchange(group.waiter_, std::noop_coroutine())
                                 : std::noop_coroutine();
    }
    TaskGroup& group;
  };

  // An Error is what a caller who needs only some has reckoned with. Any other may be a bug.
  static void log_tolerated(const std::exception_ptr& failure) noexcept {
    try {
      std::rethrow_exception(failure);
    } catch (const Error& error) {
      log::debug("one of several tasks has ended: {}", error.what());
    } catch (...) {
      log::warning("one of several tasks has failed: {}", async::what(failure));
    }
  }

  [[nodiscard]] bool is_decided() const noexcept {
    return succeeded_.size() >= needed_ || failures_ > tasks_.size() - needed_;
  }
  void on_cancel() noexcept override {
    was_interrupted_ = !is_decided();
    cancel_members();
  }
  void cancel_members() noexcept {
    for (detail::CancelScope& member : scopes_) member.cancel();
  }
  void note_failure(const std::exception_ptr& failure) {
    if (!rest_ || (!failure_ && !is_decided())) {
      async::keep_first(failure_, failure);
    } else {
      log_tolerated(failure);
    }
    ++failures_;
  }
  MemberFrame run(std::size_t index) {
    try {
      Task<> own = std::move(tasks_[index]);
      co_await own;
      succeeded_.push_back(index);
    } catch (...) {
      note_failure(std::current_exception());
    }
    if (rest_ == Rest::cancel && is_decided() && !std::exchange(has_cancelled_, true))
      cancel_members();
    co_await Leave{{}, *this};
  }

  std::vector<Task<>> tasks_;
  std::vector<detail::CancelScope> scopes_;
  std::vector<MemberFrame> frames_;
  std::vector<std::size_t> succeeded_;
  std::size_t needed_;
  std::size_t failures_ = 0;
  std::size_t running_ = 0;
  std::optional<Rest> rest_;
  bool has_cancelled_ = false;
  bool has_told_ = false;
  bool was_interrupted_ = false;
  std::coroutine_handle<> waiter_ = std::noop_coroutine();
  std::exception_ptr failure_;
};

Task<> await_rest(std::shared_ptr<TaskGroup> group) {
  TaskGroup& rest = *group;
  co_await rest;
}

}  // namespace

void detail::throw_cancelled() {
  throw Error(std::errc::operation_canceled,
              {.action = "go on with a task", .cause = "it has been cancelled"});
}

Task<> detail::run_within(Task<> task, Duration limit) {
  Deadline deadline(co_await CurrentScope(), limit);
  Task<> own = std::move(task);
  set_cancel_scope(own, deadline.inner);
  try {
    co_await own;
  } catch (const Error& error) {
    if (!deadline.has_passed() || error.code() != std::errc::operation_canceled) throw;
    throw Error(std::errc::timed_out,
                {.action = "finish a task",
                 .cause = fmt::format("it has taken more than {:g} ms",
                                      std::chrono::duration<double, std::milli>(limit).count())});
  }
}

Task<> all(std::vector<Task<>> tasks) {
  const std::size_t count = tasks.size();
  TaskGroup group(std::move(tasks), count, std::nullopt);
  group.start(co_await detail::CurrentScope());
  co_await group;
  group.take_outcome();
}

Task<std::vector<std::size_t>> detail::gather(std::size_t count, std::vector<Task<>> tasks,
                                              Rest rest) {
  if (count > tasks.size()) {
    fail_invalid({.action = fmt::format("wait for {} tasks", count),
                  .cause = fmt::format("there are {}", tasks.size())});
  }
  CancelScope* const scope = co_await CurrentScope();
  async::Reactor& reactor = reactor_in(scope, "wait for some of several tasks");
  const auto owner = std::make_shared<TaskGroup>(std::move(tasks), count, rest);
  TaskGroup& group = *owner;
  group.start(scope);
  co_await group;
  const ScopeExit adopt([&] {
    if (group.has_running()) reactor.spawn(await_rest(owner));
  });
  co_return group.take_outcome();
}

}  // namespace manaq
