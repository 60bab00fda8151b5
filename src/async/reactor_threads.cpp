// What passes between a worker and other threads.
#include <condition_variable>
#include <cstdlib>
#include <mutex>

#include "async/reactor.hpp"
#include "async/reactor_pool.hpp"
#include "async/watcher.hpp"
#include "base/log.hpp"
#include "driver/objects/wakeup.hpp"

namespace manaq::async {
namespace {

// A step that a blocking thread has its worker take, and waits for.
class SynchronousStep final : public Job {
 public:
  explicit SynchronousStep(const std::function<void()>& step) noexcept : step_(step) {}

  void run() noexcept override {
    try {
      step_();
    } catch (...) {
      failure_ = std::current_exception();
    }
    const std::scoped_lock lock(mutex_);
    done_ = true;
    changed_.notify_one();
  }

  void wait() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return done_; });
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  const std::function<void()>& step_;
  std::exception_ptr failure_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool done_ = false;
};

}  // namespace

void Reactor::hand(Job& job) {
  mailbox_.put(job);
  if (asleep_) wake();
}

void Reactor::wake() const noexcept { wakeup_->signal(); }

void Reactor::run_at_home(const std::function<void()>& step) {
  if (!BlockingThread::is_calling()) return step();
  SynchronousStep job(step);
  hand(job);
  job.wait();
}

void Reactor::RemoteCall::await_suspend(std::coroutine_handle<> task) {
  home_.require_own_thread();
  task_ = task;
  if (Reactor* const* other = std::get_if<Reactor*>(&to_)) {
    (*other)->hand(*this);
  } else {
    home_.reactor_pool_.environment().start(*this, *std::get<BlockingThread*>(to_), home_);
  }
  ++home_.remote_calls_;
  if (to_ == Destination(&home_.commands_)) ++home_.commands_under_way_;
}

void Reactor::RemoteCall::run() noexcept {
  if (std::exchange(has_run_, true)) {
    --home_.remote_calls_;
    if (to_ == Destination(&home_.commands_)) --home_.commands_under_way_;
    return task_.resume();
  }
  try {
    work_();
  } catch (...) {
    failure_ = std::current_exception();
  }
  home_.hand(*this);
}

Watcher& Reactor::watcher() {
  if (watcher_ == nullptr) watcher_ = std::make_unique<Watcher>(*this);
  return *watcher_;
}

void Reactor::check_thread() noexcept {
  const std::thread::id self = std::this_thread::get_id();
  if (owner_.load(std::memory_order_relaxed) == self) return;
  if (std::thread::id nobody; owner_.compare_exchange_strong(nobody, self)) return;
  log::write(LogLevel::error, fmt::format("worker {} is used by a thread that is not its own; "
                                          "hand the work over with Worker::submit",
                                          index_));
  std::abort();
}

}  // namespace manaq::async
