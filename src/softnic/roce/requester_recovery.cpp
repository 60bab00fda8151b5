// The requester's recovery from loss and from a peer that is not ready: it goes back to the oldest
// PSN that is not acknowledged, with a smaller window.
#include <algorithm>

#include "softnic/roce/queue_pair.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kLeastWindowAfterNak = 4;

}  // namespace

void Requester::go_back(std::uint32_t window) noexcept {
  cursor_ = oldest_;
  next_psn_ = unacked_;
  window_ = window;
  qp_->engine().schedule(*qp_);
}

bool Requester::use_retry() noexcept {
  if (retries_used_++ < qp_->attributes().retry_cnt) {
    waiting_since_.reset();
    return true;
  }
  qp_->count(Counter::retries_exceeded);
  qp_->fail(Blame::oldest_send, hw::Fault::retries_exceeded);
  return false;
}

// Every later response shows the same gap, so it is asked for once.
void Requester::on_lost_response() noexcept {
  if (asked_again_ || rnr_delay_) return;
  asked_again_ = true;
  early_retry_.note_loss();
  qp_->count(Counter::requester_implicit_naks);
  go_back(std::max(window_ / 2, kLeastWindowAfterNak));
}

void Requester::on_congestion() noexcept {
  congestion_.cut(sent_end_, qp_->engine().tally());
  window_ = std::min(window_, congestion_.packets());
  early_retry_.note_loss();  // a queue that marks may be dropping too
}

void Requester::on_sequence_nak() noexcept {
  if (rnr_delay_) return;  // Linux's rxe follows an RNR NAK with one
  qp_->count(Counter::requester_sequence_naks);
  early_retry_.note_loss();
  if (use_retry()) go_back(std::max(window_ / 2, kLeastWindowAfterNak));
}

void Requester::on_rnr_nak(unsigned timer_code) noexcept {
  if (rnr_delay_) return;
  qp_->count(Counter::requester_rnr_naks);
  const std::uint8_t allowed = qp_->attributes().rnr_retry;
  if (allowed != kEndlessRnrRetries && rnr_retries_used_++ == allowed) {
    qp_->count(Counter::rnr_retries_exceeded);
    return qp_->fail(Blame::oldest_send, hw::Fault::rnr_retries_exceeded);
  }
  retries_used_ = 0;  // the peer is there
  rnr_delay_ = wire::rnr_delay(timer_code);
  waiting_since_.reset();
  go_back(1);  // now, since an ACK for a copy of the packet can cut the wait short
}

bool Requester::tick(Time now) noexcept {
  if (unacked_ == sent_end_) return false;
  if (!waiting_since_) {
    waiting_since_ = now;
    early_retry_.restart(unacked_);
  }
  const Time waited = now - *waiting_since_;

  if (rnr_delay_) {
    if (waited < *rnr_delay_) return true;
    rnr_delay_.reset();
    waiting_since_.reset();
    qp_->engine().schedule(*qp_);
    return true;
  }

  if (qp_->attributes().timeout == 0) return true;
  if (waited >= qp_->attributes().ack_timeout()) {
    if (!use_retry()) return false;
    early_retry_.note_timeout();
    window_after_probe_ = 0;
  } else if (early_retry_.due(now, waited, sent_end_)) {
    window_after_probe_ = std::max({window_after_probe_, window_ / 2, kLeastWindowAfterNak});
  } else {
    return true;
  }
  qp_->count(Counter::requester_timeouts);
  go_back(1);
  return true;
}

}  // namespace manaq::softnic
