// How an out-of-order requester finds what is lost, and what it does about silence and congestion.
#include <algorithm>

#include "softnic/roce/queue_pair.hpp"
#include "softnic/roce/unordered_requester.hpp"

namespace manaq::softnic {
namespace {

// A noisy link loses a packet here and there, and slowing down would not help. A queue that
// overflows loses at least this many of a window, and one in so many.
constexpr std::uint32_t kLeastLossesOfCongestion = 4;
constexpr std::uint32_t kPacketsPerLossOfCongestion = 16;

constexpr Time kWaitForLastResponses = std::chrono::milliseconds(100);

}  // namespace

void UnorderedRequester::on_congestion() noexcept { congestion_.cut(next_, qp_.engine().tally()); }

void UnorderedRequester::find_losses(Time now) noexcept {
  for (Psn psn = flying_.next(undone_, next_); psn != next_; psn = flying_.next(psn + 1, next_)) {
    Slot& slot = slot_of(psn);
    if (!slot.overtaken_at && static_cast<std::int32_t>(delivered_ - slot.order) > 0)
      slot.overtaken_at = now;
    if (slot.overtaken_at && now - *slot.overtaken_at > round_trip_.reordering()) note_loss(psn);
    // Every later one was sent later.
    if (!slot.overtaken_at && slot.resent == Resent::never) return;
  }
}

void UnorderedRequester::note_loss(Psn psn) noexcept {
  flying_.remove(psn);
  lost_.add(psn);
  qp_.engine().schedule(qp_);
  if (peer_lacks_receive_) return;  // it was turned away
  round_trip_.note_loss();
  const std::uint32_t packets = congestion_.packets();
  if (sendings_ - counting_losses_since_ > packets) {
    counting_losses_since_ = sendings_;
    recent_losses_ = 0;
  }
  if (++recent_losses_ >= std::max(kLeastLossesOfCongestion, packets / kPacketsPerLossOfCongestion))
    on_congestion();
}

void UnorderedRequester::wait_for_receive(unsigned timer_code, Time now) noexcept {
  if (rnr_until_) return;
  qp_.count(Counter::requester_rnr_naks);
  const std::uint8_t allowed = qp_.attributes().rnr_retry;
  if (allowed != kEndlessRnrRetries && rnr_retries_used_++ == allowed) {
    qp_.count(Counter::rnr_retries_exceeded);
    failure_ = {passed_, hw::Fault::rnr_retries_exceeded, now};
    return;
  }
  retries_used_ = 0;  // the peer is there
  peer_lacks_receive_ = true;
  rnr_until_ = now + wire::rnr_delay(timer_code);
  for (Psn psn = flying_.next(passed_, next_); psn != next_; psn = flying_.next(psn + 1, next_))
    note_loss(psn);
}

// The last packet is the one that nothing can overtake, and it asks for the SACK of those before
// it.
Psn UnorderedRequester::best_probe() noexcept {
  Psn last = undone_;
  for (Psn psn = flying_.next(undone_, next_); psn != next_; psn = flying_.next(psn + 1, next_)) {
    if (slot_of(psn).awaits_response) return undone_;
    last = psn;
  }
  return last;
}

// Its answer shows what else is missing.
void UnorderedRequester::probe(Psn psn, Time now) noexcept {
  probe_ = psn;
  heard_at_ = now;
  qp_.engine().schedule(qp_);
}

bool UnorderedRequester::tick(Time now) noexcept {
  if (undone_ == next_) return false;
  // A peer that has failed repeats no response, whatever the ACK timeout.
  if (failure_ && now - std::max(progress_at_, failure_->since) > kWaitForLastResponses) {
    qp_.count(Counter::retries_exceeded);
    qp_.fail(Blame::oldest_send, hw::Fault::retries_exceeded);
    return false;
  }
  find_losses(now);
  if (rnr_until_) {
    if (now < *rnr_until_) return true;
    rnr_until_.reset();
    progress_at_ = now;
    probe(passed_, now);
    return true;
  }

  const Attributes& attributes = qp_.attributes();
  if (attributes.timeout != 0 && now - progress_at_ >= attributes.ack_timeout()) {
    if (retries_used_++ == attributes.retry_cnt) {
      qp_.count(Counter::retries_exceeded);
      qp_.fail(Blame::oldest_send, hw::Fault::retries_exceeded);
      return false;
    }
    progress_at_ = now;
    on_congestion();
    probe(undone_, now);
  } else if (now - heard_at_ > round_trip_.patience()) {
    round_trip_.note_silence();
    probe(best_probe(), now);
  }
  return true;
}

}  // namespace manaq::softnic
