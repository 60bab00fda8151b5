// Two whole runtimes in one thread and on a manual clock, for tests of what stands on the async
// API.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <utility>

#include "manaq/runtime.hpp"
#include "support/rig.hpp"

namespace manaq::test {

struct WorkerRig {
  // `config.workers` holds for both hosts.
  explicit WorkerRig(const Config& config = {});
  WorkerRig(const WorkerRig&) = delete;
  WorkerRig& operator=(const WorkerRig&) = delete;
  ~WorkerRig();

  // A turn of each worker, and a step of the wire. Returns whether anything happened.
  bool step();
  // Steps until `done`. The clock jumps further the longer nothing happens. False if `limit`
  // passes.
  [[nodiscard]] bool run_until(const std::function<bool()>& done,
                               Time limit = std::chrono::seconds(60));
  void pass(Time time);

  // Spawns the task on `worker`, steps until it ends, and gives what it returns or throws.
  template <class T>
  T run(Worker& worker, Task<T> task) {
    std::optional<std::conditional_t<std::is_void_v<T>, bool, T>> value;
    wait_for(worker, keep(std::move(task), value));
    if constexpr (!std::is_void_v<T>) return std::move(*value);
  }
  Result run(const Operation& operation);

  // A connection from the first worker of host 1 to that of host 2, through the connection manager.
  std::pair<Connection, Connection> connect(const ConnectionOptions& options = {});

  [[nodiscard]] Worker& a() const { return runtime_a->worker(); }
  [[nodiscard]] Worker& b() const { return runtime_b->worker(); }

  Rig rig;
  std::optional<Runtime> runtime_a;  // reset one to see it end
  std::optional<Runtime> runtime_b;

 private:
  template <class T, class Value>
  static Task<> keep(Task<T> task, Value& value) {
    if constexpr (std::is_void_v<T>) {
      co_await task;
    } else {
      value.emplace(co_await task);
    }
  }
  void wait_for(Worker& worker, Task<> task);
};

}  // namespace manaq::test
