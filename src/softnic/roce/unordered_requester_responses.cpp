// An out-of-order requester's hearing: SACKs and responses, in any order, and what they complete.
#include <algorithm>
#include <bit>

#include "softnic/roce/send_decoding.hpp"
#include "softnic/roce/unordered_requester.hpp"

namespace manaq::softnic {

[[gnu::flatten]] bool UnorderedRequester::receive(const Packet& packet) noexcept {
  const Time now = qp_.engine().adapter().clock.now();
  const bool is_sack = packet.shape.unordered_kind == wire::Kind::acknowledge;
  if (!(is_sack ? on_sack(packet, now) : on_response(packet, now)))
    return qp_.drop(Drop::stale_response);
  if (qp_.state() != IBV_QPS_RTS) return true;
  heard_at_ = now;
  advance(now);
  if (failure_ && failure_->psn <= undone_) {
    qp_.fail(Blame::oldest_send, failure_->fault);
    return true;
  }
  find_losses(now);
  if (lost_.size() != 0 || cursor_.position != qp_.sends().tail()) qp_.engine().schedule(qp_);
  return true;
}

inline void UnorderedRequester::note_delivery(std::uint32_t order) noexcept {
  if (static_cast<std::int32_t>(order - delivered_) > 0) delivered_ = order;
}

// It need not be sent again. Of one that has been, nothing says which sending has arrived.
inline void UnorderedRequester::land(Psn psn) noexcept {
  flying_.remove(psn);
  lost_.remove(psn);
  if (const Slot& slot = slot_of(psn); slot.resent == Resent::never) note_delivery(slot.order);
}

inline void UnorderedRequester::pass_to(Psn psn, Time now) noexcept {
  if (psn <= passed_) return;
  peer_lacks_receive_ = false;
  rnr_until_.reset();
  rnr_retries_used_ = 0;
  for (; passed_ != psn; ++passed_) {
    Slot& slot = slot_of(passed_);
    if (!slot.awaits_response) {
      land(passed_);
    } else if (!lost_.has(passed_)) {
      flying_.add(passed_);  // its response has been sent
      slot.overtaken_at = now;
    }
  }
}

inline bool UnorderedRequester::on_sack(const Packet& packet, Time now) noexcept {
  const std::uint8_t syndrome = packet.syndrome();
  const bool is_ack = syndrome <= wire::ack;
  const Psn base = packet.psn + (is_ack ? 1 : 0);
  if (next_ - base > window() || (!is_ack && base == next_)) return false;
  note_latest(swap32(load<wire::Seth>(packet.extensions + sizeof(wire::Aeth)).word), now);
  pass_to(base, now);
  note_arrivals(base, packet.payload);
  if (!is_ack && base == passed_) note_nak(syndrome, now);
  return true;
}

inline void UnorderedRequester::note_latest(std::uint32_t seth, Time now) noexcept {
  if ((seth & wire::kSawCongestion) != 0) on_congestion();
  const Psn psn(seth);
  if (next_ - psn - 1 >= window()) return;
  Slot& slot = slot_of(psn);
  const bool duplicate = (seth & wire::kWasDuplicate) != 0;
  if (duplicate && slot.resent == Resent::as_lost && !slot.awaits_response) {
    round_trip_.note_mistake();
    recent_losses_ = 0;
  }
  if (slot.awaits_response || psn < undone_) return;
  if ((seth & wire::kWasResent) != 0) {
    note_delivery(slot.order);
  } else if (!duplicate) {
    round_trip_.measured(now - slot.first_sent_at);
  }
}

inline void UnorderedRequester::note_arrivals(Psn base,
                                              std::span<const std::byte> bitmap) noexcept {
  const std::size_t bits =
      std::min<std::size_t>(next_ - base, bitmap.size() / 8 * PsnSet::kWordBits);
  for (std::uint32_t bit = 0; bit < bits; bit += PsnSet::kWordBits) {
    const Psn first = base + bit;
    auto news = load<std::uint64_t>(&bitmap[bit / 8]);
    if (news != 0) news &= flying_.word_from(first) | lost_.word_from(first);
    for (; news != 0; news &= news - 1) {
      const Psn psn = first + static_cast<std::uint32_t>(std::countr_zero(news));
      if (psn >= passed_ && psn < next_) land(psn);
    }
  }
}

[[gnu::noinline]] void UnorderedRequester::note_nak(std::uint8_t syndrome, Time now) noexcept {
  if (failure_) return;
  if ((syndrome & ~wire::kSyndromeCode) == wire::rnr_nak)
    return wait_for_receive(syndrome & wire::kSyndromeCode, now);
  failure_ = {passed_, qp_.count_fatal_nak(syndrome), now};
}

inline bool UnorderedRequester::on_response(const Packet& packet, Time now) noexcept {
  if (packet.psn - undone_ >= next_ - undone_) return false;
  Slot& slot = slot_of(packet.psn);
  if (!slot.awaits_response) return false;
  const Fetch& fetch = fetch_of(packet.psn);
  const bool atomic = packet.shape.unordered_kind == wire::Kind::atomic_response;
  const std::uint64_t word = atomic ? packet.atomic_result() : 0;
  const std::span<const std::byte> bytes = atomic ? bytes_of(word) : packet.payload;
  const std::uint32_t mtu = qp_.attributes().mtu;
  const std::uint32_t offset = (packet.psn - slot.message.psn) * mtu;
  if (atomic != fetch.atomic || bytes.size() != std::min(mtu, fetch.message_length - offset))
    return false;

  if (const hw::Fault fault = scatter(qp_, fetch.scatter_position, offset, bytes);
      fault != hw::Fault::none) {
    if (!failure_ || slot.message.psn < failure_->psn) failure_ = {slot.message.psn, fault, now};
    pass_to(packet.psn, now);
    return true;
  }
  if (packet.is_marked()) on_congestion();
  if (slot.resent == Resent::never && packet.psn + 1 == fetch.end)
    round_trip_.measured(now - slot.first_sent_at);
  slot.awaits_response = false;
  land(packet.psn);
  pass_to(packet.psn + 1, now);
  return true;
}

inline void UnorderedRequester::advance(Time now) noexcept {
  const Psn before = undone_;
  while (undone_ != passed_ && !slot_of(undone_).awaits_response) ++undone_;
  if (undone_ == before) return;
  progress_at_ = now;
  retries_used_ = 0;
  if (congestion_.is_reduced()) congestion_.on_progress(undone_, next_, qp_.engine().tally());

  // This must come before the CQE, after which the driver writes over those WQEs.
  oldest_ = undone_ == next_ ? cursor_ : slot_of(undone_).message;
  qp_.sends().release_up_to(oldest_.position);
  while (!fetches_.empty() && fetches_.front().end <= undone_) fetches_.pop_front();
  qp_.reads().release_up_to(fetches_.empty() ? scatter_cursor_ : fetches_.front().scatter_position);
  if (armed_ && undone_ > *armed_) report_progress();
}

void UnorderedRequester::arm(Psn psn) noexcept {
  armed_ = psn;
  if (undone_ > psn) report_progress();
}

void UnorderedRequester::report_progress() noexcept {
  if (std::exchange(reported_, undone_) == undone_) return;
  armed_.reset();
  qp_.report_done_before(undone_);
}

}  // namespace manaq::softnic
