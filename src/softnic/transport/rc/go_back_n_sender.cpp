// What a go-back-N requester makes of responses and of silence. Linux's counterpart is rxe_comp.c.
// rxe has no probe, and its window is fixed.
#include <algorithm>

#include "softnic/transport/queue_pair.hpp"
#include "softnic/transport/rc/go_back_n.hpp"

namespace manaq::softnic {
namespace {

// Below this the window doubles with each round trip, and above it grows by one an ACK.
constexpr std::uint32_t kQuickGrowthUntil = 16;
constexpr std::uint32_t kLeastWindowAfterLoss = 4;

}  // namespace

void GoBackN::Sender::start(Psn first) noexcept {
  window_ = qp_->scheduler().shared().window;
  frontier_.psn = first;
  RequesterBase::start(first, window_);
}

// rxe: rxe_wqe_is_fenced, in rxe_req.c.
bool GoBackN::Sender::may_start(const SendWork& work) noexcept {
  if (reads_.empty()) return true;
  if (work.is_fenced() && reads_.front().first < cursor_.psn) return false;
  // Nothing follows an empty READ until it is answered: Linux's rxe refuses its repeat, and ends
  // the connection, if a READ or WRITE with data has come in between.
  return reads_.back().message_length != 0 || reads_.back().first >= cursor_.psn;
}

// A repeat ends where the first request did, or the responder would not know it.
std::uint32_t GoBackN::Sender::end_of_part(std::uint32_t index) const noexcept {
  const std::uint32_t packets = std::bit_floor(qp_->scheduler().shared().window / 2);
  return round_down(index, packets) + packets;
}

bool GoBackN::Sender::may_ask(Psn end) const noexcept {
  return may_send() && end - unacked_ <= qp_->scheduler().shared().window;
}

// rxe: check_psn, then check_ack.
[[gnu::flatten]] bool GoBackN::Sender::receive(const wire::Packet& packet) noexcept {
  if (packet.psn - unacked_ >= sent_end_ - unacked_) return on_old_response(packet);
  if (packet.info.kind == wire::Kind::acknowledge) {
    on_acknowledge(packet);
  } else {
    on_read_response(packet);
  }
  return true;
}

void GoBackN::Sender::on_acknowledge(const wire::Packet& packet) noexcept {
  const std::uint8_t syndrome = packet.syndrome();
  const bool is_ack = syndrome <= wire::ack;
  if (is_ack) latest_ack_ = packet.psn;
  if (acknowledge_before(packet.psn + (is_ack ? 1 : 0)) && !is_ack) on_nak(syndrome);
}

// rxe: do_read and do_atomic.
void GoBackN::Sender::on_read_response(const wire::Packet& packet) noexcept {
  // The requester sets the pace of the responses that it asks for.
  if (packet.is_marked()) [[unlikely]]
    on_congestion();
  if (!acknowledge_before(packet.psn)) return;
  if (latest_ack_ && packet.psn > *latest_ack_ + Psn::kHalfSpace / 2) latest_ack_.reset();
  const hw::Fault fault = reads_.empty() || packet.psn < reads_.front().first
                              ? hw::extension::kBadResponse
                              : place_response(reads_.front(), packet);
  if (fault == hw::Fault::none) return advance_to(packet.psn + 1);
  if (fault == hw::extension::kBadResponse) qp_->count(Counter::requester_read_psn_mismatches);
  qp_->fail(ErrorTarget::oldest_send, fault);
}

// The peer has dealt with all before `psn`. False if a READ among that still lacks a response.
// rxe: check_psn.
bool GoBackN::Sender::acknowledge_before(Psn psn) noexcept {
  const Psn reached =
      reads_.empty() ? psn : std::min(psn, std::max(unacked_, reads_.front().first));
  if (reached != unacked_) advance_to(reached);
  if (reached == psn) [[likely]]
    return true;
  on_lost_response();
  return false;
}

void GoBackN::Sender::advance_to(Psn psn) noexcept {
  const std::uint32_t growth =
      window_ < kQuickGrowthUntil ? std::min(psn - unacked_, kQuickGrowthUntil) : 1;
  pass_wqes_before(psn);
  complete_before(psn);
  window_ = std::min(window_ + growth, congestion_.packets());
  probe_.call_off();
  rnr_retries_used_ = 0;
  asked_again_ = false;
  waiting_since_.reset();
  rnr_delay_.reset();
  // After going back, the first attempt may turn out to have arrived.
  if (next_ <= psn) {
    cursor_ = oldest_;
    next_ = psn;
  }
  if (cursor_.position != qp_->sends().tail()) qp_->scheduler().schedule(*qp_);
}

void GoBackN::Sender::pass_wqes_before(Psn psn) noexcept {
  const WorkQueue& sends = qp_->sends();
  if (frontier_.psn <= psn) oldest_ = frontier_;
  while (oldest_.position != frontier_.position) {
    const std::uint32_t shape = sends.read<hw::WqeHeader>(oldest_.position).shape;
    const std::uint32_t bytes =
        hw::wqe_bytes(static_cast<hw::OobSize>(hw::wqe::Oob::of(shape)), hw::wqe::Slots::of(shape));
    if (bytes == 0 || bytes >= frontier_.position - oldest_.position) break;
    const std::uint32_t next = oldest_.position + bytes;
    const Psn next_psn(hw::send::FirstPsn::of(sends.read<hw::SendWqe>(next).control));
    if (next_psn > psn) break;
    oldest_ = {next, next_psn};
  }
}

// rxe: req_retry, in rxe_req.c.
void GoBackN::Sender::go_back(std::uint32_t window) noexcept {
  cursor_ = oldest_;
  next_ = unacked_;
  window_ = window;
  probe_.call_off();
  qp_->scheduler().schedule(*qp_);
}

void GoBackN::Sender::go_back_after_loss() noexcept {
  go_back(std::max(window_ / 2, kLeastWindowAfterLoss));
}

// Every later response shows the same gap, so it is asked for once.
void GoBackN::Sender::on_lost_response() noexcept {
  if (asked_again_ || rnr_delay_) return;
  asked_again_ = true;
  qp_->count(Counter::requester_implicit_naks);
  go_back_after_loss();
}

void GoBackN::Sender::on_congestion() noexcept {
  congestion_.cut(sent_end_, qp_->scheduler().stats());
  window_ = std::min(window_, congestion_.packets());
}

// rxe: check_ack, then rxe_completer's COMPST_ERROR_RETRY or COMPST_RNR_RETRY.
void GoBackN::Sender::on_nak(std::uint8_t syndrome) noexcept {
  const bool is_rnr = (syndrome & ~wire::kSyndromeCode) == wire::rnr_nak;
  if (!is_rnr && syndrome != wire::nak_sequence)
    return qp_->fail(ErrorTarget::oldest_send, qp_->count_fatal_nak(syndrome));
  if (rnr_delay_) return;  // Linux's rxe follows an RNR NAK with a sequence NAK
  waiting_since_.reset();
  if (!is_rnr) {
    qp_->count(Counter::requester_sequence_naks);
    if (use_retry()) go_back_after_loss();
  } else if (use_rnr_retry()) {
    rnr_delay_ = wire::rnr_delay(syndrome & wire::kSyndromeCode);
    go_back(1);  // now, since an ACK for a copy of the packet can cut the wait short
  } else {
    qp_->fail(ErrorTarget::oldest_send, hw::Fault::rnr_retries_exceeded);
  }
}

// Linux's rxe answers with the PSN of the last SEND or WRITE that it has carried out, even on an
// earlier connection, and that could pass for news. No ACK completes a READ.
bool GoBackN::Sender::may_probe() noexcept {
  return latest_ack_ || (!reads_.empty() && reads_.front().first <= unacked_);
}

void GoBackN::Sender::send_probe() noexcept {
  const std::optional<TxPacket> tx =
      qp_->start_packet({.opcode = wire::write_only, .psn = unacked_ - 1, .wants_ack = true}, 0);
  if (!tx) return;
  store(tx->extensions, wire::Reth{});
  qp_->send(*tx);
  probe_.note_sent();
  asked_again_ = false;
}

bool GoBackN::Sender::on_old_response(const wire::Packet& packet) noexcept {
  const bool repeats_ack = packet.info.kind == wire::Kind::acknowledge &&
                           packet.syndrome() <= wire::ack && packet.psn + 1 == unacked_;
  if (!repeats_ack) return qp_->drop(Drop::stale_response);
  const TailProbe::Verdict verdict = probe_.judge_repeated_ack();
  if (verdict == TailProbe::Verdict::unasked) return qp_->drop(Drop::stale_response);
  if (verdict == TailProbe::Verdict::loss) {
    qp_->count(Counter::requester_timeouts);
    go_back_after_loss();
  }
  return true;
}

// rxe: retransmit_timer, and the wait that COMPST_RNR_RETRY starts.
bool GoBackN::Sender::tick(Time now, Time read_until) noexcept {
  if (unacked_ == sent_end_) return false;
  if (!waiting_since_) {
    waiting_since_ = now;
    probe_.restart();
  }

  if (rnr_delay_) {
    if (now - *waiting_since_ < *rnr_delay_) return true;
    rnr_delay_.reset();
    waiting_since_.reset();
    qp_->scheduler().schedule(*qp_);
    return true;
  }

  if (qp_->attributes().timeout == 0) return true;
  const Time waited = std::max(read_until - *waiting_since_, Time{});
  if (waited < qp_->attributes().ack_timeout()) {
    if (probe_.is_due(waited) && may_probe()) send_probe();
    return true;
  }
  if (!use_retry()) return false;
  waiting_since_.reset();
  qp_->count(Counter::requester_timeouts);
  go_back(1);
  return true;
}

}  // namespace manaq::softnic
