// How a worker's queue pair comes and goes.
#include <utility>

#include "async/async_qp.hpp"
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
                                               std::optional<std::uint32_t> qkey) {
  reactor.require_own_thread();
  reactor.require_running("open a queue pair");
  options.type = qkey ? IBV_QPT_UD : IBV_QPT_RC;
  options.sq_sig_all = false;
  options = reactor.completions().fitted(options);
  const Completions::Booking booking = co_await reactor.completions().book(options);
  std::optional<QueuePair> qp;
  const std::function<void()> commands = [&] {
    QueuePair made(reactor.domain(), booking.queue->cq, booking.queue->cq, options);
    qkey ? made.activate(*qkey) : move_to(made, IBV_QPS_INIT);
    qp = std::move(made);
  };
  if (const std::exception_ptr failure = co_await reactor.try_command(commands)) {
    reactor.completions().release(booking);
    std::rethrow_exception(failure);
  }
  auto queues = std::make_shared<AsyncQp>(reactor, std::move(*qp), booking, qkey.value_or(0));
  if (qkey) queues->allow_sends();
  if (reactor.stopping()) queues->close(kWorkerStops);
  co_return queues;
}

AsyncQp::AsyncQp(Reactor& reactor, QueuePair qp, Completions::Booking booking, std::uint32_t qkey)
    : reactor_(&reactor),
      request_pool_(&reactor.request_pool()),
      sends_(qp.options().max_send_wr),
      receives_(qp.options().max_recv_wr),
      qp_(std::move(qp)),
      device_(&object_of(*qp_)->device()),
      booking_(booking),
      number_(qp_->number()),
      qkey_(qkey),
      options_(qp_->options()) {
  object_of(*qp_)->queues().report_progress();
  reactor.admit(*this);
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

void AsyncQp::notify_change() noexcept {
  unusual_ = true;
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

void AsyncQp::close(std::string_view why) noexcept {
  if (!is_open()) return;
  reactor_->require_own_thread();
  why_closed_ = why;
  posts_sends_ = posts_receives_ = false;
  on_early_message = {};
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
  while (stopped && (sends_.has_posted() || receives_.has_posted())) co_await state_change();
  co_return stopped;
}

Task<> AsyncQp::tear_down(std::shared_ptr<AsyncQp> self) {
  Reactor& reactor = *self->reactor_;
  do {
    self->notify_change();
    co_await self->state_change();
  } while (self->configuring_ != 0 || self->restarting_);
  co_await self->stop_device();

  self->last_counters_ = self->qp_->counters();
  std::optional<QueuePair> qp = std::exchange(self->qp_, std::nullopt);
  const std::function<void()> destroy = [&] { qp.reset(); };
  co_await reactor.try_command(destroy);
  reactor.completions().release(self->booking_);

  // If the device could not be stopped, it has been reset by now.
  while (self->sends_.has_posted()) self->end_later(self->sends_.take_posted(), Status::closed);
  while (self->receives_.has_posted())
    self->end_later(self->receives_.take_posted(), Status::closed);
  self->gone_ = true;
  self->while_scheduled_ = self;
  self->notify_change();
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

void AsyncQp::refuse_more() const {
  reactor().require_running("start an operation");
  std::terminate();  // it expires only after its worker has stopped
}

}  // namespace manaq::async
