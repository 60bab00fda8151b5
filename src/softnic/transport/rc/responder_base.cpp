// Linux's counterpart is rxe_resp.c.
#include "softnic/transport/rc/responder_base.hpp"

#include <algorithm>

#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {
namespace {

wire::Opcode opcode_of(const ResponderBase::Answer& answer, wire::Service service) noexcept {
  const bool last = answer.psn + 1 == answer.end;
  if (answer.atomic_result) return wire::atomic_acknowledge;
  if (service == wire::Service::selective_repeat) return wire::read_response_middle;
  if (!answer.started) return last ? wire::read_response_only : wire::read_response_first;
  return last ? wire::read_response_last : wire::read_response_middle;
}

}  // namespace

ResponderBase::ResponderBase(QueuePair& qp) noexcept
    : qp_(&qp), answers_(qp.cold()->answered), atomic_results_(qp.cold()->atomic_results) {}

void ResponderBase::reply() noexcept {
  reply_is_due_ = true;
  qp_->scheduler().schedule(*qp_);
}

void ResponderBase::refuse(Nak nak) noexcept {
  switch (nak.fault) {
    case hw::Fault::none: qp_->count(Counter::responder_rnr_naks); break;
    case hw::Fault::invalid_request: qp_->count(Counter::responder_qp_errors); break;
    case hw::Fault::malformed_receive: qp_->count(Counter::malformed_receive_wqes); break;
    case hw::Fault::message_exceeds_receive: qp_->count(Counter::responder_length_errors); break;
    default:
      if (nak.syndrome == wire::nak_access) qp_->count(Counter::responder_access_errors);
  }
  nak_ = nak;
  reply();
}

ResponderBase::Nak ResponderBase::invalid(const wire::OpcodeInfo& info) const noexcept {
  const bool on_receive =
      under_way_ == wire::Kind::send || (info.kind == wire::Kind::send && info.first);
  return {wire::nak_invalid_request, on_receive ? ErrorTarget::oldest_receive : ErrorTarget::nobody,
          hw::Fault::invalid_request};
}

// rxe: rxe_get_recv_wqe.
ResponderBase::Verdict ResponderBase::find_receive_at(std::uint32_t position,
                                                      WqeExtent& extent) const noexcept {
  const WorkQueue& receives = qp_->receives();
  if (position == receives.tail()) [[unlikely]]
    return Nak{static_cast<std::uint8_t>(wire::rnr_nak | qp_->attributes().min_rnr_timer)};
  if (!receives.measure_receive(position, qp_->traits().receive_sges, extent)) [[unlikely]]
    return Nak{wire::nak_operational, ErrorTarget::oldest_receive, hw::Fault::malformed_receive};
  return std::nullopt;
}

// rxe: the end of execute, then do_complete.
ResponderBase::Verdict ResponderBase::retire(const Segment& segment,
                                             std::uint32_t receive_end) noexcept {
  const wire::OpcodeInfo& info = segment.info;
  if (info.invalidates && qp_->memory().invalidate(segment.immediate) != hw::Fault::none)
      [[unlikely]]
    return Nak{wire::nak_access, ErrorTarget::oldest_receive, hw::Fault::remote_key};

  const Psn psn = expected_;
  const std::uint32_t total = segment.offset + segment.length;
  ++expected_;
  received_ = info.last ? 0 : total;
  under_way_ = info.last ? wire::Kind::unknown : info.kind;
  if (!info.last) return std::nullopt;
  ++msn_;
  qp_->count(info.kind == wire::Kind::send ? Counter::rx_send_requests
                                           : Counter::rx_write_requests);
  if (!info.takes_receive()) return std::nullopt;
  qp_->defer_receive(receive_end, {.kind = raw(cqe_type_of(info)) | segment.mark,
                                   .value = total,
                                   .sequence = psn.value(),
                                   .immediate = segment.immediate});
  reply();  // asked for or not, since the CQE waits for it
  return std::nullopt;
}

ResponderBase::Request ResponderBase::request_in(const wire::Packet& packet) const noexcept {
  if (packet.info.kind == wire::Kind::atomic) {
    const auto header = packet.extension<wire::AtomicEth>();
    return {packet.psn,
            packet.psn + 1,
            {swap64(header.address), swap32(header.rkey), hw::extension::kAtomicBytes},
            Memory::Update{swap64(header.swap_or_add), packet.info.compares
                                                           ? std::optional(swap64(header.compare))
                                                           : std::nullopt}};
  }
  const hw::Sge source = packet.remote_memory();
  return {packet.psn, packet.psn + qp_->attributes().packets_for(source.length), source, {}};
}

