#pragma once

#include <sched.h>

#include <atomic>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <variant>
#include <vector>

#include "async/blocking_thread.hpp"
#include "async/completions.hpp"
#include "async/mailbox.hpp"
#include "async/pool.hpp"
#include "async/receive_pools.hpp"
#include "async/request.hpp"
#include "base/clock.hpp"
#include "base/immovable.hpp"
#include "base/timer_queue.hpp"
#include "manaq/worker.hpp"

namespace manaq::driver {
class Wakeup;
}

namespace manaq::async {

class ReactorPool;
class Service;
class Watcher;

inline constexpr std::string_view kWorkerStops = "its worker has stopped";

inline void rethrow_if_any(const std::exception_ptr& failure) {
  if (failure) std::rethrow_exception(failure);
}

// Something that a worker closes when it stops.
class Closable : public detail::ListNode {
 public:
  virtual void close(std::string_view why) noexcept = 0;
  // The worker has stopped long ago, and must take no new work.
  virtual void expire() noexcept {}
  virtual void close_if_device_is_lost() noexcept {}
  // The worker is gone.
  virtual void orphan() noexcept = 0;
  [[nodiscard]] virtual bool holds_device() const noexcept { return false; }

  bool lingers = false;  // so it neither closes nor expires with the worker

 protected:
  ~Closable() = default;
};

// What a Worker stands for.
class Reactor : Immovable {
 public:
  // Suspends a task while `work` runs on another thread, and gives what that threw.
  class RemoteCall final : Job {
   public:
    using Destination = std::variant<BlockingThread*, Reactor*>;
    RemoteCall(Reactor& home, Destination to, const std::function<void()>& work) noexcept
        : home_(home), to_(to), work_(work) {}

    [[nodiscard]] static bool await_ready() noexcept { return false; }
    void await_suspend(std::coroutine_handle<> task);
    std::exception_ptr await_resume() noexcept { return std::move(failure_); }

   private:
    void run() noexcept override;

    Reactor& home_;
    Destination to_;
    const std::function<void()>& work_;
    std::coroutine_handle<> task_;
    std::exception_ptr failure_;
    bool has_run_ = false;
  };

  Reactor(ReactorPool& reactor_pool, std::size_t index);
  ~Reactor();

  // reactor.cpp: the turn.
  // Without `glance` it does not read the clock, and runs timers only after `look_soon`.
  bool turn(bool glance = true) noexcept;
  [[nodiscard]] bool in_turn() const noexcept { return in_turn_; }
  // Turns until the whole reactor pool has no task left.
  void work() noexcept;
  [[nodiscard]] Duration arm();
  // Whether a turn has something to do, even if no time passes and nothing completes.
  [[nodiscard]] bool has_work() const noexcept;
  // Of its timers. The connection manager is armed, too.
  [[nodiscard]] Instant next_due();
  // The pool has grown.
  void trim_pool_later();
  void schedule(AsyncQp& queues) noexcept;
  // In this turn if its doorbells are still to come, and else in the next.
  void soon(detail::Deferred& deferred) noexcept { deferred.move_before(ready_); }
  // For pollers, which are run once a turn.
  void each_turn(detail::Deferred& deferred) noexcept { deferred.move_before(pollers_); }
  void after_doorbells(std::function<void()> step);
  void look_soon() noexcept { next_look_ = Time::min(); }
  void keep_awake() noexcept { kept_awake_ = true; }
  [[nodiscard]] Instant now() const noexcept;

  // reactor_tasks.cpp: tasks, their failures, and stopping.
  TaskHandle spawn(Task<> task) noexcept;
  TaskHandle spawn_for_program(Task<> task) noexcept;
  // Those that close queue pairs go on.
  void cancel_programs_tasks() noexcept;
  [[gnu::cold, gnu::noinline]] void fail(const std::exception_ptr& failure) noexcept;
  // The same, but the worker goes on.
  void keep_failure(const std::exception_ptr& failure);
  [[nodiscard]] bool has_tasks() const noexcept { return tasks_ != 0; }
  [[nodiscard]] std::exception_ptr take_failure() noexcept { return std::exchange(failure_, {}); }
  [[nodiscard]] bool has_failure() const noexcept { return failure_ != nullptr; }
  [[nodiscard]] bool stopping() const noexcept { return stopped_at_.has_value(); }
  // Whether it has been stopping for so long that even tidying up is refused.
  [[nodiscard]] bool overdue() const noexcept { return overdue_; }
  void require_running(std::string_view action) const;
  [[noreturn]] static void refuse_after_end();
  void admit(Closable& closable) noexcept { closable.move_before(closables_); }
  [[nodiscard]] Counters counters() const;

  // reactor_device.cpp: after a loss of the device.
  // Closes the queue pairs of one that is lost, and follows one that is back.
  Task<> on_device_change();
  // Once it is back, gives the worker a context and a completion queue on it. Throws Error.
  Task<> follow_device();
  // Whether its context is on a device that is lost.
  [[nodiscard]] bool lacks_device() const noexcept;

