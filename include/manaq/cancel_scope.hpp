#pragma once

#include <coroutine>
#include <utility>

namespace manaq {

namespace async {
class Reactor;
}

namespace detail {

class Cancellable;

/// Tasks that await each other, and so are cancelled together. Only the innermost waits for
/// anything else.
struct CancelScope {
  void cancel() noexcept;

  async::Reactor* reactor = nullptr;
  Cancellable* awaited = nullptr;
  bool is_cancelled = false;
};

/// Null for a coroutine that is no Task.
template <class Promise>
[[nodiscard]] CancelScope* scope_of(std::coroutine_handle<Promise> task) noexcept {
  if constexpr (requires { task.promise().cancel_scope; }) return task.promise().cancel_scope;
  return nullptr;
}

/// What a task waits for, from `enter` to `leave`.
class Cancellable {
 public:
  Cancellable() = default;
  Cancellable(const Cancellable&) = delete;
  Cancellable& operator=(const Cancellable&) = delete;

  /// Has the task resumed soon, but not inside this call.
  virtual void on_cancel() noexcept = 0;

 protected:
  ~Cancellable() = default;

  void enter(CancelScope* scope) noexcept {
    scope_ = scope;
    if (scope == nullptr) return;
    scope->awaited = this;
    if (scope->is_cancelled) [[unlikely]]
      on_cancel();
  }
  [[nodiscard]] CancelScope* scope() const noexcept { return scope_; }
  /// Returns whether the task has been cancelled.
  bool leave() const noexcept {  // NOLINT(modernize-use-nodiscard)
    if (scope_ == nullptr) return false;
    scope_->awaited = nullptr;
    return scope_->is_cancelled;
  }

 private:
  CancelScope* scope_ = nullptr;
};

inline void CancelScope::cancel() noexcept {
  if (!std::exchange(is_cancelled, true) && awaited != nullptr) awaited->on_cancel();
}

[[noreturn]] void throw_cancelled();
inline void throw_if_cancelled(const CancelScope* scope) {
  if (scope != nullptr && scope->is_cancelled) throw_cancelled();
}

/// Await it to get the task's own scope. It does not suspend.
class CurrentScope : public std::suspend_always {
 public:
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> task) noexcept {
    scope_ = scope_of(task);
    return false;
  }
  [[nodiscard]] CancelScope* await_resume() const noexcept { return scope_; }

 private:
  CancelScope* scope_ = nullptr;
};

}  // namespace detail
}  // namespace manaq
