// What an out-of-order responder does with a packet as it arrives.
#include "softnic/roce/queue_pair.hpp"
#include "softnic/roce/unordered_responder.hpp"

namespace manaq::softnic {

UnorderedResponder::UnorderedResponder(QueuePair& qp, std::uint32_t window, Psn first)
    : qp_(qp),
      base_(first),
      end_(first),
      next_receive_(first),
      slots_(window),
      receive_ends_(window),
      atomic_results_(qp.annex()->atomic_results) {}

[[gnu::flatten]] bool UnorderedResponder::receive(const Packet& packet) noexcept {
  if (refusal_ && refusal_->fault != hw::Fault::none) return qp_.drop(Drop::qp_state);
  const bool has_data = packet.shape.unordered_kind <= wire::Kind::write;
  const bool resent =
      has_data && (swap32(packet.extension<wire::Oeth>().word) & wire::kResent) != 0;
  latest_ = (latest_ & wire::kSawCongestion) | (packet.is_marked() ? wire::kSawCongestion : 0) |
            (resent ? wire::kWasResent : 0) | packet.psn.value();
  const bool extends_a_run = packet.psn == end_ && arrived_.size() == end_ - base_;
  if (packet.wants_ack || !extends_a_run) {
    sack_is_due_ = true;
    qp_.engine().schedule(qp_);
  }

  const std::uint32_t ahead = packet.psn - base_;
  if (packet.psn < base_ || (ahead < window() && arrived_.has(packet.psn))) {
    on_duplicate(packet);
    return true;
  }
  if (ahead >= window()) return qp_.drop(Drop::too_early);
  if (packet.psn > end_) qp_.count(Counter::responder_out_of_sequence);
  if (ahead == 0) refusal_.reset();
  if (const Verdict verdict = has_data ? place(packet) : park(packet)) [[unlikely]] {
    if (ahead != 0) return qp_.drop(Drop::too_early);
    refuse(*verdict);
    return true;
  }
  retire();
  return true;
}

// It is never placed: its memory may have been given to other data since.
[[gnu::noinline]] void UnorderedResponder::on_duplicate(const Packet& packet) noexcept {
  qp_.count(Counter::responder_duplicates);
  qp_.count(Counter::duplicate_requests);
  latest_ |= wire::kWasDuplicate;
  if (packet.shape.unordered_kind <= wire::Kind::write || packet.psn >= base_) return;

  const Fetch fetch = fetch_of(packet);
  Answer answer{fetch.psn, fetch.end, fetch.source, std::nullopt, true};
  bool can_answer = false;
  if (packet.shape.unordered_kind == wire::Kind::atomic) {
    answer.atomic_result = atomic_results_.find(packet.psn);
    can_answer = answer.atomic_result.has_value();
  } else {
    can_answer = (qp_.attributes().access & IBV_ACCESS_REMOTE_READ) != 0 &&
                 qp_.attributes().packets_for(fetch.source.length) <=
                     std::min(base_ - packet.psn, window()) &&
                 qp_.memory().check(fetch.source, hw::remote_read) == Denial::none;
  }
  // The next new request must find room.
  if (!can_answer || answers_.size() >= 2 * kMaxReadsInFlight - 1)
    return qp_.engine().tally().add(Drop::stale_read);
  answers_.push_back(answer);
}

UnorderedResponder::Refusal UnorderedResponder::invalid(const wire::Shape& shape) const noexcept {
  const bool on_receive =
      under_way_ == wire::Kind::send || (shape.unordered_kind == wire::Kind::send && shape.first);
  return {wire::nak_invalid_request, on_receive ? Blame::oldest_receive : Blame::nobody,
          hw::Fault::invalid_request};
}

bool UnorderedResponder::continues_message(const Slot& slot) const noexcept {
  return under_way_ == (slot.shape.first ? wire::Kind::unknown : slot.shape.unordered_kind) &&
         slot.offset == received_ && slot.receive == next_receive_;
}

inline UnorderedResponder::Verdict UnorderedResponder::place(const Packet& packet) noexcept {
  const wire::Shape& shape = packet.shape;
  const auto oeth = packet.extension<wire::Oeth>();
  const Slot slot{shape, Psn(swap32(oeth.word)), swap32(oeth.offset), packet.length(),
                  shape.immediate || shape.invalidates ? packet.immediate() : 0};
  const std::uint32_t mtu = qp_.attributes().mtu;
  const bool fits =
      shape.last ? slot.length <= mtu && (shape.first || slot.length != 0) : slot.length == mtu;
  // Each message before it takes at least one PSN.
  if (!fits || shape.first != (slot.offset == 0) || (slot.offset & (mtu - 1)) != 0 ||
      slot.offset > wire::kMaxMessageBytes - slot.length ||
      slot.receive - next_receive_ > packet.psn - base_ ||
      (packet.psn == base_ && !continues_message(slot))) [[unlikely]] {
    return invalid(shape);
  }
  const Verdict verdict = shape.unordered_kind == wire::Kind::send ? place_send(packet, slot)
                                                                   : place_write(packet, slot);
  if (verdict) return verdict;
  slots_[index_of(packet.psn)] = slot;
  arrived_.add(packet.psn);
  end_ = std::max(end_, packet.psn + 1);
  return std::nullopt;
}

// Receive WQEs differ in size, so each is measured once to find the next.
inline UnorderedResponder::Verdict UnorderedResponder::find_receive(Psn number,
                                                                    WqeExtent& extent) noexcept {
  const WorkQueue& receives = qp_.receives();
  const std::uint32_t wanted = number - next_receive_;
  for (std::uint32_t i = std::min(wanted, measured_receives_); i <= wanted; ++i) {
    const std::uint32_t start =
        i == 0 ? receives.head() : receive_ends_[index_of(next_receive_ + i - 1)];
    if (start == receives.tail()) {
      return Refusal{static_cast<std::uint8_t>(wire::rnr_nak | qp_.attributes().min_rnr_timer),
                     Blame::nobody, hw::Fault::none};
    }
    if (!receives.measure_receive(start, qp_.traits().receive_sges, extent))
      return Refusal{wire::nak_operational, Blame::oldest_receive, hw::Fault::malformed_receive};
    if (i == measured_receives_)
      receive_ends_[index_of(next_receive_ + measured_receives_++)] = extent.end;
  }
  return std::nullopt;
}

inline UnorderedResponder::Verdict UnorderedResponder::place_send(const Packet& packet,
                                                                  const Slot& slot) noexcept {
  WqeExtent extent;
  if (const Verdict verdict = find_receive(slot.receive, extent)) return verdict;
  if (slot.offset + slot.length > extent.list.length())
    return Refusal{wire::nak_invalid_request, Blame::oldest_receive,
                   hw::Fault::message_exceeds_receive};
  const Denial denial =
      qp_.memory().copy(extent.list, hw::local_write, slot.offset, packet.payload);
  if (denial == Denial::none) return std::nullopt;
  return Refusal{wire::nak_operational, Blame::oldest_receive, receive_fault(denial)};
}

inline UnorderedResponder::Verdict UnorderedResponder::place_write(const Packet& packet,
                                                                   const Slot& slot) noexcept {
  const hw::Sge target = packet.remote_memory(sizeof(wire::Oeth));
  const std::uint32_t end = slot.offset + slot.length;
  if ((qp_.attributes().access & IBV_ACCESS_REMOTE_WRITE) == 0 ||
      target.length > wire::kMaxMessageBytes ||
      (slot.shape.last ? end != target.length : end >= target.length)) {
    return invalid(slot.shape);
  }
  if (WqeExtent unused; slot.shape.immediate) {
    if (const Verdict verdict = find_receive(slot.receive, unused)) return verdict;
  }
  const Denial denial = qp_.memory().copy(target, hw::remote_write, slot.offset, packet.payload);
  if (denial == Denial::none) return std::nullopt;
  if (slot.shape.immediate)
    return Refusal{wire::nak_access, Blame::oldest_receive, hw::Fault::receive_rights};
  return Refusal{wire::nak_access, Blame::nobody, remote_fault(denial)};
}

UnorderedResponder::Fetch UnorderedResponder::fetch_of(const Packet& packet) const noexcept {
  if (packet.shape.unordered_kind == wire::Kind::atomic) {
    const AtomicRequest request = AtomicRequest::of(packet);
    return {packet.psn, packet.psn + 1, request.word, request.update};
  }
  const hw::Sge source = packet.remote_memory();
  return {packet.psn, packet.psn + qp_.attributes().packets_for(source.length), source, {}};
}

[[gnu::noinline]] UnorderedResponder::Verdict UnorderedResponder::park(
    const Packet& packet) noexcept {
  const Attributes& attributes = qp_.attributes();
  const Fetch fetch = fetch_of(packet);
  const bool allowed = packet.shape.unordered_kind == wire::Kind::atomic
                           ? qp_.allows_atomics() && AtomicRequest::of(packet).is_aligned()
                           : (attributes.access & IBV_ACCESS_REMOTE_READ) != 0;
  if (!allowed || packet.length() != 0 || parked_.size() >= attributes.max_dest_rd_atomic ||
      attributes.packets_for(fetch.source.length) > window() - (packet.psn - base_) ||
      arrived_.next(fetch.psn, fetch.end) != fetch.end) {
    return invalid(packet.shape);
  }
  std::uint32_t index = parked_.size();
  while (index != 0 && parked_[index - 1].psn > fetch.psn) --index;
  parked_.insert(index, fetch);
  slots_[index_of(packet.psn)].shape = packet.shape;
  for (Psn psn = fetch.psn; psn != fetch.end; ++psn) arrived_.add(psn);
  end_ = std::max(end_, fetch.end);
  return std::nullopt;
}

}  // namespace manaq::softnic
