// Linux's counterpart is rxe_resp.c.
#include "softnic/transport/rc/responder.hpp"

#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {
namespace {

// What one queue pair answers before it lets others that wait have their turn. Their requesters'
// timers are running, so a round of all must stay short.
constexpr std::int64_t kResponderShareBytes = 16 << 10;

}  // namespace

// rxe: rxe_receiver.
template <class Receiver>
[[gnu::flatten]] bool Responder<Receiver>::receive(const wire::Packet& packet) noexcept {
  if (Receiver::has_failed()) [[unlikely]]
    return qp_->drop(Drop::qp_state);
  if (const Admission admission = Receiver::admit(packet); admission != Admission::accepted)
      [[unlikely]] {
    if (admission == Admission::duplicate) return on_duplicate(packet);
    return admission == Admission::out_of_sequence || qp_->drop(Drop::too_early);
  }
  if (const Verdict verdict = packet.info.has_data() ? place(packet) : take_request(packet))
      [[unlikely]] {
    // An early packet is judged when it comes again in its turn, so errors come in order.
    if (packet.psn != expected_) return qp_->drop(Drop::too_early);
    Receiver::refuse(*verdict);
    Receiver::on_refused();
    return true;
  }
  Receiver::retire_waiting();
  return true;
}

// rxe: check_op_seq and rxe_resp_check_length.
template <class Receiver>
auto Responder<Receiver>::place(const wire::Packet& packet) noexcept -> Verdict {
  const wire::OpcodeInfo& info = packet.info;
  const std::uint32_t mtu = qp_->attributes().mtu;
  Segment segment{.info = info,
                  .offset = 0,
                  .length = packet.length(),
                  .immediate = info.immediate || info.invalidates ? packet.immediate() : 0,
                  .receive = {},
                  .mark = qp_->mark_of(packet)};
  const bool fits = info.last ? segment.length <= mtu && (info.first || segment.length != 0)
                              : segment.length == mtu;
  if (!fits || !Receiver::locate(packet, segment)) [[unlikely]]
    return Receiver::invalid(info);

  WqeExtent receive;
  if (const Verdict verdict = info.kind == wire::Kind::send ? place_send(packet, segment, receive)
                                                            : place_write(packet, segment, receive))
      [[unlikely]]
    return verdict;
  return Receiver::on_placed(packet, segment, receive.end);
}

// rxe: send_data_in.
template <class Receiver>
auto Responder<Receiver>::place_send(const wire::Packet& packet, const Segment& segment,
                                     WqeExtent& receive) noexcept -> Verdict {
  if (const Verdict verdict = Receiver::find_receive(segment, receive)) [[unlikely]]
    return verdict;
  const std::uint32_t total = segment.offset + segment.length;
  if (total > receive.list.length() || total > wire::kMaxMessageBytes) [[unlikely]]
    return Nak{wire::nak_invalid_request, ErrorTarget::oldest_receive,
               hw::Fault::message_exceeds_receive};
  const AccessError error =
      qp_->memory().copy(receive.list, hw::local_write, segment.offset, packet.payload);
  if (error != AccessError::none) [[unlikely]]
    return Nak{wire::nak_operational, ErrorTarget::oldest_receive, receive_fault(error)};
  return std::nullopt;
}

// rxe: check_op_valid, check_rkey and write_data_in.
template <class Receiver>
auto Responder<Receiver>::place_write(const wire::Packet& packet, const Segment& segment,
                                      WqeExtent& receive) noexcept -> Verdict {
  const wire::OpcodeInfo& info = segment.info;
  const hw::Sge target = Receiver::target_of(packet);
  const std::uint32_t total = segment.offset + segment.length;
  // A keep-alive changes nothing, so it needs no right. rxe wants one.
  const bool has_effect = target.length != 0 || info.immediate;
  if (((qp_->attributes().access & IBV_ACCESS_REMOTE_WRITE) == 0 && has_effect) ||
      target.length > wire::kMaxMessageBytes ||
      (info.last ? total != target.length : total >= target.length)) [[unlikely]] {
    return Receiver::invalid(info);
  }
  if (info.immediate) {
    if (const Verdict verdict = Receiver::find_receive(segment, receive)) return verdict;
  }
  const AccessError error =
      qp_->memory().copy(target, hw::remote_write, segment.offset, packet.payload);
  if (error == AccessError::none) [[likely]]
    return std::nullopt;
  return info.immediate
             ? Nak{wire::nak_access, ErrorTarget::oldest_receive, hw::Fault::receive_rights}
             : Nak{wire::nak_access, ErrorTarget::nobody, remote_fault(error)};
}

template <class Receiver>
auto Responder<Receiver>::take_request(const wire::Packet& packet) noexcept -> Verdict {
  const auto request = Receiver::request_in(packet);
  if (packet.length() != 0 || !Receiver::is_allowed(request) || !Receiver::has_room_for(request))
    return Receiver::invalid(packet.info);
  return Receiver::on_request(packet, request);
}

// It is never placed: its memory may have been given to other data since. rxe: duplicate_request.
template <class Receiver>
bool Responder<Receiver>::on_duplicate(const wire::Packet& packet) noexcept {
  qp_->count(Counter::responder_duplicates);
  qp_->count(Counter::duplicate_requests);
  if (!packet.info.has_data() && packet.psn < expected_)
    return Receiver::answer_again(Receiver::request_in(packet));
  Receiver::reply();
  return true;
}

// rxe: send_ack.
template <class Receiver>
bool Responder<Receiver>::send_reply() noexcept {
  const std::optional<TxPacket> tx =
      qp_->start_packet({.opcode = wire::in_service(Receiver::kService, wire::acknowledge),
                         .psn = nak_ ? expected_ : expected_ - 1},
                        Receiver::reply_bytes());
  if (!tx) [[unlikely]]
    return false;
  store(tx->extensions,
        wire::aeth(nak_ ? nak_->syndrome : std::uint8_t{wire::ack}, Receiver::msn_));
  Receiver::finish_reply(*tx);
  qp_->send(*tx);
  qp_->acknowledged_before(expected_);
  reply_is_due_ = false;
  return true;
}

// The reply goes last, so that it shows the requester which responses it should have by then.
template <class Receiver>
[[gnu::flatten]] bool Responder<Receiver>::transmit() noexcept {
  for (std::int64_t share = kResponderShareBytes; !answers_.empty();) {
    if (const Step step = Receiver::send_answer(Receiver::kService, share); step != Step::done)
      return step == Step::waiting;
    Receiver::retire_waiting();
  }
  if (!reply_is_due_) return true;
  if (!send_reply()) [[unlikely]]
    return false;
  if (Receiver::has_failed()) [[unlikely]] {
    qp_->fail(nak_->target, nak_->fault);
  } else {
    nak_.reset();
  }
  return true;
}

template <class Receiver>
bool Responder<Receiver>::send_last_reply() noexcept {
  return !reply_is_due_ || !answers_.empty() || send_reply();
}

template class Responder<GoBackN::Receiver>;
template class Responder<SelectiveRepeat::Receiver>;

}  // namespace manaq::softnic
