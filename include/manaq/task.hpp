#pragma once

#include <coroutine>
#include <cstddef>
#include <exception>
#include <optional>
#include <type_traits>
#include <utility>

#include "manaq/await_safe.hpp"
#include "manaq/cancel_scope.hpp"
#include "manaq/time.hpp"

namespace manaq {

namespace detail {

/// Each thread keeps the frames that it has used, so a task in a loop costs no allocation.
[[nodiscard]] void* allocate_frame(std::size_t bytes);
void free_frame(void* frame, std::size_t bytes) noexcept;

struct PromiseBase {
  struct Finish : std::suspend_always {
    [[nodiscard]] std::coroutine_handle<> await_suspend(std::coroutine_handle<>) const noexcept {
      return next;
    }
    std::coroutine_handle<> next;
  };

  static void* operator new(std::size_t bytes) { return allocate_frame(bytes); }
  static void operator delete(void* frame, std::size_t bytes) noexcept { free_frame(frame, bytes); }

  [[nodiscard]] static std::suspend_always initial_suspend() noexcept { return {}; }
  [[nodiscard]] Finish final_suspend() const noexcept { return {{}, waiter}; }
  void unhandled_exception() noexcept { failure = std::current_exception(); }
  void rethrow() const {
    if (failure) std::rethrow_exception(failure);
  }

  std::coroutine_handle<> waiter = std::noop_coroutine();
  std::exception_ptr failure;
  CancelScope* cancel_scope = nullptr;
};

template <class T>
struct Returns : PromiseBase {
  void return_value(T returned) { value.emplace(std::move(returned)); }
  T take() {
    rethrow();
    return std::move(*value);
  }
  std::optional<T> value;
};

template <>
struct Returns<void> : PromiseBase {
  static void return_void() noexcept {}
  void take() const { rethrow(); }
};

}  // namespace detail

/// A coroutine of one worker. It starts when it is awaited or spawned, and what it returns or
/// throws goes to whoever awaits it, once.
///
/// When it is cancelled, what it awaits ends and throws Error with `std::errc::operation_canceled`,
/// and so does each later wait.
template <class T = void>
class [[nodiscard]] Task {
 public:
  struct promise_type : detail::Returns<T> {
    Task get_return_object() noexcept { return Task(Frame::from_promise(*this)); }
  };

  Task(Task&& other) noexcept : frame_(std::exchange(other.frame_, {})) {}
  Task& operator=(Task other) noexcept {
    std::swap(frame_, other.frame_);
    return *this;
  }
  ~Task() {
    if (frame_) frame_.destroy();
  }

  /// The same task, cancelled if it has not ended `limit` after its start. Once it has unwound,
  /// that throws Error with `std::errc::timed_out`.
  Task within(Duration limit) && { return limited(std::move(*this), limit); }
  /// The same task, which runs to its end even if the one that awaits it is cancelled.
  Task uncancellable() && { return shielded(std::move(*this)); }

  [[nodiscard]] static bool await_ready() noexcept { return false; }
  // A task that ends without waiting returns here, so no loop of them can exhaust the stack.
  template <class Promise>
  [[nodiscard]] bool await_suspend(std::coroutine_handle<Promise> waiter) const {
    detail::CancelScope*& scope = frame_.promise().cancel_scope;
    if (scope == nullptr) scope = detail::scope_of(waiter);
    frame_.resume();
    frame_.promise().waiter = waiter;
    return !frame_.done();
  }
  T await_resume() { return frame_.promise().take(); }

  /// For manaq's own use: it is cancelled with `scope`, and not with the task that awaits it.
  friend void set_cancel_scope(const Task& task, detail::CancelScope& scope) noexcept {
    task.frame_.promise().cancel_scope = &scope;
  }

 private:
  using Frame = std::coroutine_handle<promise_type>;
  explicit Task(Frame frame) noexcept : frame_(frame) {}
  static Task limited(Task task, Duration limit);
  static Task shielded(Task task);

  Frame frame_;
};

namespace detail {

Task<> run_within(Task<> task, Duration limit);

/// Holds what a `Task<T>` returns. `std::optional` cannot hold void.
template <class T>
using ValueOf = std::optional<std::conditional_t<std::is_void_v<T>, bool, T>>;

/// `place` points at a `ValueOf<T>`.
template <class T, class Pointer>
Task<> keep_value(Task<T> task, Pointer place) {
  if constexpr (std::is_void_v<T>) {
    co_await task;
    place->emplace();
  } else {
    place->emplace(co_await task);
  }
}

/// A task that was made from a temporary `Argument`: it may be kept or spawned, but not awaited in
/// the same expression.
template <class T, class Argument>
struct TaskOfTemporary : Task<T> {
  Task<T>& operator co_await() & noexcept { return *this; }
  Task<T>& operator co_await() && noexcept {
    refuse_temporary<Argument>();
    return *this;
  }
  TaskOfTemporary within(Duration limit) && {
    return {static_cast<Task<T>&&>(*this).within(limit)};
  }
  TaskOfTemporary uncancellable() && { return {static_cast<Task<T>&&>(*this).uncancellable()}; }
};

template <class T, class Argument>
using TaskFrom =
    std::conditional_t<DestroyedTwiceIfAwaited<Argument>, TaskOfTemporary<T, Argument>, Task<T>>;

}  // namespace detail

template <class T>
Task<T> Task<T>::limited(Task task, Duration limit) {
  detail::ValueOf<T> value;
  co_await detail::run_within(detail::keep_value(std::move(task), &value), limit);
  if constexpr (!std::is_void_v<T>) co_return std::move(*value);
}

template <class T>
Task<T> Task<T>::shielded(Task task) {
  const detail::CancelScope* const outer = co_await detail::CurrentScope();
  detail::CancelScope inner{outer != nullptr ? outer->reactor : nullptr};
  Task own = std::move(task);
  if (outer != nullptr) set_cancel_scope(own, inner);
  co_return co_await own;
}

}  // namespace manaq
