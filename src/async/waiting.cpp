#include "manaq/waiting.hpp"

#include "async/reactor.hpp"

namespace manaq {

void Wait::suspend(std::coroutine_handle<> task) {
  reactor_.require_own_thread();
  task_ = task;
  if (reactor_.stopping()) return wake(Outcome::cancelled);
  if (deadline_ == Instant::min()) return reactor_.soon(*this);
  reactor_.timers().set(*this, deadline_);
  if (waiters_ != nullptr) move_before(*waiters_);
}

bool Wait::await_resume() const {
  // A task that has been notified must act on that, or nobody would.
  if (leave() && outcome_ != Outcome::notified) detail::throw_cancelled();
  if (outcome_ != Outcome::cancelled) return outcome_ == Outcome::notified;
  throw Error(std::errc::operation_canceled,
              {.action = "wait",
               .cause = reactor_.stopping() ? "the worker has stopped" : "the condition is gone"});
}

void Wait::wake(Outcome outcome) noexcept {
  outcome_ = outcome;
  disarm();
  reactor_.soon(*this);
}

void Wait::on_cancel() noexcept {
  if (outcome_ == Outcome::timed_out) wake(Outcome::cancelled);
}

void Wait::run() { task_.resume(); }

Condition::Condition(Worker& worker) noexcept : reactor_(reactor_of(worker)) {}

Condition::~Condition() {
  while (!waiters_.alone()) static_cast<Wait&>(waiters_.next()).wake(Wait::Outcome::cancelled);
}

void Condition::notify_one() noexcept {
  reactor_.require_own_thread();
  if (!waiters_.alone()) static_cast<Wait&>(waiters_.next()).wake(Wait::Outcome::notified);
}

Timer::Timer(Worker& worker, std::function<void()> callback) noexcept
    : reactor_(reactor_of(worker)), callback_(std::move(callback)) {}

void Timer::start(Duration delay) {
  reactor_.require_own_thread();
  stop();
  if (delay <= Duration::zero()) return reactor_.soon(*this);
  reactor_.timers().set(*this, later(reactor_.now(), delay));
}

void Timer::stop() noexcept {
  disarm();
  unlink();
}

Poller::Poller(Worker& worker, std::function<bool()> poll)
    : reactor_(reactor_of(worker)), poll_(std::move(poll)) {
  reactor_.each_turn(*this);
}

void Poller::run() {
  async::Reactor& reactor = reactor_;
  reactor.each_turn(*this);
  if (poll_()) reactor.keep_awake();
}

}  // namespace manaq
