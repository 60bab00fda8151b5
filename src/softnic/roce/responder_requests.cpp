// The responder's checking and carrying out of requests.
#include <array>
#include <utility>

#include "softnic/roce/queue_pair.hpp"

namespace manaq::softnic {
namespace {

using wire::Kind;

hw::Sge remote_memory_of(const Packet& packet) noexcept {
  const auto reth = packet.extension<wire::Reth>();
  return {.address = swap64(reth.address), .key = swap32(reth.rkey), .length = swap32(reth.length)};
}

}  // namespace

void Responder::start(Psn first) noexcept {
  *this = Responder(*qp_);
  expected_ = first;
}

[[gnu::flatten]] bool Responder::receive(const Packet& packet) noexcept {
  if (failure_) [[unlikely]]
    return qp_->drop(Drop::qp_state);
  if (packet.psn == expected_) [[likely]] {
    execute(packet);
  } else if (packet.psn < expected_) {
    return on_duplicate(packet);
  } else {
    qp_->count(Counter::responder_out_of_sequence);
    if (!std::exchange(awaiting_retry_, true)) reply(wire::nak_sequence);
  }
  return true;
}

inline void Responder::reply(std::uint8_t syndrome) noexcept {
  reply_ = syndrome;
  qp_->engine().schedule(*qp_);
}

[[gnu::noinline]] bool Responder::refuse(wire::Syndrome nak, Blame blame,
                                         hw::Fault fault) noexcept {
  if (fault == hw::Fault::invalid_request) qp_->count(Counter::responder_qp_errors);
  failure_ = {blame, fault};
  reply(nak);
  return false;
}

[[gnu::noinline]] bool Responder::refuse_access(Denial denial, bool on_receive) noexcept {
  constexpr std::array kFaults{hw::Fault::none, hw::Fault::remote_key, hw::Fault::remote_rights,
                               hw::Fault::remote_range};
  qp_->count(Counter::responder_access_errors);
  return on_receive ? refuse(wire::nak_access, Blame::oldest_receive, hw::Fault::receive_rights)
                    : refuse(wire::nak_access, Blame::nobody, kFaults[raw(denial)]);
}

inline bool Responder::fits_sequence(const Packet& packet) const noexcept {
  const wire::Shape& shape = packet.shape;
  const std::uint32_t mtu = qp_->attributes().mtu;
  if (under_way_ != (shape.first ? Kind::unknown : shape.kind)) return false;
  if (!shape.last) return packet.length() == mtu;
  return packet.length() <= mtu && (shape.first || packet.length() != 0);
}

inline void Responder::execute(const Packet& packet) noexcept {
  const wire::Shape& shape = packet.shape;
  // A NAK that has not left yet is out of date, but what came before it still wants its ACK.
  if (std::exchange(awaiting_retry_, false) && reply_) [[unlikely]]
    reply_ = wire::ack;

  if (shape.kind == Kind::other_request || !fits_sequence(packet)) [[unlikely]] {
    const bool on_receive = under_way_ == Kind::send || (shape.kind == Kind::send && shape.first);
    refuse(wire::nak_invalid_request, on_receive ? Blame::oldest_receive : Blame::nobody,
           hw::Fault::invalid_request);
    return;
  }
  if (shape.kind == Kind::read) return on_read(packet);
  if (shape.first) received_ = 0;
  if (!(shape.kind == Kind::send ? on_send(packet) : on_write(packet))) return;

  ++expected_;
  under_way_ = shape.last ? Kind::unknown : shape.kind;
  if (shape.last) ++msn_;
  if (!packet.wants_ack || reply_) return;
  if (shape.last && std::exchange(answer_expected_, false) && qp_->engine().hold_ack(*qp_)) {
    ack_held_ = true;
  } else {
    reply(wire::ack);
  }
}

void Responder::release_ack() noexcept {
  if (ack_held_ && !reply_) reply(wire::ack);
}

inline bool Responder::find_receive(WqeExtent& extent) noexcept {
  const WorkQueue& receives = qp_->receives();
  if (receives.empty()) [[unlikely]] {
    qp_->count(Counter::responder_rnr_naks);
    awaiting_retry_ = true;
    reply(wire::rnr_nak | qp_->attributes().min_rnr_timer);
    return false;
  }
  if (receives.measure_receive(receives.head(), qp_->traits().receive_sges, extent)) [[likely]]
    return true;
  qp_->count(Counter::malformed_receive_wqes);
  return refuse(wire::nak_operational, Blame::oldest_receive, hw::Fault::malformed_receive);
}

inline bool Responder::on_send(const Packet& packet) noexcept {
  WqeExtent extent;
  if (!find_receive(extent)) return false;
  const std::uint32_t total = received_ + packet.length();
  if (total > extent.list.length() || total > wire::kMaxMessageBytes) [[unlikely]] {
    qp_->count(Counter::responder_length_errors);
    return refuse(wire::nak_invalid_request, Blame::oldest_receive,
                  hw::Fault::message_exceeds_receive);
  }
  const Denial denial = qp_->memory().copy(extent.list, hw::local_write, received_, packet.payload);
  if (denial != Denial::none) [[unlikely]] {
    return refuse(wire::nak_operational, Blame::oldest_receive, receive_fault(denial));
  }
  received_ = total;
  if (packet.shape.last) {
    qp_->count(Counter::rx_send_requests);
    qp_->complete_receive(
        extent.end,
        {.kind = raw(packet.shape.immediate ? hw::CqeType::send_imm : hw::CqeType::send),
         .value = total,
         .sequence = packet.psn.value(),
         .immediate = packet.shape.immediate ? packet.immediate() : 0});
  }
  return true;
}

inline bool Responder::on_write(const Packet& packet) noexcept {
  const wire::Shape& shape = packet.shape;
  const auto invalid = [this] {
    return refuse(wire::nak_invalid_request, Blame::nobody, hw::Fault::invalid_request);
  };
  if ((qp_->attributes().access & IBV_ACCESS_REMOTE_WRITE) == 0) return invalid();
  WqeExtent extent;
  if (shape.immediate && !find_receive(extent)) return false;

  if (shape.first) target_ = remote_memory_of(packet);
  const std::uint32_t total = received_ + packet.length();
  if (target_.length > wire::kMaxMessageBytes ||
      (shape.last ? total != target_.length : total >= target_.length)) {
    return invalid();
  }
  const Denial denial = qp_->memory().copy(target_, hw::remote_write, received_, packet.payload);
  if (denial != Denial::none) return refuse_access(denial, shape.immediate);
  received_ = total;
  if (shape.last) qp_->count(Counter::rx_write_requests);
  if (shape.immediate) {
    qp_->complete_receive(extent.end, {.kind = raw(hw::CqeType::write_imm),
                                       .value = total,
                                       .sequence = packet.psn.value(),
                                       .immediate = packet.immediate()});
  }
  return true;
}

Responder::Read Responder::read_for(const Packet& packet) const noexcept {
  const hw::Sge source = remote_memory_of(packet);
  return {.rest = source,
          .psn = packet.psn,
          .end = packet.psn + qp_->attributes().packets_for(source.length),
          .msn = msn_,
          .started = false,
          .repeated = packet.psn != expected_};
}

[[gnu::noinline]] void Responder::on_read(const Packet& packet) noexcept {
  const Attributes& attributes = qp_->attributes();
  Read read = read_for(packet);
  // A repeat may be one that the peer no longer waits for, so it neither counts nor keeps its slot.
  std::uint32_t unanswered = 0;
  std::optional<std::uint32_t> a_repeat;
  for (std::uint32_t i = 0; i < reads_.size(); ++i) {
    if (!reads_[i].repeated) ++unanswered;
    if (reads_[i].repeated && !a_repeat) a_repeat = i;
  }
  if ((attributes.access & IBV_ACCESS_REMOTE_READ) == 0 ||
      unanswered >= attributes.max_dest_rd_atomic || packet.length() != 0 ||
      read.rest.length / attributes.mtu >= Psn::kHalfSpace ||
      read.rest.length > wire::kMaxMessageBytes) {
    refuse(wire::nak_invalid_request, Blame::nobody, hw::Fault::invalid_request);
    return;
  }
  if (const Denial denial = qp_->memory().check(read.rest, hw::remote_read);
      denial != Denial::none) {
    refuse_access(denial, false);
    return;
  }
  if (reads_.full()) reads_.erase(a_repeat.value_or(0));
  read.msn = ++msn_;
  reads_.push_back(read);
  expected_ = read.end;
  reply_.reset();  // its responses acknowledge all that came before
  qp_->count(Counter::rx_read_requests);
  qp_->engine().schedule(*qp_);
}

[[gnu::noinline, gnu::cold]] bool Responder::on_duplicate(const Packet& packet) noexcept {
  qp_->count(Counter::responder_duplicates);
  qp_->count(Counter::duplicate_requests);
  if (packet.shape.kind != Kind::read) {
    if (!reply_) reply(wire::ack);
    return true;
  }

  // The network can hand up a READ long after its memory is gone, so a bad repeat is no error.
  const Read read = read_for(packet);
  if ((qp_->attributes().access & IBV_ACCESS_REMOTE_READ) == 0 ||
      qp_->attributes().packets_for(read.rest.length) > expected_ - packet.psn ||
      qp_->memory().check(read.rest, hw::remote_read) != Denial::none) {
    return qp_->drop(Drop::stale_read);
  }
  std::uint32_t index = 0;
  while (index < reads_.size() && reads_[index].end < read.end) ++index;
  if (index < reads_.size() && reads_[index].end == read.end) {
    if (read.psn < reads_[index].psn) reads_[index] = read;
  } else if (reads_.full()) {
    return qp_->drop(Drop::stale_read);
  } else {
    reads_.insert(index, read);
  }
  qp_->engine().schedule(*qp_);
  return true;
}

}  // namespace manaq::softnic
