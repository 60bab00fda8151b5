#include "driver/queues/send_queue.hpp"

namespace manaq::queues {

SendQueue::SendQueue(const QueuePairLayout& layout)
    : ring_(layout.send),
      forced_flags_(layout.signal_all ? IBV_SEND_SIGNALED : 0),
      requests_(layout.max_send_wr, raw(layout.receive.id)),
      page_(layout.page),
      rollback_(layout.rollback),
      is_gsi_(layout.transport == Transport::gsi),
      max_sges_(layout.max_send_sge),
      read_ring_(layout.read),
      max_read_sges_(layout.max_read_sge),
      // Only long messages are checked against this, so it leaves room for a queue of short ones.
      max_psns_(Psn::kHalfSpace - layout.max_send_wr - 1),
      vector_key_(layout.vector_key) {
  reset();
}

void SendQueue::set_mtu(std::uint32_t bytes) noexcept {
  mtu_ = bytes;
  data_unit_ = hw::wqe::DataUnit::with(bytes);
}

void SendQueue::start(Psn first) noexcept {
  // Nobody checks a datagram's PSN, and the vendor's driver counts them from 0.
  if (!is_rc()) return;
  next_psn_ = undone_ = first;
  await_progress();
}

void SendQueue::reset() noexcept {
  requests_.reset();
  read_tail_ = 0;
  next_psn_ = undone_ = Psn();
  next_sequence_ = 1;
  failure_ = hw::Fault::none;
  if (is_rc()) *rollback_ = hw::Rollback();
}

void SendQueue::note_other(const hw::Cqe& cqe) noexcept {
  const auto type = static_cast<hw::CqeType>(hw::cqe::Type::of(cqe.kind));
  if (type == hw::CqeType::ud && !is_rc()) {
    note_datagram_sent(cqe);
  } else if (type == hw::CqeType::error) {
    note_done_before(Psn(cqe.sequence));
    failure_ = fault_of(cqe);
  }
}

void SendQueue::note_datagram_sent(const hw::Cqe& cqe) noexcept {
  const std::uint32_t position = round_down(cqe.value, hw::kUnitBytes);
  for (const Request* before = requests_.retired(); before != requests_.device_newest();
       before = before->next) {
    if (before->end != position) continue;
    failure_ = static_cast<hw::Fault>(hw::cqe::UdError::of(cqe.kind));
    undone_ = before->next->last_psn + (has_failure() ? 0 : 1);
    return;
  }
}

}  // namespace manaq::queues
