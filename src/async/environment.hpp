#pragma once

#include <chrono>
#include <thread>

#include "async/blocking_thread.hpp"
#include "base/clock.hpp"
#include "base/immovable.hpp"
#include "manaq/time.hpp"

namespace manaq::async {

class Reactor;

// Time and threads, as workers have them. This one is the system's. With another, one thread can
// drive whole stacks, and replay them.
class Environment : Immovable {
 public:
  explicit Environment(Clock clock = {}) noexcept : clock_(clock) {}
  virtual ~Environment() = default;

  // It is cheap to read, and says only when to look at `now`.
  [[nodiscard]] const Clock& clock() const noexcept { return clock_; }
  [[nodiscard]] virtual Instant now() const noexcept { return std::chrono::steady_clock::now(); }
  // Lets other threads run, for that long at least.
  virtual void pause(Duration time) noexcept {
    time > Duration{} ? std::this_thread::sleep_for(time) : std::this_thread::yield();
  }
  // Starts a job of the worker's that may block.
  virtual void start(Job& job, BlockingThread& thread, Reactor& /*worker*/) { thread.put(job); }
  // Throws Error if tasks cannot wait for descriptors.
  virtual void require_descriptors() const {}

 private:
  Clock clock_;
};

}  // namespace manaq::async