// rxe: check_op_valid and rxe_resp_check_length.
bool ResponderBase::is_allowed(const Request& request) const noexcept {
  const Attributes& attributes = qp_->attributes();
  if (request.update) {
    return qp_->traits().has(hw::extension::kAtomics) &&
           (attributes.access & IBV_ACCESS_REMOTE_ATOMIC) != 0 &&
           request.source.address % hw::extension::kAtomicBytes == 0;
  }
  return (attributes.access & IBV_ACCESS_REMOTE_READ) != 0 &&
         request.source.length <= wire::kMaxMessageBytes &&
         attributes.packets_for(request.source.length) <= Psn::kHalfSpace - 1;
}

// rxe: check_rkey, then rxe_prepare_res or atomic_reply.
ResponderBase::Verdict ResponderBase::execute(const Request& request) noexcept {
  Answer answer{request.source, request.psn, request.end, msn_ + 1, false, false};
  const AccessError error = request.update ? qp_->memory().update(request.source, *request.update,
                                                                  answer.atomic_result.emplace())
                                           : qp_->memory().check(request.source, hw::remote_read);
  if (error != AccessError::none)
    return Nak{wire::nak_access, ErrorTarget::nobody, remote_fault(error)};
  if (answer.atomic_result) {
    atomic_results_.save(request.psn, *answer.atomic_result);
  } else {
    qp_->count(Counter::rx_read_requests);
  }
  answers_.push_back(answer);
  ++msn_;
  expected_ = request.end;
  qp_->scheduler().schedule(*qp_);
  return std::nullopt;
}

bool ResponderBase::may_repeat(const Request& request) const noexcept {
  return is_allowed(request) && request.end - request.psn <= expected_ - request.psn &&
         qp_->memory().check(request.source, hw::remote_read) == AccessError::none;
}

// The network can hand up a READ long after its memory is gone, so a bad repeat is no error.
// rxe: duplicate_request.
bool ResponderBase::answer_again(const Request& request) noexcept {
  Answer answer{request.source, request.psn, request.end, msn_, false, true};
  if (request.update) answer.atomic_result = atomic_results_.find(request.psn);
  if (request.update ? !answer.atomic_result : !may_repeat(request))
    return qp_->drop(Drop::stale_read);

  std::uint32_t index = 0;
  while (index < answers_.size() && answers_[index].end < answer.end) ++index;
  if (index < answers_.size() && answers_[index].end == answer.end) {
    if (answer.psn < answers_[index].psn) answers_[index] = answer;
  } else if (answers_.full()) {
    return qp_->drop(Drop::stale_read);
  } else {
    answers_.insert(index, answer);
  }
  qp_->scheduler().schedule(*qp_);
  return true;
}

// rxe: read_reply and send_atomic_ack.
ResponderBase::Step ResponderBase::send_answer(wire::Service service,
                                               std::int64_t& share) noexcept {
  const Attributes& attributes = qp_->attributes();
  Scheduler& scheduler = qp_->scheduler();
  for (Answer& answer = answers_.front(); answer.psn != answer.end; ++answer.psn) {
    if (share <= 0 && scheduler.others_are_ready()) return Step::no_room;
    if (pacer_.is_limited() && !pacer_.allows(scheduler.shared().clock.now())) [[unlikely]] {
      scheduler.watch(*qp_);
      return Step::waiting;
    }
    const std::uint32_t length =
        answer.atomic_result ? 0 : std::min(answer.rest.length, attributes.mtu);
    const wire::Opcode opcode = opcode_of(answer, service);
    std::optional<TxPacket> tx =
        qp_->start_packet({.opcode = wire::in_service(service, opcode), .psn = answer.psn}, length);
    if (!tx) [[unlikely]]
      return Step::no_room;
    if (opcode != wire::read_response_middle)
      store(tx->extensions, wire::aeth(wire::ack, answer.msn));
    if (answer.atomic_result)
      store(tx->extensions + sizeof(wire::Aeth), swap64(*answer.atomic_result));

    // The memory may have been deregistered since the request was checked.
    if (const AccessError error = tx->fill(qp_->memory(), answer.rest, hw::remote_read, 0);
        error != AccessError::none) {
      if (answer.repeated) break;
      expected_ = answer.psn;
      answers_.clear();
      refuse({wire::nak_access, ErrorTarget::nobody, remote_fault(error)});
      return Step::done;
    }
    qp_->send(*tx);
    qp_->acknowledged_before(answer.psn);
    if (pacer_.is_limited()) [[unlikely]]
      pacer_.note_sent(length);
    share -= length;
    answer.started = true;
    answer.rest.address += length;
    answer.rest.length -= length;
  }
  answers_.pop_front();
  if (answers_.empty()) pacer_.note_idle();
  return Step::done;
}

bool ResponderBase::tick(Time now) noexcept {
  if (answers_.empty()) return false;
  if (!pacer_.allows(now)) return true;
  qp_->scheduler().schedule(*qp_);
  return false;
}

}  // namespace manaq::softnic
