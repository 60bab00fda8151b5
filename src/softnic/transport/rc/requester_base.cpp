// Linux's counterparts are rxe_req.c, for sending, and rxe_comp.c.
#include "softnic/transport/rc/requester_base.hpp"

#include <algorithm>
#include <utility>

#include "softnic/transport/rc/send_decoding.hpp"

namespace manaq::softnic {

RequesterBase::RequesterBase(QueuePair& qp) noexcept : qp_(&qp), reads_(qp.cold()->requested) {}

void RequesterBase::start(Psn first, std::uint32_t window) noexcept {
  oldest_.psn = cursor_.psn = unacked_ = next_ = sent_end_ = reported_ = first;
  congestion_ = CongestionWindow(window);
}

// rxe: init_req_packet and finish_packet.
RequesterBase::Step RequesterBase::send_data(const SendWork& work, const SendPlace& message,
                                             Psn psn, Framing framing, bool whole) noexcept {
  const Attributes& attributes = qp_->attributes();
  const std::uint32_t index = whole ? 0 : psn - message.psn;
  const bool last = whole || index + 1 == work.packets;
  const std::uint32_t offset = index * attributes.mtu;
  const wire::Opcode opcode =
      whole ? wire::data_opcode(work.is_write() ? wire::write_first : wire::send_first, true, true,
                                work.has_immediate())
            : work.data_opcode(index == 0, last);
  std::optional<TxPacket> tx =
      qp_->start_packet({.opcode = wire::in_service(framing.service, opcode),
                         .psn = psn,
                         .wants_ack = last || framing.wants_ack,
                         .solicited = last && work.solicits(),
                         // A peer need not acknowledge unasked.
                         .wants_ack_before_pause = true},
                        last ? work.length - offset : attributes.mtu);
  if (!tx) [[unlikely]]
    return Step::no_room;

  if (framing.service == wire::Service::selective_repeat) {
    store(tx->extensions, wire::Oeth{swap32(framing.oeth_word), swap32(offset)});
    if (work.is_write()) store(tx->extensions + sizeof(wire::Oeth), work.reth(0, work.length));
  } else if (index == 0 && work.is_write()) {
    store(tx->extensions, work.reth(0, work.length));
  }
  if (last && (work.has_immediate() || (!whole && work.opcode == hw::Opcode::send_invalidate)))
    store(tx->payload.data() - wire::kImmediateBytes, work.trailer());
  const Memory& memory = qp_->memory();
  const AccessError error = whole ? tx->fill(memory, work.extent.list, hw::local_read, 0)
                                  : work.fill(*tx, memory, offset);
  if (error != AccessError::none) return fail_in_turn(message, send_fault(error));
  qp_->send(*tx);
  return Step::done;
}

// rxe: init_req_packet.
RequesterBase::Step RequesterBase::send_request(const SendWork& work, wire::Service service,
                                                Psn first, Psn end) noexcept {
  const Attributes& attributes = qp_->attributes();
  const std::optional<TxPacket> tx =
      qp_->start_packet({.opcode = wire::in_service(service, work.request_opcode()),
                         .psn = first,
                         .wants_ack = service == wire::Service::go_back_n},
                        0);
  if (!tx) [[unlikely]]
    return Step::no_room;
  if (work.is_atomic()) {
    store(tx->extensions, work.atomic_eth());
  } else {
    const Psn message(hw::send::FirstPsn::of(work.wqe.control));
    const std::uint32_t offset = (first - message) * attributes.mtu;
    store(tx->extensions,
          work.reth(offset, std::min(work.length, (end - message) * attributes.mtu) - offset));
  }
  qp_->send(*tx);
  return Step::done;
}

RequesterBase::Step RequesterBase::fail_in_turn(const SendPlace& message,
                                                hw::Fault fault) noexcept {
  if (oldest_.position == message.position) {
    if (fault >= hw::Fault::send_rights && fault <= hw::Fault::send_key)
      qp_->count(Counter::requester_protection_errors);
    qp_->fail(ErrorTarget::oldest_send, fault);
  }
  return Step::waiting;
}

// A response is placed by its PSN alone: Linux's rxe answers a resumed READ with "middle".
// rxe: do_read and do_atomic.
hw::Fault RequesterBase::place_response(const RdAtomic& read, const wire::Packet& packet) noexcept {
  if (read.atomic != (packet.info.kind == wire::Kind::atomic_response))
    return hw::extension::kBadResponse;
  const std::uint32_t mtu = qp_->attributes().mtu;
  const std::uint32_t offset = (packet.psn - read.message_psn) * mtu;
  const std::uint64_t word = read.atomic ? packet.atomic_result() : 0;
  const std::span<const std::byte> bytes = read.atomic ? bytes_of(word) : packet.payload;
  if (bytes.size() != std::min(mtu, read.message_length - offset))
    return hw::Fault::read_response_length;

  WqeExtent extent;
  if (!qp_->reads().measure_receive(read.scatter_position, qp_->traits().receive_sges, extent))
    return hw::Fault::malformed_receive;
  const AccessError error = qp_->memory().copy(extent.list, hw::local_write, offset, bytes);
  if (error != AccessError::none) qp_->count(Counter::requester_protection_errors);
  return send_fault(error);
}

// rxe: complete_ack and complete_wqe.
void RequesterBase::complete_before(Psn psn) noexcept {
  unacked_ = psn;
  retries_used_ = 0;
  if (congestion_.is_reduced()) [[unlikely]]
    congestion_.on_progress(psn, sent_end_, qp_->scheduler().stats());
  // This must come before the CQE, after which the driver writes over those WQEs.
  qp_->sends().release_up_to(oldest_.position);
  while (!reads_.empty() && reads_.front().end <= psn) {
    reads_.pop_front();
    qp_->reads().release_up_to(reads_.empty() ? scatter_cursor_ : reads_.front().scatter_position);
  }
  if (armed_ && psn > *armed_) report_progress();
}

// rxe: rxe_completer's COMPST_ERROR_RETRY, where a count of 7 never runs out. Here it does.
bool RequesterBase::use_retry() noexcept {
  if (retries_used_++ < qp_->attributes().retry_cnt) return true;
  qp_->count(Counter::retries_exceeded);
  qp_->fail(ErrorTarget::oldest_send, hw::Fault::retries_exceeded);
  return false;
}

// rxe: rxe_completer's COMPST_RNR_RETRY.
bool RequesterBase::use_rnr_retry() noexcept {
  qp_->count(Counter::requester_rnr_naks);
  const std::uint8_t allowed = qp_->attributes().rnr_retry;
  if (allowed != kEndlessRnrRetries && rnr_retries_used_++ == allowed) {
    qp_->count(Counter::rnr_retries_exceeded);
    return false;
  }
  retries_used_ = 0;  // the peer is there
  return true;
}

void RequesterBase::arm(Psn psn) noexcept {
  armed_ = psn;
  if (unacked_ > psn) report_progress();
}

// No PSN is reported twice: the vendor's driver arms again on every poll, and would fill its CQ.
void RequesterBase::report_progress() noexcept {
  if (std::exchange(reported_, unacked_) == unacked_) return;
  armed_.reset();
  qp_->send_cq().push(qp_->reads().source(), {.kind = raw(hw::CqeType::acknowledged),
                                              .value = hw::cqe::Syndrome::with(wire::ack),
                                              .sequence = (unacked_ - 1).value()});
}

void RequesterBase::describe(hw::extension::QueryQpProgress::Response& progress) const noexcept {
  progress.unacknowledged_psn = unacked_.value();
  progress.packets_in_flight = sent_end_ - unacked_;
  progress.retries_used = retries_used_;
}

}  // namespace manaq::softnic
