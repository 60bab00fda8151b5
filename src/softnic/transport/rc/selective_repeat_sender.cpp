// How an out-of-order requester finds what is lost and sends it again, and what it does about
// silence and congestion.
#include <algorithm>
#include <bit>

#include "softnic/transport/rc/selective_repeat.hpp"
#include "softnic/transport/rc/send_decoding.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint32_t kMostPacketsOfARead = 64;

// A noisy link loses a packet here and there, and slowing down would not help. A queue that
// overflows loses at least this many of a window, and one in so many.
constexpr std::uint32_t kLeastLossesOfCongestion = 4;
constexpr std::uint32_t kPacketsPerLossOfCongestion = 16;

constexpr Time kWaitForLastResponses = std::chrono::milliseconds(100);

}  // namespace

void SelectiveRepeat::Sender::start(Psn first) noexcept {
  passed_ = next_receive_ = first;
  RequesterBase::start(first, std::min(window(), qp_->scheduler().shared().window));
}

const RequesterBase::RdAtomic& SelectiveRepeat::Sender::read_of(Psn psn) noexcept {
  std::uint32_t index = 0;
  while (reads_[index].end <= psn) ++index;
  return reads_[index];
}

// It asks for a SACK at the end of either window, and at each quarter.
RequesterBase::Framing SelectiveRepeat::Sender::framing() const noexcept {
  const std::uint32_t packets = congestion_.packets();
  return {kService,
          flying_.size() + 1 >= packets || next_ + 1 - unacked_ == window() ||
              (next_.value() & (std::bit_ceil(packets / 4) - 1)) == 0,
          next_receive_.value()};
}

std::uint32_t SelectiveRepeat::Sender::end_of_part(std::uint32_t index) const noexcept {
  return index + std::clamp(congestion_.packets() / 2, 1U, kMostPacketsOfARead);
}

void SelectiveRepeat::Sender::launch(Psn psn) noexcept {
  Slot& slot = slot_of(psn);
  slot.order = ++sendings_;
  slot.is_overtaken = false;
  flying_.add(psn);
}

void SelectiveRepeat::Sender::launch_new(Psn psn, bool is_response) noexcept {
  // Field by field: a copy from the stack would wait until the packet's bytes have been stored.
  Slot& slot = slot_of(psn);
  slot.message = cursor_;
  slot.receive = next_receive_;
  slot.first_sent_at = sending_at_;
  slot.resent = Resent::never;
  slot.is_response = slot.awaits_response = is_response;
  launch(psn);
}

void SelectiveRepeat::Sender::on_sent(const SendWork& work) noexcept {
  launch_new(next_, false);
  if (next_ + 1 - cursor_.psn == work.packets && work.opcode != hw::Opcode::write) ++next_receive_;
}

void SelectiveRepeat::Sender::on_asked(Psn end) noexcept {
  for (Psn psn = next_; psn != end; ++psn) launch_new(psn, true);
}

RequesterBase::Step SelectiveRepeat::Sender::resend() noexcept {
  if (probe_ || lost_.size() != 0) [[unlikely]] {
    if (const Step step = resend_lost(); step != Step::done) return step;
  }
  if (peer_lacks_receive_ || failure_ || lost_.size() != 0 ||
      cursor_.position == qp_->sends().tail())
    return Step::waiting;
  sending_at_ = qp_->scheduler().shared().clock.now();
  if (unacked_ == next_) heard_at_ = progress_at_ = sending_at_;
  return Step::done;
}

RequesterBase::Step SelectiveRepeat::Sender::resend_lost() noexcept {
  if (probe_) {
    const bool is_done =
        *probe_ < unacked_ || (*probe_ < passed_ && !slot_of(*probe_).awaits_response);
    const Step step = is_done ? Step::done : resend(*probe_, Resent::as_probe);
    if (step != Step::no_room) probe_.reset();
    if (step != Step::done) return step;
  }
  // After an RNR or a failure, only the responses that are still owed are worth asking for.
  const Psn end = peer_lacks_receive_ || failure_ ? passed_ : next_;
  while (lost_.size() != 0 && may_fly(1)) {
    const Psn psn = lost_.next(unacked_, end);
    if (psn == end) break;
    if (const Step step = resend(psn, Resent::as_lost); step != Step::done) return step;
  }
  return Step::done;
}

