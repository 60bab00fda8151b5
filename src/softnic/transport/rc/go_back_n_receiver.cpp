// A go-back-N responder retires each packet as it arrives. Linux's counterpart is rxe_resp.c.
#include <algorithm>
#include <utility>

#include "softnic/transport/queue_pair.hpp"
#include "softnic/transport/rc/go_back_n.hpp"

namespace manaq::softnic {

// rxe: check_psn.
ResponderBase::Admission GoBackN::Receiver::admit(const wire::Packet& packet) noexcept {
  if (packet.is_marked() && packet.info.has_data()) [[unlikely]]
    send_congestion_notice();
  if (packet.psn == expected_) [[likely]] {
    // A NAK that has not left yet is out of date, but what came before it still wants its ACK.
    if (std::exchange(awaiting_retry_, false)) [[unlikely]]
      nak_.reset();
    return Admission::accepted;
  }
  if (packet.psn < expected_) return Admission::duplicate;
  qp_->count(Counter::responder_out_of_sequence);
  if (!std::exchange(awaiting_retry_, true)) {
    nak_ = Nak{wire::nak_sequence};
    reply();
  }
  return Admission::out_of_sequence;
}

ResponderBase::Verdict GoBackN::Receiver::find_receive(const Segment& /*segment*/,
                                                       WqeExtent& extent) const noexcept {
  return find_receive_at(qp_->next_receive(), extent);
}

ResponderBase::Verdict GoBackN::Receiver::on_placed(const wire::Packet& packet,
                                                    const Segment& segment,
                                                    std::uint32_t receive_end) noexcept {
  if (packet.wants_ack) reply();
  return retire(segment, receive_end);
}

// A repeat may be one that the peer no longer waits for, so it neither counts nor keeps its slot.
// rxe: check_resource, which refuses only if the limit is 0.
bool GoBackN::Receiver::has_room_for(const Request& /*request*/) noexcept {
  std::uint32_t unanswered = 0;
  std::optional<std::uint32_t> a_repeat;
  for (std::uint32_t i = 0; i < answers_.size(); ++i) {
    if (!answers_[i].repeated) ++unanswered;
    if (answers_[i].repeated && !a_repeat) a_repeat = i;
  }
  if (unanswered >= qp_->attributes().max_dest_rd_atomic) return false;
  if (answers_.full()) answers_.erase(a_repeat.value_or(0));
  return true;
}

// rxe: check_op_seq, then execute.
ResponderBase::Verdict GoBackN::Receiver::on_request(const wire::Packet& packet,
                                                     const Request& request) noexcept {
  if (!continues_message(packet.info)) return invalid(packet.info);
  reply_is_due_ = false;  // its responses, or its NAK, acknowledge all that came before
  return execute(request);
}

// rxe sends none.
void GoBackN::Receiver::send_congestion_notice() noexcept {
  // A sender acts on one a round trip, which is seldom shorter than this under congestion.
  constexpr Time kBetweenNotices = std::chrono::microseconds(10);
  const Time now = qp_->scheduler().shared().clock.now();
  if (now < next_notice_at_) return;
  qp_->find_route();
  const std::optional<TxPacket> tx = qp_->start_packet(
      {.opcode = wire::congestion_notice, .qp_number = wire::kBecn, .psn = {}}, 0);
  if (!tx) return;
  std::fill_n(tx->extensions, wire::kCongestionNoticeBytes, std::byte{0});
  qp_->send(*tx);
  next_notice_at_ = now + kBetweenNotices;
}

void GoBackN::Receiver::describe(
    hw::extension::QueryQpProgress::Response& progress) const noexcept {
  progress.expected_psn = expected_.value();
  progress.has_gap = awaiting_retry_ && progress.starved == 0;
}

}  // namespace manaq::softnic
