#include "softnic/roce/queue_pair.hpp"

#include <utility>

namespace manaq::softnic {
namespace {

hw::Cqe error_cqe(hw::Fault fault, Psn psn = {}) noexcept {
  return {.kind = raw(hw::CqeType::error) | hw::cqe::Error::with(raw(fault)),
          .sequence = psn.value()};
}

}  // namespace

QueuePair::QueuePair(Engine& engine, Parts parts)
    : engine_(engine),
      mode_(parts.kind != hw::QpKind::rc     ? Mode::datagrams
            : parts.memory_requests.exists() ? Mode::extended
                                             : Mode::plain),
      memory_(engine.adapter().keys, engine.adapter().dma, parts.domain, parts.number),
      parts_(std::move(parts)) {
  engine.make_room();
  engine.attach(*this);
}

QueuePair::~QueuePair() { engine_.detach(*this); }

void QueuePair::move_to(ibv_qp_state state, const Attributes& attributes, Psn rq_psn,
                        Psn sq_psn) noexcept {
  engine_.release_ack();
  const ibv_qp_state before = std::exchange(state_, state);
  attributes_ = attributes;
  attributes_.path.use_pkey(engine_.adapter().pkeys[attributes.pkey_index]);
  if (state == IBV_QPS_RESET) reset();
  if (state == IBV_QPS_RTR) responder_.start(rq_psn);
  if (state == IBV_QPS_RTS && before == IBV_QPS_RTR) {
    requester_.start(sq_psn);
    if (!sends().empty() || !memory_queue_.requests().empty()) engine_.schedule(*this);
  }
  if (state == IBV_QPS_ERR) report_flushes();
}

std::optional<std::uint16_t> QueuePair::look_up_pkey(std::uint16_t pkey) const noexcept {
  const PkeyTable& table = engine_.adapter().pkeys;
  if (table.admits(attributes_.pkey_index, pkey)) return attributes_.pkey_index;
  return kind() == hw::QpKind::gsi ? table.first_to_admit(pkey) : std::nullopt;
}

bool QueuePair::ring_memory_queue(hw::QueueId id, std::uint64_t value) noexcept {
  WorkQueue& requests = memory_queue_.requests();
  if (hw::from_send_queue(id) != requests.source() || !requests.ring(value)) return false;
  engine_.schedule(*this);
  if (state_ == IBV_QPS_ERR) report_flushes();
  return true;
}

bool QueuePair::receive_extended(const Packet& packet) noexcept {
  using wire::Kind;
  const Kind kind = packet.shape.kind;
  if (kind == Kind::congestion_notice) {
    count(Counter::cnps_received);
    return true;
  }
  if (!is_rc() || kind >= Kind::datagram) return drop(Drop::qp_type);
  if (!memory_queue_.requests().empty()) engine_.schedule(*this);  // a fence may be passed now
  return receive_in_order(packet);
}

bool QueuePair::transmit_extended() noexcept {
  if (state_ == IBV_QPS_RTS) memory_queue_.run(requester_.oldest_psn());
  return take_turns(requester_, responder_);
}

void QueuePair::reset() noexcept {
  sends().reset();
  receives().reset();
  reads().reset();
  memory_queue_.reset();
  attributes_ = {};
  requester_.start({});
  datagrams_.reset();
  send_side_reported_ = receive_side_reported_ = false;
}

void QueuePair::fail(Blame blame, hw::Fault fault) noexcept {
  if (is_rc()) responder_.send_last_ack();
  state_ = IBV_QPS_ERR;
  if (blame == Blame::oldest_send) report_send_side(fault);
  if (blame == Blame::oldest_memory_request) report_memory_side(fault);
  if (blame == Blame::oldest_receive) report_receive_side(fault);
  const bool told = send_side_reported_ || receive_side_reported_;
  report_flushes();
  if (!told) {
    count(Counter::fatal_errors);
    parts_.errors->push(hw::EqeType::qp_fatal, number());
  }
}

// Each side gets exactly one error CQE, as soon as it has a WQE; the driver flushes the rest.
// Linux's UD code would take a flush CQE for a datagram, so UD gets none.
void QueuePair::report_flushes() noexcept {
  if (!is_rc()) return;
  report_send_side(hw::Fault::flushed);
  report_memory_side(hw::Fault::flushed);
  report_receive_side(hw::Fault::flushed);
  if (send_side_reported_) return;
  requester_.report_progress();
  memory_queue_.report_progress();
}

void QueuePair::report_send_side(hw::Fault fault) noexcept {
  if (!parts_.error_cqes || sends().empty() || std::exchange(send_side_reported_, true)) return;
  memory_queue_.report_progress();
  send_cq().push(sends().source(),
                 error_cqe(fault, is_rc() ? requester_.oldest_psn() : datagrams_.next_psn()));
}

// The memory queue is a part of the send side.
void QueuePair::report_memory_side(hw::Fault fault) noexcept {
  WorkQueue& requests = memory_queue_.requests();
  if (!parts_.error_cqes || requests.empty() || std::exchange(send_side_reported_, true)) return;
  requester_.report_progress();
  send_cq().push(requests.source(), error_cqe(fault, memory_queue_.next_number()));
}

void QueuePair::report_receive_side(hw::Fault fault) noexcept {
  if (!parts_.error_cqes || receives().empty() || std::exchange(receive_side_reported_, true))
    return;
  parts_.receive_cq->push(receives().source(), error_cqe(fault));
}

}  // namespace manaq::softnic