RequesterBase::Step SelectiveRepeat::Sender::resend(Psn psn, Resent why) noexcept {
  const Slot& slot = slot_of(psn);
  SendWork work;  // NOLINT(*-member-init): decode() fills it
  hw::Fault fault = decode<Wqes::all>(*qp_, slot.message.position, slot.message.psn, work);
  // Only if the driver has changed a WQE that is under way.
  if (fault == hw::Fault::none &&
      (psn - slot.message.psn >= work.packets || work.is_rd_atomic() != slot.awaits_response))
    fault = hw::Fault::wqe_length;
  if (fault != hw::Fault::none) return fail_in_turn(slot.message, fault);

  Psn end = psn + 1;
  if (slot.awaits_response) {
    // A request that is not known to have been retired goes whole. Of another, a run is asked for.
    const RdAtomic& read = read_of(psn);
    const bool whole = passed_ <= read.first;
    const auto is_wanted = [&](Psn other) {
      return why == Resent::as_probe ? slot_of(other).awaits_response : lost_.has(other);
    };
    while (end != read.end && (whole || is_wanted(end))) ++end;
    if (whole) psn = read.first;
  }
  const Step step = slot.awaits_response
                        ? send_request(work, kService, psn, end)
                        : send_data(work, slot.message, psn,
                                    {kService, true, wire::kResent | slot.receive.value()}, false);
  if (step != Step::done) return step;
  qp_->count(why == Resent::as_probe ? Counter::requester_timeouts
                                     : Counter::requester_implicit_naks);
  if (psn >= passed_) repaired_ = sendings_ + 1;
  for (; psn != end; ++psn) {
    launch(psn);
    lost_.remove(psn);
    slot_of(psn).resent = why;
  }
  return Step::done;
}

void SelectiveRepeat::Sender::on_congestion() noexcept {
  congestion_.cut(next_, qp_->scheduler().stats());
}

void SelectiveRepeat::Sender::find_losses(Time now) noexcept {
  for (Psn psn = flying_.next(unacked_, next_); psn != next_; psn = flying_.next(psn + 1, next_)) {
    Slot& slot = slot_of(psn);
    if (!slot.is_overtaken && is_after(delivered_, slot.order)) {
      slot.is_overtaken = true;
      slot.overtaken_at = now;
    }
    if (slot.is_overtaken &&
        (round_trip_.keeps_order() || now - slot.overtaken_at > round_trip_.reordering()))
      note_loss(psn);
    // Every later one was sent later.
    if (!slot.is_overtaken && slot.resent == Resent::never) return;
  }
}

void SelectiveRepeat::Sender::note_loss(Psn psn) noexcept {
  flying_.remove(psn);
  lost_.add(psn);
  qp_->scheduler().schedule(*qp_);
  if (peer_lacks_receive_) return;  // it was turned away
  // A READ request is one packet, however many responses it asks for.
  if (psn >= passed_ && slot_of(psn).is_response && psn != read_of(psn).first) return;
  round_trip_.note_loss();
  const std::uint32_t packets = congestion_.packets();
  if (sendings_ - counting_losses_since_ > packets) {
    counting_losses_since_ = sendings_;
    recent_losses_ = 0;
  }
  if (++recent_losses_ >= std::max(kLeastLossesOfCongestion, packets / kPacketsPerLossOfCongestion))
    on_congestion();
}

// The last packet is the one that nothing can overtake, and it asks for the SACK of those before
// it.
Psn SelectiveRepeat::Sender::best_probe() noexcept {
  Psn last = unacked_;
  for (Psn psn = flying_.next(unacked_, next_); psn != next_; psn = flying_.next(psn + 1, next_)) {
    if (slot_of(psn).awaits_response) return unacked_;
    last = psn;
  }
  return last;
}

// Its answer shows what else is missing.
void SelectiveRepeat::Sender::probe(Psn psn, Time now) noexcept {
  probe_ = psn;
  heard_at_ = now;
  qp_->scheduler().schedule(*qp_);
}

bool SelectiveRepeat::Sender::tick(Time now, Time read_until) noexcept {
  if (unacked_ == next_) return false;
  // A peer that has failed repeats no response, whatever the ACK timeout.
  if (failure_ && now - std::max(progress_at_, failure_->since) > kWaitForLastResponses) {
    qp_->count(Counter::retries_exceeded);
    qp_->fail(ErrorTarget::oldest_send, hw::Fault::retries_exceeded);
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

  const Attributes& attributes = qp_->attributes();
  if (attributes.timeout != 0 && read_until - progress_at_ >= attributes.ack_timeout()) {
    if (!use_retry()) return false;
    progress_at_ = now;
    on_congestion();
    probe(unacked_, now);
  } else if (read_until - heard_at_ > round_trip_.probe_timeout()) {
    round_trip_.note_silence();
    probe(best_probe(), now);
  }
  return true;
}

void SelectiveRepeat::Sender::describe(
    hw::extension::QueryQpProgress::Response& progress) const noexcept {
  RequesterBase::describe(progress);
  // Its probes count as time-outs.
  if (peer_lacks_receive_ && retries_used_ == 0) progress.setback = Counter::requester_rnr_naks;
}

}  // namespace manaq::softnic
