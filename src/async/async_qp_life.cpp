// How a worker's queue pair comes and goes.
#include <chrono>
#include <utility>

#include "async/async_qp.hpp"
#include "async/reactor_pool.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "driver/objects/queue_pair.hpp"

namespace manaq::async {
namespace {

void move_to(QueuePair& qp, ibv_qp_state state) {
  ibv_qp_attr attributes{};
  attributes.qp_state = state;
  attributes.port_num = 1;
  constexpr unsigned kInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  qp.modify(attributes, IBV_QP_STATE | (state == IBV_QPS_INIT ? kInit : 0));
}

}  // namespace

Task<std::shared_ptr<AsyncQp>> AsyncQp::create(Reactor& reactor, QueuePairOptions options,
                                               InboxOptions inbox_options,
                                               std::optional<std::uint32_t> qkey) {
  reactor.require_own_thread();
  reactor.require_running("open a queue pair");
  options.type = qkey ? IBV_QPT_UD : IBV_QPT_RC;
  options.sq_sig_all = false;
  options = reactor.completions().fitted(options);
  std::unique_ptr<Inbox> inbox;
  if (inbox_options.message_bytes != 0) {
    if (reactor.lacks_device()) co_await reactor.follow_device();
    std::shared_ptr<ReceivePool> pool = co_await reactor.receive_pools().open(inbox_options);
    options.max_recv_wr = std::clamp(options.max_recv_wr, 1U, CreditSource::kLargestWindow);
    inbox = std::make_unique<Inbox>(reactor, std::move(pool), options.max_recv_wr);
    // Its rings are most of what an idle connection takes.
    if (inbox->pool().is_shared())
      options.max_send_wr = std::min(options.max_send_wr, (options.max_recv_wr + 1) / 2);
    if (inbox->pool().queue() != nullptr) options.max_recv_wr = 0;
  } else if (inbox_options.shared_receives != 0) {
    fail_invalid({.action = "give a connection an inbox",
                  .cause = "it has shared_receives, and no message_bytes"});
  }
  const Completions::Booking booking =
      co_await reactor.completions().book(Completions::entries_for(options));
  std::optional<QueuePair> qp;
  const std::function<void()> commands = [&] {
    const CompletionQueue& cq = booking.queue->cq;
    const SharedReceiveQueue* shared = inbox != nullptr ? inbox->pool().queue() : nullptr;
    QueuePair made =
        shared != nullptr
            ? QueuePair(reactor.domain(), cq, inbox->pool().completions()->cq, *shared, options)
            : QueuePair(reactor.domain(), cq, cq, options);
    qkey ? made.activate(*qkey) : move_to(made, IBV_QPS_INIT);
    if (inbox != nullptr) inbox->register_word(reactor.domain());
    qp = std::move(made);
  };
  if (const std::exception_ptr failure = co_await reactor.try_command(commands)) {
    reactor.completions().release(booking);
    std::rethrow_exception(failure);
  }
  auto queues = std::make_shared<AsyncQp>(reactor, std::move(*qp), booking, qkey.value_or(0),
                                          std::move(inbox));
  if (qkey) queues->allow_sends();
  if (reactor.stopping()) queues->close(kWorkerStops);
  co_return queues;
}

AsyncQp::AsyncQp(Reactor& reactor, QueuePair qp, Completions::Booking booking, std::uint32_t qkey,
                 std::unique_ptr<Inbox> inbox)
    : reactor_(&reactor),
      request_pool_(&reactor.request_pool()),
      sends_(qp.options().max_send_wr),
      receives_(qp.options().max_recv_wr),
      inbox_(std::move(inbox)),
      qp_(std::move(qp)),
      device_(&object_of(*qp_)->device()),
      booking_(booking),
      number_(qp_->number()),
      qkey_(qkey),
      options_(qp_->options()) {
  object_of(*qp_)->queues().report_progress();
  reactor.admit(*this);
  if (inbox_ != nullptr) inbox_->attach(*this);
}

QueuePairCounters AsyncQp::counters() const noexcept {
  return qp_ ? qp_->counters() : last_counters_;
}

Task<> AsyncQp::configure(const std::function<void(QueuePair&)>& commands) {
  const auto require_open = [this] {
    if (is_open()) return;
    throw Error(reactor().stopping() ? std::errc::operation_canceled : std::errc::connection_reset,
                {.action = "set up a queue pair", .cause = "it has closed: " + why_closed_});
  };
  const std::shared_ptr<AsyncQp> self = shared_from_this();
  require_open();
  const std::function<void()> step = [&] { commands(*qp_); };
  ++configuring_;
  const std::exception_ptr failure = co_await reactor_->try_command(step);
  --configuring_;
  if (!is_open()) notify_change();
  require_open();
  if (failure) std::rethrow_exception(failure);
  options_ = qp_->options();
}

void AsyncQp::allow_sends() noexcept {
  if (!is_open()) return;
  on_early_message = {};
  posts_sends_ = true;
  schedule();
}

void AsyncQp::keep_to(const CreditSource& source) {
  credits_ = std::make_unique<SendCredits>(*this, source);
}

void AsyncQp::keep_alive(Duration period) {
  keep_alive_.period = period;
  keep_alive_.start();
}

// Many connections share a wake-up.
void AsyncQp::KeepAlive::start() {
  disarm();
  unlink();
  if (period <= Duration::zero() || !queues.is_open()) return;
  Reactor& reactor = queues.reactor();
  const Instant due = later(reactor.now(), period);
  reactor.timers().set(*this, due - due.time_since_epoch() % std::max(period / 16, Duration(1)));
}

// A request that the device has would find out as much.
void AsyncQp::KeepAlive::run() {
  start();
  if (queues.sends_.has_posted()) return;
  is_unanswered = queues.post_own({.opcode = IBV_WR_RDMA_WRITE},
                                  [this](const Result&) { is_unanswered = false; });
}

bool AsyncQp::is_closing() const noexcept {
  return !is_open() || (reactor_->reactor_pool().is_stopping() && !lingers);
}

void AsyncQp::notify_change() noexcept {
  unusual_ = true;
  if (gone_) stay_while_scheduled();
  schedule();
}

void AsyncQp::end_later(Request& request, Status status) noexcept {
  request.result.status = status;
  request.result.bytes = 0;
  ended_.push_back(&request);
  notify_change();
}

void AsyncQp::refuse_unheard(PostStatus status) noexcept {
  const std::string why = fmt::format("a detached operation was refused: {}", describe(status));
  log::warning("closing QP {}: {}", number_, why);
  close(why);
}

void AsyncQp::end_waiting() noexcept {
  receives_.put_first(std::exchange(taken_back_, {}));
  const auto end = [this](auto& queue) {
    while (queue.has_waiting()) {
      Request& request = queue.take_waiting();
      request.result = {.status = request.verdict};
      ended_.push_back(&request);
    }
  };
  end(sends_);
  end(receives_);
}

void AsyncQp::cancel(Request& request, Status verdict) {
  reactor().require_own_thread();
  if (request.result.status != Status::ok || request.verdict != Status::closed) return;
  request.verdict = verdict;
  const bool waited =
      request.is_receive
          ? receives_.withdraw(request) || std::erase_if(taken_back_,
                                                         [&](const RecvRequest& taken) {
                                                           return taken.wr_id == request.wr_id();
                                                         }) != 0
          : sends_.withdraw(request);
  if (waited) {
    end_later(request, verdict);
  } else if (options_.type == IBV_QPT_RC) {
    close(verdict == Status::timed_out ? "an operation was not done in time"
                                       : "an operation was cancelled");
  } else if (request.is_receive && is_open() && !restarting_) {
    reactor_->spawn(restart(shared_from_this()));  // a datagram's send ends by itself
  }
}

// Later sends count on this one, so it is withdrawn only if there is none.
void AsyncQp::cancel_for_task(Request& request) {
  // A peer that is well answers within this, and then the connection need not close.
  constexpr Duration kTimeToEnd = std::chrono::milliseconds(10);
  if (request.is_receive || options_.type != IBV_QPT_RC || sends_.is_last_waiting(request))
    return cancel(request, Status::cancelled);
  Request::Extras& extras = request.use_extras();
  extras.may_be_withdrawn = false;
  extras.set_deadline(std::min(extras.deadline, reactor_->now() + kTimeToEnd));
}

void AsyncQp::close(std::string_view why) noexcept {
  if (!is_open()) return;
  reactor_->require_own_thread();
  why_closed_ = why;
  posts_sends_ = posts_receives_ = false;
  on_early_message = {};
  keep_alive_.start();
  reactor_->spawn(tear_down(shared_from_this()));
}

void AsyncQp::close_if_device_is_lost() noexcept {
  if (is_open() && device_->health().lost()) close(device_->health().why_lost());
}

// Returns once the device has given back every request, or false if it cannot be told to.
Task<bool> AsyncQp::stop_device() {
  const std::function<void()> stop = [this] { move_to(*qp_, IBV_QPS_ERR); };
  const bool stopped = co_await reactor_->try_command(stop) == nullptr;
  if (!is_open() && on_stopped) std::exchange(on_stopped, {})();
  const auto device_has_any = [this] {
    return sends_.has_posted() || receives_.has_posted() || (has_inbox() && inbox_->has_posted());
  };
  while (stopped && device_has_any()) co_await state_change();
  co_return stopped;
}

// Nothing says how many the queue pair has taken, and their completions would be destroyed with it.
Task<> AsyncQp::await_shared_receives() {
  const Completions::Queue& queue = *inbox_->pool().completions();
  // A turn rings doorbells up to twice, and polls in between.
  const std::uint32_t most_waits = 2 * (queue.cq.entries() / Completions::kBurst + 2);
  for (std::uint32_t waits = 0; waits < 3 || (queue.has_more && waits < most_waits); ++waits) {
    notify_change();
    co_await state_change();
  }
}

Task<> AsyncQp::tear_down(std::shared_ptr<AsyncQp> self) {
  Reactor& reactor = *self->reactor_;
  do {
    self->notify_change();
    co_await self->state_change();
  } while (self->configuring_ != 0 || self->restarting_);
  co_await self->stop_device();
  Inbox* const inbox = self->inbox_.get();
  if (inbox != nullptr && inbox->pool().queue() != nullptr) co_await self->await_shared_receives();

  self->last_counters_ = self->qp_->counters();
  std::optional<QueuePair> qp = std::exchange(self->qp_, std::nullopt);
  const std::function<void()> destroy = [&] {
    qp.reset();
    if (inbox != nullptr) inbox->deregister_word();
  };
  co_await reactor.try_command(destroy);
  reactor.completions().release(self->booking_);

  // If the device could not be stopped, it has been reset by now.
  while (self->sends_.has_posted()) self->end_later(self->sends_.take_posted(), Status::closed);
  while (self->receives_.has_posted())
    self->end_later(self->receives_.take_posted(), Status::closed);
  self->credits_.reset();
  self->gone_ = true;
  self->notify_change();
  if (inbox != nullptr) inbox->finish();
}

// Takes every receive of a datagram socket back from the device, and posts the wanted ones again.
Task<> AsyncQp::restart(std::shared_ptr<AsyncQp> self) {
  self->restarting_ = true;
  self->posts_sends_ = self->posts_receives_ = false;
  do {
    self->notify_change();
    co_await self->state_change();
  } while (self->sends_.has_posted());
  const std::function<void()> start = [&] {
    move_to(*self->qp_, IBV_QPS_RESET);
    self->qp_->activate(self->qkey_);
  };
  bool restarted = co_await self->stop_device();
  if (restarted) restarted = co_await self->reactor_->try_command(start) == nullptr;
  if (!restarted) self->close("the device could not restart it");
  self->restarting_ = false;
  self->receives_.put_first(std::exchange(self->taken_back_, {}));
  self->posts_sends_ = self->posts_receives_ = self->is_open();
  self->notify_change();
}

Task<> AsyncQp::closed() {
  const std::shared_ptr<AsyncQp> self = shared_from_this();
  while (!gone_) co_await state_change();
}

void AsyncQp::orphan() noexcept {
  reactor_ = nullptr;
  request_pool_ = nullptr;
}

void AsyncQp::refuse_without_inbox() {
  fail_invalid({.action = "take a connection's next message",
                .cause = "it has no inbox",
                .remedy = "connect or accept with ConnectionOptions::inbox, or use receive"});
}

void AsyncQp::refuse_with_inbox() {
  fail_invalid({.action = "post a receive",
                .cause = "the connection has an inbox, which posts its own",
                .remedy = "use next_message"});
}

void AsyncQp::refuse_more() const {
  reactor().require_running("start an operation");
  std::terminate();  // it expires only after its worker has stopped
}

}  // namespace manaq::async
