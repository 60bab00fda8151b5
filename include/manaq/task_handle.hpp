#pragma once

#include "manaq/buffer.hpp"
#include "manaq/task.hpp"

namespace manaq {

/// A task that has been spawned, for its worker's thread. The task goes on if this is dropped.
class TaskHandle {
 public:
  /// One that is done.
  TaskHandle() = default;

  /// Ends what the task awaits, and each later wait of its. The Error that it gets from that may
  /// leave it, and harms nothing.
  void cancel() const noexcept;
  [[nodiscard]] bool done() const noexcept;
  /// Ends when the task has. Cancelling this wait does not cancel the task.
  Task<> operator co_await() const;

 private:
  friend class async::Reactor;
  explicit TaskHandle(detail::Counted& state) noexcept : state_(&state) {}

  detail::Ref<detail::Counted> state_;
};

}  // namespace manaq
