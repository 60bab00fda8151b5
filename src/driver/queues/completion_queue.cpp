#include "driver/queues/completion_queue.hpp"

#include <algorithm>
#include <utility>

#include "driver/queues/queue_pair.hpp"

namespace manaq::queues {
namespace {

constexpr std::size_t kRoutesPerQp = 4;

// The work queues whose CQEs belong to one side of a queue pair.
template <class Visitor>
void for_each_source(const SendQueue& send, const ReceiveQueue& receive, Side side, Visitor visit) {
  if (side == Side::send) {
    visit(hw::from_send_queue(send.id()));
    if (send.is_rc()) visit(hw::from_receive_queue(send.read_id()));
  } else {
    visit(hw::from_receive_queue(receive.id()));
    const hw::QueueId respond{raw(send.id()) + hw::kIdInGroup[hw::rc_respond]};
    if (send.is_rc()) visit(hw::from_send_queue(respond));
  }
}

hw::CqeSource source_of(const hw::Cqe& cqe) noexcept {
  return hw::CqeSource{hw::cqe::Source::of(cqe.tag)};
}

hw::CqeType type_of(const hw::Cqe& cqe) noexcept {
  return static_cast<hw::CqeType>(hw::cqe::Type::of(cqe.kind));
}

}  // namespace

CompletionQueue::CompletionQueue(Ring ring, bus::DoorbellPage page,
                                 std::function<void(QueuePair&)> stop)
    : reader_(ring, page), stop_(std::move(stop)) {}

// Returns whether the CQE said anything.
inline bool CompletionQueue::note_send_entry(QueuePair& qp, const hw::Cqe& cqe) noexcept {
  if (type_of(cqe) == hw::CqeType::acknowledged) [[likely]] {
    qp.send_.note_acknowledged(cqe);
    return true;
  }
  if (type_of(cqe) == hw::CqeType::ud) {
    qp.send_.note_datagram_sent(cqe);
  } else if (type_of(cqe) == hw::CqeType::error) {
    qp.send_.note_error(cqe);
  } else {
    return false;
  }
  if (qp.send_.has_failure()) [[unlikely]]
    qp.enter_error();
  return true;
}

ibv_wc* CompletionQueue::on_receive_error(QueuePair& qp, const hw::Cqe& cqe,
                                          Completions out) noexcept {
  auto& requests = qp.receive_.requests();
  if (requests.device_has_work()) requests.fail_oldest(fault_of(cqe), out);
  qp.enter_error();
  return out.next;
}

// A CQE that names no queue, or that its queue cannot place, is passed over.
std::size_t CompletionQueue::drain(std::span<ibv_wc> completions) noexcept {
  Completions out{completions.data(), completions.data() + completions.size()};
  SendQueue* retiring = std::exchange(half_retired_, nullptr);
  for (;;) {
    if (retiring != nullptr) {
      if (!retiring->retire(out)) {
        half_retired_ = retiring;
        break;
      }
      retiring = nullptr;
    }
    if (out.full()) break;
    const hw::Cqe* cqe = reader_.peek();
    if (cqe == nullptr) {
      if (reader_.overflowed()) [[unlikely]]
        on_overflow();
      break;
    }
    const Routes::Route& route = routes_.find(source_of(*cqe));
    if (QueuePair* qp = route.qp; qp != nullptr) [[likely]] {
      if (route.side == Side::send) {
        if (note_send_entry(*qp, *cqe)) retiring = &qp->send_;
      } else if (type_of(*cqe) != hw::CqeType::error) [[likely]] {
        qp->receive_.complete(*cqe, out);
      } else {
        out.next = on_receive_error(*qp, *cqe, out);
      }
    }
    reader_.pop();
  }
  // A failure that was just read is flushed in the same poll.
  if (unusual_.load(std::memory_order_relaxed)) [[unlikely]]
    out.next = flush(out);
  return static_cast<std::size_t>(out.next - completions.data());
}

std::size_t CompletionQueue::drain_unusual(std::span<ibv_wc> completions) noexcept {
  if (alerted_.exchange(false)) {
    routes_.for_each([](const Routes::Route& route) { route.qp->act_on_reports(); });
  }
  if (!overflowed_) return drain(completions);
  ibv_wc* const first = completions.data();
  return static_cast<std::size_t>(flush({first, first + completions.size()}) - first);
}

// With room left in `out`, no CQE is waiting that could still report a success.
ibv_wc* CompletionQueue::flush(Completions out) noexcept {
  const hw::Fault cause = overflowed_ ? kCqOverflow : hw::Fault::flushed_by_driver;
  bool done = !overflowed_;
  for (const Side side : {Side::send, Side::receive}) {
    std::erase_if(to_flush_[raw(side)], [&](QueuePair* qp) {
      const bool flushed = side == Side::send ? qp->send_.requests().flush(cause, out)
                                              : qp->receive_.requests().flush(cause, out);
      qp->flush_due_[raw(side)] = !flushed;
      done = done && flushed;
      return flushed;
    });
  }
  if (done) {
    unusual_ = false;
    if (alerted_) unusual_ = true;  // an alert came in between
  }
  return out.next;
}

// CQEs are lost, so nothing more can be known about any request that completes here.
void CompletionQueue::on_overflow() noexcept {
  overflowed_ = true;
  unusual_ = true;
  routes_.for_each([this](const Routes::Route& route) {
    if (route.qp->state_ == IBV_QPS_RESET) return;
    if (route.qp->state_ != IBV_QPS_ERR) stop_(*route.qp);
    route.qp->flush_without_device();
  });
}

void CompletionQueue::make_room() {
  routes_.make_room(kRoutesPerQp);
  for (std::vector<QueuePair*>& list : to_flush_) list.reserve(routes_.capacity() / 4);
}

void CompletionQueue::attach(QueuePair& qp, Side side) noexcept {
  for_each_source(qp.send_, qp.receive_, side, [&](hw::CqeSource source) {
    routes_.add({.qp = &qp, .source = source, .side = side});
  });
}

void CompletionQueue::detach(QueuePair& qp, Side side) noexcept {
  for_each_source(qp.send_, qp.receive_, side,
                  [&](hw::CqeSource source) { routes_.remove(source); });
}

// Positions start again after RESET, and ids are used again, so an old CQE could pass for new.
void CompletionQueue::forget(QueuePair& qp, Side side) noexcept {
  reader_.for_each_unread([&](hw::Cqe& cqe) {
    const Routes::Route& route = routes_.find(source_of(cqe));
    if (route.qp == &qp && route.side == side) cqe.kind = raw(hw::CqeType::nothing);
  });
  if (half_retired_ == &qp.send_) half_retired_ = nullptr;
  if (std::exchange(qp.flush_due_[raw(side)], false)) std::erase(to_flush_[raw(side)], &qp);
}

void CompletionQueue::flush_later(QueuePair& qp, Side side) noexcept {
  if (!std::exchange(qp.flush_due_[raw(side)], true)) to_flush_[raw(side)].push_back(&qp);
  unusual_ = true;
}

void CompletionQueue::alert() noexcept {
  alerted_ = true;
  unusual_ = true;
}

}  // namespace manaq::queues
