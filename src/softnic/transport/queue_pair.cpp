#include "softnic/transport/queue_pair.hpp"

#include <tuple>
#include <utility>

namespace manaq::softnic {
namespace {

CqeFields error_cqe(hw::Fault fault, Psn psn = {}) noexcept {
  return {.kind = raw(hw::CqeType::error) | hw::cqe::Error::with(raw(fault)),
          .sequence = psn.value()};
}

}  // namespace

QueuePair::QueuePair(Scheduler& scheduler, Parts parts)
    : scheduler_(scheduler),
      memory_(scheduler.shared().keys, scheduler.shared().dma, parts.domain),
      parts_(std::move(parts)) {
  start_transport();
  scheduler.add(most_receives());
}

QueuePair::~QueuePair() {
  stop_receiving();
  if (shares_receives()) report_receive_side(hw::Fault::flushed);
  scheduler_.shared().multicast.forget(*this);
  scheduler_.remove(*this, most_receives());
}

void QueuePair::start_transport() noexcept {
  if (is_rc()) {
    transport_.emplace<InOrder>(*this);
  } else if (kind() == hw::QpKind::uc) {
    transport_.emplace<UnreliableConnection>(*this);
  } else {
    transport_.emplace<Datagrams>(*this);
  }
}

void QueuePair::share_receives(std::shared_ptr<SharedReceives> shared) {
  shared_ = std::make_unique<SharedReceives::Member>(std::move(shared));
  const std::size_t before = most_receives();
  parts_.receives = shared_->queue(receives().source());
  scheduler_.writer().deferred().give_back_room(before - most_receives());
}

void QueuePair::take_shared_receive() noexcept { shared_->take(receives()); }

// Only its CQE tells the driver that this queue pair has taken it.
void QueuePair::flush_shared_receive(std::uint32_t position) const noexcept {
  CqeFields cqe = error_cqe(hw::Fault::flushed);
  cqe.position = position;
  parts_.receive_cq->push(parts_.receives.source(), cqe);
}

void QueuePair::raise(ibv_event_type event) const noexcept {
  using namespace hw::extension;
  if (solicited_mark_ != 0)
    parts_.errors->offer(kQpEvent, EventQp::with(number()) | EventType::with(event));
}

bool QueuePair::admit_before_rts(const wire::Packet& packet) noexcept {
  if (!packet.info.is_request()) return drop(Drop::qp_state);
  if (!std::exchange(has_heard_peer_, true)) raise(IBV_EVENT_COMM_EST);
  return true;
}

void QueuePair::use_selective_repeat(std::uint32_t window) {
  transport_ = std::make_unique<ReliableConnection<SelectiveRepeat>>(*this, window);
}

std::uint32_t QueuePair::selective_repeat_window() const noexcept {
  const auto* rc = std::get_if<OutOfOrder>(&transport_);
  return rc != nullptr ? (*rc)->requester.window() : 0;
}

bool QueuePair::ring_memory_queue(hw::QueueId id, std::uint64_t value) noexcept {
  WorkQueue& requests = memory_queue_.requests();
  if (hw::from_send_queue(id) != requests.source() || !requests.ring(value)) return false;
  has_memory_requests_ = true;
  scheduler_.schedule(*this);
  if (state_ == IBV_QPS_ERR) report_flushes();
  return true;
}

[[gnu::flatten]] bool QueuePair::receive_other(const wire::Packet& packet) noexcept {
  const wire::Service service = packet.info.service;
  if (auto* rc = std::get_if<OutOfOrder>(&transport_);
      rc != nullptr && service == wire::Service::selective_repeat)
    return receive(**rc, packet);
  if (auto* uc = std::get_if<UnreliableConnection>(&transport_);
      uc != nullptr && service == wire::Service::unreliable_connection)
    return admit(packet) && uc->receive(packet);
  if (service != wire::Service::congestion_notice) return drop(Drop::qp_type);
  count(Counter::cnps_received);
  if (!is_rc() || !is_ready() || !attributes_.path.is_return_of(packet)) return true;
  // It does not say whether requests or responses have met the congestion.
  with_rc(transport_, [this](auto& rc) {
    if (state_ == IBV_QPS_RTS) rc.requester.on_congestion();
    rc.responder.on_congestion(scheduler_.shared().clock.now());
  });
  return true;
}

[[gnu::flatten]] bool QueuePair::transmit_other() noexcept {
  if (auto* uc = std::get_if<UnreliableConnection>(&transport_))
    return state_ != IBV_QPS_RTS || uc->transmit();
  return transmit(**std::get_if<OutOfOrder>(&transport_));
}

hw::extension::QueryQpProgress::Response QueuePair::progress() const noexcept {
  const WorkQueue& sends = parts_.sends;
  const WorkQueue& receives = parts_.receives;
  hw::extension::QueryQpProgress::Response progress{
      .state = state_,
      .fault = history_.fault(),
      .setback = history_.setback(sends),
      .last_drop = history_.last_drop(),
      .peer = attributes_.peer,
      .sends_waiting = sends.tail() - sends.head(),
      .receives_waiting = receives.tail() - receives.head(),
      .pkey = scheduler_.shared().pkeys[attributes_.pkey_index],
      .retry_cnt = attributes_.retry_cnt,
      .timeout = attributes_.timeout,
      .starved = history_.starved(receives)};
  if (!is_rc()) return progress;
  with_rc(transport_, [&](const auto& rc) {
    rc.requester.describe(progress);
    rc.responder.describe(progress);
  });
  return progress;
}

void QueuePair::complete_unacknowledged() noexcept {
  PacketWriter& writer = scheduler_.writer();
  writer.complete_early(receives().source());
  writer.deferred().publish(unacknowledged_);
}

void QueuePair::give_up_on_peer(bool has_requests) noexcept {
  count(Counter::retries_exceeded);
  fail(has_requests ? ErrorTarget::oldest_send : ErrorTarget::nobody, hw::Fault::retries_exceeded);
}

// Both ends must agree on what has been delivered: a message that cannot be acknowledged any more
// is flushed.
void QueuePair::stop_receiving() noexcept {
  if (!is_rc() || !is_ready()) return;
  PacketWriter& writer = scheduler_.writer();
  find_route();
  // A full burst, or a full port, may stand in the reply's way.
  if (!with_rc(transport_, [](auto& rc) { return rc.responder.send_last_reply(); })) {
    writer.flush(true);
    std::ignore = with_rc(transport_, [](auto& rc) { return rc.responder.send_last_reply(); });
  }
  writer.complete_early(receives().source());
  std::optional<std::uint32_t> first;
  writer.deferred().discard(unacknowledged_, [&](std::uint32_t position) {
    if (shares_receives()) return flush_shared_receive(position);
    first = first.value_or(position);
  });
  if (first) receives().release_up_to(*first);
}

void QueuePair::move_to(ibv_qp_state state, const Attributes& attributes, Psn rq_psn,
                        Psn sq_psn) noexcept {
  if (state == IBV_QPS_ERR || state == IBV_QPS_RESET) stop_receiving();
  const ibv_qp_state before = std::exchange(state_, state);
  attributes_ = attributes;
  if (state != IBV_QPS_RTS) route_ = {};
  scheduler_.unpark();
  attributes_.path.use_pkey(scheduler_.shared().pkeys[attributes.pkey_index]);
  if (state == IBV_QPS_RESET) reset();
  if (state == IBV_QPS_RTR && is_rc())
    with_rc(transport_, [rq_psn](auto& rc) { rc.responder.start(rq_psn); });
  if (state == IBV_QPS_RTS && before == IBV_QPS_RTR) {
    if (is_rc()) with_rc(transport_, [sq_psn](auto& rc) { rc.requester.start(sq_psn); });
    if (auto* uc = std::get_if<UnreliableConnection>(&transport_)) uc->start_sending(sq_psn);
    if (!sends().empty() || !memory_queue_.requests().empty()) scheduler_.schedule(*this);
  }
  if (state == IBV_QPS_ERR) report_flushes();
}

std::optional<std::uint16_t> QueuePair::look_up_pkey(std::uint16_t pkey) const noexcept {
  const PkeyTable& table = scheduler_.shared().pkeys;
  if (table.admits(attributes_.pkey_index, pkey)) return attributes_.pkey_index;
  return kind() == hw::QpKind::gsi ? table.first_to_admit(pkey) : std::nullopt;
}

void QueuePair::reset() noexcept {
  if (shares_receives()) report_receive_side(hw::Fault::flushed);
  sends().reset();
  receives().reset();
  reads().reset();
  memory_queue_.reset();
  memory_.renew();
  start_transport();
  attributes_ = {};
  history_.reset();
  send_side_reported_ = receive_side_reported_ = has_heard_peer_ = false;
}

void QueuePair::fail(ErrorTarget target, hw::Fault fault) noexcept {
  history_.note(fault);
  if (traits().stops_only_requester && is_rc() && state_ == IBV_QPS_RTS &&
      target == ErrorTarget::oldest_send) {
    report_send_side(fault);
    state_ = IBV_QPS_RTR;
    if (send_side_reported_) return;
  }
  stop_receiving();
  state_ = IBV_QPS_ERR;
  if (target == ErrorTarget::oldest_send) report_send_side(fault);
  if (target == ErrorTarget::oldest_memory_request) report_memory_side(fault);
  if (target == ErrorTarget::oldest_receive) report_receive_side(fault);
  if (target == ErrorTarget::nobody && fault != hw::Fault::retries_exceeded)
    raise(fault == hw::Fault::invalid_request ? IBV_EVENT_QP_REQ_ERR : IBV_EVENT_QP_ACCESS_ERR);
  const bool told = send_side_reported_ || receive_side_reported_;
  report_flushes();
  if (!told) {
    count(Counter::fatal_errors);
    parts_.errors->push(hw::EqeType::qp_fatal, number());
  } else if (shares_receives()) {
    raise(IBV_EVENT_QP_LAST_WQE_REACHED);  // or the driver would know only from a poll
  }
}

hw::Fault QueuePair::count_fatal_nak(std::uint8_t syndrome) const noexcept {
  const auto counted = [this](Counter counter, hw::Fault fault) {
    count(counter);
    return fault;
  };
  switch (syndrome) {
    case wire::nak_invalid_request:
      return counted(Counter::naks_invalid_request, hw::Fault::nak_invalid_request);
    case wire::nak_access: return counted(Counter::naks_access, hw::Fault::nak_access);
    case wire::nak_operational:
      return counted(Counter::naks_operational, hw::Fault::nak_operational);
    default: return hw::extension::kBadResponse;
  }
}

Psn QueuePair::oldest_psn() noexcept {
  if (const auto* ud = std::get_if<Datagrams>(&transport_)) return ud->next_psn();
  if (const auto* uc = std::get_if<UnreliableConnection>(&transport_)) return uc->oldest_psn();
  return with_rc(transport_, [](const auto& rc) { return rc.requester.oldest_psn(); });
}

void QueuePair::report_progress() noexcept {
  with_rc(transport_, [](auto& rc) { rc.requester.report_progress(); });
}

// Each side gets exactly one error CQE, as soon as it has a WQE; the driver flushes the rest.
// Linux's UD code would take a flush CQE for a datagram, so UD gets none.
void QueuePair::report_flushes() noexcept {
  const bool is_connected = hw::is_connected(kind());
  if (is_connected) report_send_side(hw::Fault::flushed);
  if (is_rc()) report_memory_side(hw::Fault::flushed);
  if (is_connected || shares_receives()) report_receive_side(hw::Fault::flushed);
  if (!is_rc() || send_side_reported_) return;
  report_progress();
  memory_queue_.report_progress();
}

void QueuePair::report_send_side(hw::Fault fault) noexcept {
  if (!parts_.error_cqes || sends().empty() || std::exchange(send_side_reported_, true)) return;
  memory_queue_.report_progress();
  send_cq().push(sends().source(), error_cqe(fault, oldest_psn()));
}

// The memory queue is a part of the send side.
void QueuePair::report_memory_side(hw::Fault fault) noexcept {
  WorkQueue& requests = memory_queue_.requests();
  if (!parts_.error_cqes || requests.empty() || std::exchange(send_side_reported_, true)) return;
  report_progress();
  send_cq().push(requests.source(), error_cqe(fault, memory_queue_.next_number()));
}

void QueuePair::report_receive_side(hw::Fault fault) noexcept {
  if (!parts_.error_cqes || receives().empty() || std::exchange(receive_side_reported_, true))
    return;
  CqeFields cqe = error_cqe(fault);
  if (shares_receives()) cqe.position = receives().head();
  parts_.receive_cq->push(receives().source(), cqe);
}

}  // namespace manaq::softnic
