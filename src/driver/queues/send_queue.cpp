#include "driver/queues/send_queue.hpp"

namespace manaq::queues {
namespace {

bool is_for_memory_queue(ibv_wc_opcode opcode) noexcept {
  return opcode == kWcRegisterMemory || opcode == IBV_WC_LOCAL_INV || opcode == IBV_WC_BIND_MW;
}

}  // namespace

SendQueue::SendQueue(const QueuePairLayout& layout)
    : ring_(layout.send),
      forced_flags_(layout.signal_all ? IBV_SEND_SIGNALED : 0),
      requests_(layout.max_send_wr, raw(layout.receive.id)),
      page_(layout.page),
      rollback_(layout.fixed_wqe_bytes != 0 ? &unread_rollback_ : layout.rollback),
      format_(format_of(layout)),
      transport_(layout.transport),
      max_sges_(layout.max_send_sge),
      read_ring_(layout.read),
      max_read_sges_(layout.max_read_sge),
      // Only long messages are checked against this, so it leaves room for a queue of short ones.
      max_psns_(Psn::kHalfSpace - layout.max_send_wr - 1),
      vector_key_(layout.vector_key),
      max_inline_bytes_(layout.max_inline_bytes),
      features_(layout.features),
      fixed_bytes_(layout.fixed_wqe_bytes),
      fixed_slots_((fixed_bytes_ - hw::list_offset(hw::OobSize::extra_large)) / hw::kSgeBytes),
      memory_ring_(layout.memory) {
  reset();
}

SendQueue::Format SendQueue::format_of(const QueuePairLayout& layout) noexcept {
  if (layout.max_inline_bytes != 0) return Format::with_inline;
  if (!layout.is_connected()) return Format::datagram;
  return layout.fixed_wqe_bytes != 0 ? Format::fixed : Format::variable;
}

void SendQueue::set_mtu(std::uint32_t bytes) noexcept {
  mtu_ = bytes;
  data_unit_ = hw::wqe::DataUnit::with(bytes);
}

void SendQueue::start(Psn first) noexcept {
  // Nobody checks a datagram's PSN, and the vendor's driver counts them from 0.
  if (!is_connected()) return;
  next_psn_ = undone_ = first;
  await_progress();
}

void SendQueue::reset() noexcept {
  requests_.reset();
  read_tail_ = 0;
  next_psn_ = undone_ = Psn();
  next_sequence_ = 1;
  next_read_number_ = 1;
  fence_for_memory_ = 0;
  memory_ = {};
  failure_ = hw::Fault::none;
  if (is_rc()) *rollback_ = hw::Rollback();
}

template <class Predicate>
const SendQueue::Request* SendQueue::note_memory_done(Predicate is_done) noexcept {
  if (!memory_ring_.exists()) return nullptr;
  for (Request* request = requests_.retired(); request != requests_.device_newest();) {
    request = request->next;
    if (!is_for_memory_queue(request->opcode) || request->noted) continue;
    if (!is_done(*request)) return request;
    // One that was fenced shows that all before it is done.
    if (request->fenced) note_done_before(request->last_psn);
    request->noted = true;
    request->last_psn = request->last_psn - 1;
  }
  return nullptr;
}

void SendQueue::note_other(const hw::Cqe& cqe) noexcept {
  const auto type = static_cast<hw::CqeType>(hw::cqe::Type::of(cqe.kind));
  if (type == hw::CqeType::ud && !is_rc()) {
    is_connected() ? note_signalled_sent() : note_datagram_sent(cqe);
  } else if (type == hw::CqeType::memory_done && Psn(cqe.sequence) < memory_.next_number) {
    note_memory_done([&](const Request& request) { return request.number <= Psn(cqe.sequence); });
  } else if (type == hw::CqeType::error) {
    note_error(cqe);
  }
}

void SendQueue::note_error(const hw::Cqe& cqe) noexcept {
  const Psn failed(cqe.sequence);
  failure_ = fault_of(cqe);
  if (memory_ring_.exists() &&
      hw::cqe::Source::of(cqe.tag) == raw(hw::from_send_queue(memory_ring_.id()))) {
    // Sends that came before it may still have been under way.
    const Request* failed_request =
        note_memory_done([&](const Request& request) { return request.number < failed; });
    if (failed_request == nullptr) return;
    if (failed_request->fenced && failure_ != hw::Fault::flushed)
      note_done_before(failed_request->last_psn);
    requests_.blame(failed_request, std::exchange(failure_, hw::Fault::flushed_by_driver));
    return;
  }
  note_done_before(failed);
  // A send is not even tried until the memory requests before it have succeeded.
  if (failure_ != hw::Fault::flushed)
    note_memory_done([&](const Request& request) { return request.last_psn <= failed; });
}

// rdma-core: handle_requester_cqe, which reads nothing of the CQE either.
void SendQueue::note_signalled_sent() noexcept {
  for (const Request* request = requests_.retired(); request != requests_.device_newest();) {
    request = request->next;
    if (request->signalled != 0 && request->last_psn >= undone_)
      return note_done_before(request->last_psn + 1);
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
