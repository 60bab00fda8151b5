#include "manaq/operation.hpp"

#include "async/async_qp.hpp"
#include "async/reactor.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/scope_exit.hpp"
#include "manaq/completion_queue.hpp"

namespace manaq {
namespace {

async::Request& request_of(const detail::Ref<detail::Pending>& pending) noexcept {
  return static_cast<async::Request&>(*pending.get());
}

Task<std::optional<Result>> wait_until(detail::Ref<detail::Pending> pending, Duration limit) {
  if (pending->done) co_return pending->result;
  Worker& worker = request_of(pending).queues->reactor().worker();
  Condition completed(worker);
  pending->listen(&completed,
                  [](detail::Pending& done) { done.stored<Condition*>()->notify_all(); });
  const ScopeExit stop_listening([&pending] { pending->notify = nullptr; });
  co_await completed.wait(later(worker.now(), limit));
  co_return pending->done ? std::optional(pending->result) : std::nullopt;
}

}  // namespace

// Lets a task wait for the next of several operations.
class async::OperationGroup : Immovable {
 public:
  explicit OperationGroup(std::span<const Operation> operations) : operations_(operations) {
    for (const Operation& operation : operations) {
      if (!operation.done() && operation.pending_->notify != nullptr)
        detail::Pending::refuse_second_listener();
    }
    done_.reserve(operations.size());
    for (std::size_t index = 0; index < operations.size(); ++index) {
      detail::Pending& pending = *operations[index].pending_.get();
      if (pending.done) {
        done_.push_back(index);
        continue;
      }
      if (!completed_)
        completed_.emplace(request_of(operations[index].pending_).queues->reactor().worker());
      if (pending.notify != nullptr) {
        stop_listening();
        fail_invalid({.action = "wait for operations", .cause = "one is in the list twice"});
      }
      pending.listen(Place{this, index}, [](detail::Pending& done) {
        const auto [group, place] = done.stored<Place>();
        group->done_.push_back(place);
        group->completed_->notify_all();
      });
    }
  }
  ~OperationGroup() { stop_listening(); }

  // Their places, in the order of their ends. At least one is left.
  Task<std::size_t> next() {
    while (given_ == done_.size()) co_await completed_->wait();
    co_return done_[given_++];
  }

 private:
  struct Place {
    OperationGroup* group;
    std::size_t index;
  };

  void stop_listening() const noexcept {
    for (const Operation& operation : operations_) {
      if (!operation.done()) operation.pending_->notify = nullptr;
    }
  }

  std::span<const Operation> operations_;
  std::vector<std::size_t> done_;
  std::size_t given_ = 0;
  std::optional<Condition> completed_;
};

std::string Result::describe() const {
  switch (status) {
    case Status::ok: return "success";
    case Status::refused: return std::string(manaq::describe(refusal));
    case Status::closed: return "the queue pair has closed";
    case Status::cancelled: return "it was cancelled";
    case Status::timed_out: return "it was not done in time";
    case Status::failed: break;
  }
  ibv_wc completion{};
  completion.status = wc_status;
  completion.vendor_err = vendor_err;
  return manaq::describe(completion);
}

std::uint32_t Result::check() const {
  if (status == Status::ok) return bytes;
  using enum std::errc;
  constexpr std::array kCodes{io_error,         invalid_argument,   io_error,
                              connection_reset, operation_canceled, timed_out};
  throw Error(kCodes.at(raw(status)), {.action = "complete an operation", .cause = describe()});
}

void detail::Pending::recycle() noexcept {
  auto& request = static_cast<async::Request&>(*this);
  async::Reactor::require_thread_of(request.request_pool->reactor);
  request.request_pool->give_back(request);
}

void detail::Pending::refuse_second_listener() {
  fail_invalid(
      {.action = "wait for an operation", .cause = "a task or a callback already waits for it"});
}

async::Request::Extras& async::Request::use_extras() {
  if (extras == nullptr) extras = std::make_unique<Extras>(*this);
  holds_more = true;
  return *extras;
}

void async::Request::let_go_of_more() noexcept {
  holds_more = false;
  address = {};
  if (extras == nullptr) return;
  extras->disarm();
  extras->unlink();
  extras->deadline = Instant::max();
  extras->may_be_withdrawn = true;
  extras->sges.clear();
  extras->held.clear();
}

void async::Request::Extras::set_deadline(Instant time) {
  deadline = time;
  request.queues->reactor().timers().set(*this, time);
}

void async::Request::Extras::run() {
  if (!may_be_withdrawn)
    return request.queues->close("a cancelled task's request was not done in time");
  request.queues->cancel(request, Status::timed_out);
}

void Operation::Awaiter::on_cancel() noexcept {
  auto& request = static_cast<async::Request&>(pending_);
  if (!request.done) request.queues->cancel_for_task(request);
}

void Operation::cancel() const {
  async::Request& request = request_of(pending_);
  if (!done()) request.queues->cancel(request, Status::cancelled);
}

Operation Operation::within(Duration limit) const {
  if (!done()) {
    async::Request& request = request_of(pending_);
    request.use_extras().set_deadline(later(request.queues->reactor().now(), limit));
  }
  return *this;
}

Task<std::optional<Result>> Operation::wait_for(Duration limit) const {
  return wait_until(pending_, limit);
}

Task<Result> all(std::span<const Operation> operations) {
  Result total;
  std::exception_ptr failure;
  for (const Operation& operation : operations) {
    // Even a task that is cancelled may count on it that none is left with the device.
    try {
      const Result one = co_await operation;
      if (!total) continue;
      if (one) {
        total.bytes += one.bytes;
      } else {
        total = one;
      }
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
  }
  if (failure) std::rethrow_exception(failure);
  co_return total;
}

Task<Result> at_least(std::size_t count, std::span<const Operation> operations) {
  if (count > operations.size()) {
    fail_invalid({.action = fmt::format("wait for {} operations", count),
                  .cause = fmt::format("there are {}", operations.size())});
  }
  async::OperationGroup group(operations);
  Result total;
  for (std::size_t may_fail = operations.size() - count; count != 0;) {
    const std::size_t index = co_await group.next();
    const Result& one = operations[index].result();
    if (one) {
      total.bytes += one.bytes;
      --count;
    } else if (may_fail-- == 0) {
      co_return one;
    }
  }
  co_return total;
}

Task<std::size_t> any(std::span<const Operation> operations) {
  if (operations.empty())
    fail_invalid({.action = "wait for an operation", .cause = "there is none"});
  async::OperationGroup group(operations);
  co_return co_await group.next();
}

}  // namespace manaq
