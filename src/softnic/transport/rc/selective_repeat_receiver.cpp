// Which packets an out-of-order responder takes, and how they wait for their turn.
#include <algorithm>

#include "softnic/transport/queue_pair.hpp"
#include "softnic/transport/rc/selective_repeat.hpp"

namespace manaq::softnic {

ResponderBase::Admission SelectiveRepeat::Receiver::admit(const wire::Packet& packet) noexcept {
  const bool resent =
      packet.info.has_data() && (swap32(packet.extension<wire::Oeth>().word) & wire::kResent) != 0;
  latest_ = (latest_ & wire::kSawCongestion) | (packet.is_marked() ? wire::kSawCongestion : 0) |
            (resent ? wire::kWasResent : 0) | packet.psn.value();
  const bool extends_a_run = packet.psn == end_ && arrived_.size() == end_ - expected_;
  if (packet.wants_ack || !extends_a_run) reply();

  const std::uint32_t ahead = packet.psn - expected_;
  if (packet.psn < expected_ || (ahead < window() && arrived_.has(packet.psn))) {
    latest_ |= wire::kWasDuplicate;
    return Admission::duplicate;
  }
  if (ahead >= window()) return Admission::too_early;
  if (packet.psn > end_) qp_->count(Counter::responder_out_of_sequence);
  if (ahead == 0) nak_.reset();
  return Admission::accepted;
}

bool SelectiveRepeat::Receiver::locate(const wire::Packet& packet,
                                       Segment& segment) const noexcept {
  const auto oeth = packet.extension<wire::Oeth>();
  segment.offset = swap32(oeth.offset);
  segment.receive = Psn(swap32(oeth.word));
  return segment.info.first == (segment.offset == 0) &&
         (segment.offset & (qp_->attributes().mtu - 1)) == 0 &&
         segment.offset <= wire::kMaxMessageBytes - segment.length &&
         // Each message before it takes at least one PSN.
         segment.receive - next_receive_ <= packet.psn - expected_ &&
         (packet.psn != expected_ || is_next(segment));
}

// Receive WQEs differ in size, so each is measured once to find the next.
ResponderBase::Verdict SelectiveRepeat::Receiver::find_receive(const Segment& segment,
                                                               WqeExtent& extent) noexcept {
  const std::uint32_t wanted = segment.receive - next_receive_;
  for (std::uint32_t i = std::min(wanted, measured_receives_); i <= wanted; ++i) {
    const std::uint32_t start =
        i == 0 ? qp_->receives().head() : receive_ends_[index_of(next_receive_ + i - 1)];
    if (const Verdict verdict = find_receive_at(start, extent)) return verdict;
    if (i == measured_receives_)
      receive_ends_[index_of(next_receive_ + measured_receives_++)] = extent.end;
  }
  return std::nullopt;
}

ResponderBase::Verdict SelectiveRepeat::Receiver::on_placed(
    const wire::Packet& packet, const Segment& segment, std::uint32_t /*receive_end*/) noexcept {
  end_ = std::max(end_, packet.psn + 1);
  if (packet.psn == expected_ && answers_.empty()) [[likely]]
    return retire_segment(segment);
  segments_[index_of(packet.psn)] = segment;
  arrived_.add(packet.psn);
  return std::nullopt;
}

bool SelectiveRepeat::Receiver::has_room_for(const Request& request) const noexcept {
  return parked_.size() < qp_->attributes().max_dest_rd_atomic &&
         request.end - request.psn <= window() - (request.psn - expected_) &&
         arrived_.next(request.psn, request.end) == request.end;
}

ResponderBase::Verdict SelectiveRepeat::Receiver::on_request(const wire::Packet& packet,
                                                             const Request& request) noexcept {
  std::uint32_t index = parked_.size();
  while (index != 0 && parked_[index - 1].psn > request.psn) --index;
  parked_.insert(index, request);
  segments_[index_of(request.psn)].info = packet.info;
  for (Psn psn = request.psn; psn != request.end; ++psn) arrived_.add(psn);
  end_ = std::max(end_, request.end);
  return std::nullopt;
}

// Nothing retires until the READ before it has been read.
void SelectiveRepeat::Receiver::retire_waiting() noexcept {
  while (arrived_.size() != 0 && answers_.empty() && !nak_ && arrived_.has(expected_)) {
    const Psn first = expected_;
    const Segment& segment = segments_[index_of(first)];
    if (const Verdict verdict =
            segment.info.has_data() ? retire_segment(segment) : retire_request(segment.info))
      return refuse(*verdict);
    for (Psn psn = first; psn != expected_; ++psn) arrived_.remove(psn);
  }
}

ResponderBase::Verdict SelectiveRepeat::Receiver::retire_segment(const Segment& segment) noexcept {
  if (!is_next(segment)) return invalid(segment.info);
  const Verdict verdict = retire(segment, receive_ends_[index_of(next_receive_)]);
  if (!verdict && segment.info.last && segment.info.takes_receive()) {
    ++next_receive_;
    --measured_receives_;
  }
  return verdict;
}

ResponderBase::Verdict SelectiveRepeat::Receiver::retire_request(
    const wire::OpcodeInfo& info) noexcept {
  if (!continues_message(info)) return invalid(info);
  const Verdict verdict = execute(parked_.front());
  parked_.pop_front();
  return verdict;
}

void SelectiveRepeat::Receiver::finish_reply(const TxPacket& tx) noexcept {
  store(tx.extensions + sizeof(wire::Aeth), wire::Seth{swap32(latest_)});
  // A SACK that no new packet has caused says nothing of the round trip.
  latest_ = (expected_ - window() - 1).value();
  for (std::uint32_t bit = 0; bit < window(); bit += PsnSet::kWordBits)
    store(&tx.payload[bit / 8], arrived_.word_from(expected_ + bit));
}

void SelectiveRepeat::Receiver::describe(
    hw::extension::QueryQpProgress::Response& progress) const noexcept {
  progress.expected_psn = expected_.value();
  progress.has_gap = arrived_.size() != end_ - expected_ && progress.starved == 0;
}

}  // namespace manaq::softnic
