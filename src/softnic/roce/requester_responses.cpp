// The requester's hearing: acknowledgements and READ responses, and what they complete.
#include <algorithm>
#include <utility>

#include "hw/extensions.hpp"
#include "softnic/roce/send_decoding.hpp"

namespace manaq::softnic {
namespace {

// Below this the window doubles with each round trip, and above it grows by one an ACK.
constexpr std::uint32_t kQuickGrowthUntil = 16;

}  // namespace

[[gnu::flatten]] bool Requester::receive(const Packet& packet) noexcept {
  if (packet.psn - unacked_ >= sent_end_ - unacked_) return on_old_response(packet);
  if (packet.shape.kind == wire::Kind::acknowledge) {
    on_acknowledge(packet);
  } else {
    on_read_response(packet);
  }
  return true;
}

void Requester::on_acknowledge(const Packet& packet) noexcept {
  const std::uint8_t syndrome = packet.syndrome();
  const bool is_ack = syndrome <= wire::ack;
  if (is_ack) latest_ack_ = packet.psn;
  if (!acknowledge_before(packet.psn + (is_ack ? 1 : 0)) || is_ack) return;

  if ((syndrome & ~wire::kSyndromeCode) == wire::rnr_nak)
    return on_rnr_nak(syndrome & wire::kSyndromeCode);
  if (syndrome == wire::nak_sequence) return on_sequence_nak();
  qp_->fail(Blame::oldest_send, qp_->count_fatal_nak(syndrome));
}

// A response is placed by its PSN alone: Linux's rxe answers a resumed READ with "middle".
[[gnu::noinline, gnu::flatten]] void Requester::on_read_response(const Packet& packet) noexcept {
  if (!acknowledge_before(packet.psn)) return;
  if (latest_ack_ && packet.psn > *latest_ack_ + Psn::kHalfSpace / 2) latest_ack_.reset();
  const bool atomic = packet.shape.kind == wire::Kind::atomic_response;
  if (reads_.empty() || packet.psn < reads_.front().first || atomic != reads_.front().atomic) {
    qp_->count(Counter::requester_read_psn_mismatches);
    return qp_->fail(Blame::oldest_send, hw::extension::kBadResponse);
  }
  const Read& read = reads_.front();
  const std::uint32_t mtu = qp_->attributes().mtu;
  const std::uint32_t offset = (packet.psn - read.message_psn) * mtu;
  const std::uint64_t word = atomic ? packet.atomic_result() : 0;
  const std::span<const std::byte> bytes = atomic ? bytes_of(word) : packet.payload;
  const hw::Fault fault = bytes.size() == std::min(mtu, read.message_length - offset)
                              ? scatter(*qp_, read.scatter_position, offset, bytes)
                              : hw::Fault::read_response_length;
  if (fault != hw::Fault::none) return qp_->fail(Blame::oldest_send, fault);
  if (packet.psn + 1 == read.end) {
    reads_.pop_front();
    qp_->reads().release_up_to(reads_.empty() ? scatter_cursor_ : reads_.front().scatter_position);
  }
  advance_to(packet.psn + 1);
}

// The peer has dealt with all before `psn`. False if a READ among that still lacks a response.
bool Requester::acknowledge_before(Psn psn) noexcept {
  const Psn reached =
      reads_.empty() ? psn : std::min(psn, std::max(unacked_, reads_.front().first));
  if (reached != unacked_) advance_to(reached);
  if (reached == psn) [[likely]]
    return true;
  on_lost_response();
  return false;
}

void Requester::advance_to(Psn psn) noexcept {
  if (congestion_.is_reduced()) [[unlikely]]
    congestion_.on_progress(psn, sent_end_, qp_->engine().tally());
  const std::uint32_t growth =
      window_ < kQuickGrowthUntil ? std::min(psn - unacked_, kQuickGrowthUntil) : 1;
  window_ = std::min(window_ + growth, congestion_.packets());
  unacked_ = psn;
  probe_.call_off();
  retries_used_ = rnr_retries_used_ = 0;
  asked_again_ = false;
  waiting_since_.reset();
  rnr_delay_.reset();

  release_done_wqes();
  // After going back, the first attempt may turn out to have arrived.
  if (next_psn_ <= unacked_) {
    cursor_ = oldest_;
    next_psn_ = unacked_;
  }
  if (armed_ && unacked_ > *armed_) report_progress();
  if (cursor_.position != qp_->sends().tail()) qp_->engine().schedule(*qp_);
}

// This must come before the CQE, after which the driver writes over those WQEs.
inline void Requester::release_done_wqes() noexcept {
  WorkQueue& sends = qp_->sends();
  if (frontier_.psn <= unacked_) oldest_ = frontier_;
  while (oldest_.position != frontier_.position) {
    const std::uint32_t shape = sends.read<hw::WqeHeader>(oldest_.position).shape;
    const std::uint32_t bytes =
        hw::wqe_bytes(static_cast<hw::OobSize>(hw::wqe::Oob::of(shape)), hw::wqe::Slots::of(shape));
    if (bytes == 0 || bytes >= frontier_.position - oldest_.position) break;
    const std::uint32_t next = oldest_.position + bytes;
    const Psn next_psn(hw::send::FirstPsn::of(sends.read<hw::SendWqe>(next).control));
    if (next_psn > unacked_) break;
    oldest_ = {next, next_psn};
  }
  sends.release_up_to(oldest_.position);
}

void Requester::arm(Psn psn) noexcept {
  armed_ = psn;
  if (unacked_ > psn) report_progress();
}

// No PSN is reported twice: the vendor's driver arms again on every poll, and would fill its CQ.
void Requester::report_progress() noexcept {
  if (reported_ == unacked_) return;
  reported_ = unacked_;
  armed_.reset();
  qp_->report_done_before(unacked_);
}

}  // namespace manaq::softnic