  // reactor_threads.cpp: other threads.
  void hand(Job& job);
  void wake() const noexcept;
  // The device's commands block, so they have a thread of their own. Users' calls have another.
  [[nodiscard]] RemoteCall try_command(const std::function<void()>& work) noexcept {
    return {*this, &commands_, work};
  }
  [[nodiscard]] RemoteCall try_offload(const std::function<void()>& work) noexcept {
    return {*this, &offloads_, work};
  }
  // The thread that sends them may need this CPU.
  [[nodiscard]] bool waits_for_commands() const noexcept { return commands_under_way_ != 0; }
  // Destroys an object whose destructor sends a command.
  template <class Object>
  void discard(Object object) noexcept {
    spawn(destroy_in_background(std::optional(std::move(object))));
  }
  [[nodiscard]] Watcher& watcher();
  // Whichever thread uses the worker next becomes its own.
  void disown() noexcept { owner_ = std::thread::id(); }
  void require_own_thread() noexcept {
#ifndef NDEBUG
    check_thread();
#endif
  }
  static void require_thread_of(Reactor* reactor) noexcept {
    if (reactor != nullptr) reactor->require_own_thread();
  }

  [[nodiscard]] ReactorPool& reactor_pool() const noexcept { return reactor_pool_; }
  [[nodiscard]] std::size_t index() const noexcept { return index_; }
  [[nodiscard]] Worker& worker() noexcept { return worker_; }
  [[nodiscard]] Device& device() const noexcept;
  [[nodiscard]] const ProtectionDomain& domain() const noexcept;
  [[nodiscard]] Context& context() noexcept { return context_; }
  [[nodiscard]] Completions& completions() noexcept { return completions_; }
  [[nodiscard]] ReceivePools& receive_pools() noexcept { return receive_pools_; }
  [[nodiscard]] TimerQueue& timers() noexcept { return timers_; }
  [[nodiscard]] RequestPool& request_pool() const noexcept { return *request_pool_.get(); }
  [[nodiscard]] Pool& pool() const noexcept { return *pool_.get(); }

 private:
  struct Root;

  [[gnu::noinline]] bool keep_time() noexcept;
  [[gnu::noinline]] bool run_pollers() noexcept;
  [[gnu::noinline]] bool run_ready() noexcept;
  void run_round(detail::ListNode& list) noexcept;
  [[gnu::noinline]] void run_afterwards() noexcept;
  void run(detail::Deferred& deferred) noexcept;
  [[gnu::noinline]] void ring_doorbells() noexcept;
  void trim_pool();
  // Null but on the first worker.
  [[nodiscard]] Service* own_service() const noexcept;
  static Root run_root(Reactor& reactor, Task<> task, const TaskHandle& handle);
  void wind_down(Instant time) noexcept;
  void settle(const Context& context);
  void run_at_home(const std::function<void()>& step);
  void check_thread() noexcept;
  [[nodiscard]] std::size_t queue_pairs() const noexcept;

  template <class Object>
  Task<> destroy_in_background(std::optional<Object> object) {
    const std::function<void()> destroy = [&] { object.reset(); };
    try {
      co_await try_command(destroy);
    } catch (const Error&) {
      destroy();  // no thread can start, so the worker waits for the device itself
    }
  }

  ReactorPool& reactor_pool_;
  std::size_t index_;
  Worker worker_{*this};
  AsyncQp* first_scheduled_ = nullptr;
  AsyncQp** scheduled_end_ = &first_scheduled_;
  detail::ListNode ready_;
  detail::ListNode pollers_;
  detail::ListNode round_end_;
  Clock clock_;
  Time next_look_ = Time::min();
  std::vector<std::function<void()>> afterwards_;
  std::vector<std::function<void()>> due_afterwards_;
  std::exception_ptr failure_;
  bool kept_awake_ = false;
  bool in_turn_ = false;
  std::uint32_t remote_calls_ = 0;
  std::uint32_t commands_under_way_ = 0;
  std::uint32_t tasks_ = 0;
  std::optional<Instant> stopped_at_;
  Instant last_closing_;
  bool overdue_ = false;
  std::atomic<std::thread::id> owner_;
  detail::ListNode roots_;
  detail::ListNode closables_;
  TimerQueue timers_;
  Context context_;
  std::shared_ptr<const driver::Wakeup> wakeup_;  // the same for each context
  std::vector<std::weak_ptr<driver::Context>> settled_;
  bool is_following_ = false;
  Condition has_followed_{worker_};
  detail::Ref<RequestPool> request_pool_ = RequestPool::create();
  detail::Ref<Pool> pool_;
  Timer pool_trimmer_;
  Completions completions_{*this};
  ReceivePools receive_pools_{*this};
  Mailbox mailbox_;
  std::atomic<bool> asleep_ = false;
  BlockingThread commands_;
  BlockingThread offloads_;
  std::unique_ptr<Watcher> watcher_;
};

// Whether it only says that a wait, a queue pair or a listener has ended.
[[nodiscard]] bool is_cancellation(const std::exception_ptr& failure) noexcept;
// The text of any exception.
[[nodiscard]] std::string what(const std::exception_ptr& failure);
// Only one failure can be thrown on, so any after the first is logged.
void keep_first(std::exception_ptr& first, const std::exception_ptr& failure);

}  // namespace manaq::async
