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
  probe_.call_off();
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
  qp_->count(Counter::requester_implicit_naks);
  go_back(std::max(window_ / 2, kLeastWindowAfterNak));
}

void Requester::on_congestion() noexcept {
  congestion_.cut(sent_end_, qp_->engine().tally());
  window_ = std::min(window_, congestion_.packets());
}

void Requester::on_sequence_nak() noexcept {
  if (rnr_delay_) return;  // Linux's rxe follows an RNR NAK with one
  qp_->count(Counter::requester_sequence_naks);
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

// Linux's rxe answers with the PSN of the last SEND or WRITE that it has carried out, even on an
// earlier connection, and that could pass for news. No ACK completes a READ.
bool Requester::may_probe() noexcept {
  return latest_ack_ || (!reads_.empty() && reads_.front().first <= unacked_);
}

void Requester::send_probe() noexcept {
  const Attributes& attributes = qp_->attributes();
  Egress& egress = qp_->engine().egress();
  if (egress.room(attributes.path.is_local()) == 0) return;
  const std::optional<Draft> draft = egress.draft(attributes.path,
                                                  {.opcode = wire::write_only,
                                                   .qp_number = attributes.peer,
                                                   .psn = unacked_ - 1,
                                                   .wants_ack = true},
                                                  0);
  if (!draft) return;
  store(draft->extensions, wire::Reth{});
  egress.send(attributes.path, *draft);
  probe_.note_sent();
  asked_again_ = false;
}

bool Requester::on_old_response(const Packet& packet) noexcept {
  const bool repeats_ack = packet.shape.kind == wire::Kind::acknowledge &&
                           packet.syndrome() <= wire::ack && packet.psn + 1 == unacked_;
  if (!repeats_ack) return qp_->drop(Drop::stale_response);
  const TailProbe::Verdict verdict = probe_.judge_repeated_ack();
  if (verdict == TailProbe::Verdict::unasked) return qp_->drop(Drop::stale_response);
  if (verdict == TailProbe::Verdict::loss) {
    qp_->count(Counter::requester_timeouts);
    go_back(std::max(window_ / 2, kLeastWindowAfterNak));
  }
  return true;
}

bool Requester::tick(Time now) noexcept {
  if (unacked_ == sent_end_) return false;
  if (!waiting_since_) {
    waiting_since_ = now;
    probe_.restart();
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
  if (waited < qp_->attributes().ack_timeout()) {
    if (probe_.is_due(waited) && may_probe()) send_probe();
    return true;
  }
  if (!use_retry()) return false;
  qp_->count(Counter::requester_timeouts);
  go_back(1);
  return true;
}

}  // namespace manaq::softnic
