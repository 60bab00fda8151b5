// The responder's READs and atomics: checking them, and queueing their answers.
#include "softnic/roce/queue_pair.hpp"

namespace manaq::softnic {

Responder::Read Responder::read_for(const Packet& packet) const noexcept {
  const hw::Sge source = packet.shape.kind == wire::Kind::read ? packet.remote_memory() : hw::Sge{};
  return {.rest = source,
          .psn = packet.psn,
          .end = packet.psn + qp_->attributes().packets_for(source.length),
          .msn = msn_,
          .started = false,
          .repeated = packet.psn != expected_};
}

// A repeat may be one that the peer no longer waits for, so it neither counts nor keeps its slot.
bool Responder::has_room_to_answer() noexcept {
  std::uint32_t unanswered = 0;
  std::optional<std::uint32_t> a_repeat;
  for (std::uint32_t i = 0; i < reads_.size(); ++i) {
    if (!reads_[i].repeated) ++unanswered;
    if (reads_[i].repeated && !a_repeat) a_repeat = i;
  }
  if (unanswered >= qp_->attributes().max_dest_rd_atomic) return false;
  if (reads_.full()) reads_.erase(a_repeat.value_or(0));
  return true;
}

void Responder::queue_answer(Read read) noexcept {
  read.msn = ++msn_;
  reads_.push_back(read);
  expected_ = read.end;
  reply_.reset();  // its responses acknowledge all that came before
  qp_->engine().schedule(*qp_);
}

[[gnu::noinline, gnu::flatten]] void Responder::on_read(const Packet& packet) noexcept {
  const Attributes& attributes = qp_->attributes();
  const Read read = read_for(packet);
  if ((attributes.access & IBV_ACCESS_REMOTE_READ) == 0 || packet.length() != 0 ||
      read.rest.length / attributes.mtu >= Psn::kHalfSpace ||
      read.rest.length > wire::kMaxMessageBytes || !has_room_to_answer()) {
    refuse(wire::nak_invalid_request, Blame::nobody, hw::Fault::invalid_request);
    return;
  }
  if (const Denial denial = qp_->memory().check(read.rest, hw::remote_read);
      denial != Denial::none) {
    refuse_access(denial, false);
    return;
  }
  qp_->count(Counter::rx_read_requests);
  queue_answer(read);
}

[[gnu::noinline]] void Responder::on_atomic(const Packet& packet) noexcept {
  const AtomicRequest request = AtomicRequest::of(packet);
  if (!qp_->allows_atomics() || packet.length() != 0 || !request.is_aligned() ||
      !has_room_to_answer()) {
    refuse(wire::nak_invalid_request, Blame::nobody, hw::Fault::invalid_request);
    return;
  }
  std::uint64_t before = 0;
  if (const Denial denial = qp_->memory().update(request.word, request.update, before);
      denial != Denial::none) {
    refuse_access(denial, false);
    return;
  }
  atomic_results_.save(packet.psn, before);
  Read answer = read_for(packet);
  answer.atomic_result = before;
  queue_answer(answer);
}

// The network can hand up a READ long after its memory is gone, so a bad repeat is no error.
std::optional<Responder::Read> Responder::answer_for_repeat(const Packet& packet) noexcept {
  Read read = read_for(packet);
  if (packet.shape.kind == wire::Kind::atomic) {
    read.atomic_result = atomic_results_.find(packet.psn);
    return read.atomic_result ? std::optional(read) : std::nullopt;
  }
  if ((qp_->attributes().access & IBV_ACCESS_REMOTE_READ) == 0 ||
      qp_->attributes().packets_for(read.rest.length) > expected_ - packet.psn ||
      qp_->memory().check(read.rest, hw::remote_read) != Denial::none) {
    return std::nullopt;
  }
  return read;
}

[[gnu::noinline, gnu::cold]] bool Responder::on_duplicate(const Packet& packet) noexcept {
  qp_->count(Counter::responder_duplicates);
  qp_->count(Counter::duplicate_requests);
  if (packet.shape.kind < wire::Kind::read) {
    if (!reply_) reply(wire::ack);
    return true;
  }

  const std::optional<Read> answer = answer_for_repeat(packet);
  if (!answer) return qp_->drop(Drop::stale_read);
  const Read& read = *answer;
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
