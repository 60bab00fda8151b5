#pragma once

#include <concepts>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "manaq/task.hpp"

namespace manaq {

/// A task that has succeeded: its place in the list, and what it has returned.
template <class T = void>
struct Finished {
  std::size_t index;
  T value;
};
template <>
struct Finished<void> {
  std::size_t index;
};

/// What becomes of the other tasks once enough have succeeded, or too many have failed.
enum class Rest : std::uint8_t {
  cancel,  ///< They are cancelled, and awaited.
  go_on,   ///< They go on as spawned tasks do, and what they return or throw is dropped.
};

namespace detail {

Task<std::vector<std::size_t>> gather(std::size_t count, std::vector<Task<>> tasks, Rest rest);

/// A task, or what can stand for one.
template <class Awaited>
using ResultOf = decltype(std::declval<Awaited&>().await_resume());
template <class Awaited, class T>
concept TaskLike = std::convertible_to<Awaited, Task<T>>;

template <class T, class Argument>
void refuse_task_of_temporary(const TaskOfTemporary<T, Argument>* /*task*/) noexcept {
  refuse_temporary<Argument>();
}
inline void refuse_task_of_temporary(const void* /*task*/) noexcept {}

template <class T, class... Awaited>
std::vector<Task<T>> tasks_of(Awaited&&... awaited) {
  (refuse_task_of_temporary(&awaited), ...);
  std::vector<Task<T>> tasks;
  (tasks.push_back(std::forward<Awaited>(awaited)), ...);
  return tasks;
}

}  // namespace detail

/// Runs the tasks side by side until all have ended. Throws the first failure, and logs any other.
Task<> all(std::vector<Task<>> tasks);

/// Runs the tasks side by side until `count` have succeeded. Gives all that have, in that order: a
/// task may succeed although it is cancelled. Throws the first failure once too few are left.
template <class T>
Task<std::vector<Finished<T>>> at_least(std::size_t count, std::vector<Task<T>> tasks,
                                        Rest rest = Rest::cancel) {
  std::vector<Finished<T>> finished;
  if constexpr (std::is_void_v<T>) {
    const std::vector<std::size_t> order = co_await detail::gather(count, std::move(tasks), rest);
    for (const std::size_t index : order) finished.push_back({index});
  } else {
    const auto values = std::make_shared<std::vector<detail::ValueOf<T>>>(tasks.size());
    std::vector<Task<>> keeping;
    for (std::size_t i = 0; i < tasks.size(); ++i) {
      std::shared_ptr<detail::ValueOf<T>> place(values, &(*values)[i]);
      keeping.push_back(detail::keep_value(std::move(tasks[i]), std::move(place)));
    }
    const std::vector<std::size_t> order = co_await detail::gather(count, std::move(keeping), rest);
    for (const std::size_t index : order) finished.push_back({index, std::move(*(*values)[index])});
  }
  co_return finished;
}

/// The first task to succeed. The others are cancelled, and awaited.
template <class T>
Task<Finished<T>> any(std::vector<Task<T>> tasks) {
  std::vector<Finished<T>> finished = co_await at_least(1, std::move(tasks));
  co_return std::move(finished.front());
}

/// The same three, for tasks that are written out.
template <detail::TaskLike<void>... Tasks>
  requires(sizeof...(Tasks) != 0)
Task<> all(Tasks&&... tasks) {
  return all(detail::tasks_of<void>(std::forward<Tasks>(tasks)...));
}
template <class First, class T = detail::ResultOf<First>, detail::TaskLike<T>... More>
Task<std::vector<Finished<T>>> at_least(std::size_t count, First&& first, More&&... more) {
  return at_least(count,
                  detail::tasks_of<T>(std::forward<First>(first), std::forward<More>(more)...));
}
template <class First, class T = detail::ResultOf<First>, detail::TaskLike<T>... More>
Task<Finished<T>> any(First&& first, More&&... more) {
  return any(detail::tasks_of<T>(std::forward<First>(first), std::forward<More>(more)...));
}

}  // namespace manaq
