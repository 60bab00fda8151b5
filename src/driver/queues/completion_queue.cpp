#include "driver/queues/completion_queue.hpp"

#include <unistd.h>

#include <algorithm>
#include <utility>

#include "driver/queues/queue_pair.hpp"

namespace manaq::queues {
namespace {

constexpr std::size_t kRoutesPerQp = hw::rc_queues;

// The work queues whose CQEs belong to one side of a queue pair.
template <class Visitor>
void for_each_source(const SendQueue& send, const ReceiveQueue& receive, Side side, Visitor visit) {
  const auto beside_send = [&](hw::RcQueue queue) {
    return hw::from_send_queue(hw::QueueId{raw(send.id()) + hw::kIdInGroup[queue]});
  };
  if (side == Side::send) {
    visit(hw::from_send_queue(send.id()));
    if (send.is_rc()) visit(hw::from_receive_queue(send.read_id()));
    if (send.is_rc()) visit(beside_send(hw::rc_memory));
  } else {
    visit(hw::from_receive_queue(receive.id()));
    if (send.is_rc()) visit(beside_send(hw::rc_respond));
  }
}

hw::CqeSource source_of(std::uint32_t tag) noexcept {
  return hw::CqeSource{hw::cqe::Source::of(tag)};
}

// Of a receive from the device's shared queue.
std::uint32_t tag_in(const hw::Cqe& cqe) noexcept {
  return cqe.position / hw::extension::position_of(1);
}

}  // namespace

CompletionQueue::CompletionQueue(Ring ring, bus::DoorbellPage page,
                                 std::function<void(QueuePair&)> stop, Now now)
    : reader_(ring, page), stop_(std::move(stop)), now_(now) {}

inline void CompletionQueue::after_retiring(QueuePair& qp, Completions& out) noexcept {
  qp.send_.publish_retired();
  if (qp.send_.has_more_to_retire()) {
    half_retired_ = &qp;
  } else if (qp.send_.has_failure()) [[unlikely]] {
    out.next = on_send_error(qp, out);
  } else {
    qp.send_.await_progress();
  }
}

inline void CompletionQueue::read_sends(QueuePair& qp, CqReader::Run& run,
                                        Completions& out) noexcept {
  do {
    qp.send_.note(run.entry());
    qp.send_.retire(out);
  } while (run.advance(!out.full() && !qp.send_.has_failure()));
  after_retiring(qp, out);
}

inline void CompletionQueue::read_receives(QueuePair& qp, CqReader::Run& run,
                                           Completions& out) noexcept {
  do {
    if (!qp.receive_.complete(run.entry(), out)) [[unlikely]]
      out.next = on_other_receive(qp, run.entry(), out);
  } while (run.advance(!out.full()));
}

// A CQE that names no queue, or that its queue cannot place, is passed over.
inline void CompletionQueue::drain(Completions& out) noexcept {
  const auto read = [&](CqReader::Run& run) {
    const Routes::Route* route = routes_.find(source_of(run.tag()));
    if (route == nullptr) [[unlikely]] {
      run.advance(false);
    } else if (route->side == Side::send) {
      read_sends(*route->qp, run, out);
    } else {
      read_receives(*route->qp, run, out);
    }
  };
  if (half_retired_ != nullptr) {
    QueuePair& qp = *std::exchange(half_retired_, nullptr);
    qp.send_.retire(out);
    after_retiring(qp, out);
  }
  while (!out.full()) {
    if (reader_.read_run(read)) continue;
    if (reader_.overflowed()) [[unlikely]]
      on_overflow();
    // A failure that was just read is flushed in the same poll.
    if (unusual_.load(std::memory_order_relaxed)) [[unlikely]]
      out.next = flush(out);
    break;
  }
}

[[gnu::flatten]] std::size_t CompletionQueue::poll(std::span<ibv_wc> completions) noexcept {
  reader_.page().lend();
  const bool unusual = unusual_.load(std::memory_order_relaxed);
  if (unusual) [[unlikely]] {
    act_on_alerts();
  } else if (reader_.empty() && half_retired_ == nullptr) {
    return 0;
  }
  Completions out{completions.data(), completions.data() + completions.size()};
  if (unusual && overflowed_) [[unlikely]] {
    out.next = flush(out);
  } else if (!out.full()) {
    drain(out);
  }
  return static_cast<std::size_t>(out.next - completions.data());
}

// Here and on the receive side, an error that belongs to no request is left to the device's event.
ibv_wc* CompletionQueue::on_send_error(QueuePair& qp, Completions out) noexcept {
  auto& requests = qp.send_.requests();
  if (!requests.device_has_work()) {
    qp.send_.take_failure();
    qp.send_.await_progress();
  } else if (out.full()) {
    half_retired_ = &qp;
  } else {
    requests.fail_oldest(qp.send_.take_failure(), out);
    fail(qp);
  }
  return out.next;
}

// It has failed, was solicited, or has come from a shared queue.
ibv_wc* CompletionQueue::on_other_receive(QueuePair& qp, const hw::Cqe& entry,
                                          Completions out) noexcept {
  hw::Cqe cqe = entry;
  const bool has_failed = hw::cqe::Type::of(cqe.kind) == raw(hw::CqeType::error);
  const bool is_solicited = (cqe.kind & hw::extension::kSolicitedCqe) != 0;
  cqe.kind &= ~hw::extension::kSolicitedCqe;
  ReceiveQueue& own = qp.receive_;
  if (!has_failed && !own.is_success(cqe)) return out.next;

  std::optional<std::uint64_t> wr_id;
  if (qp.shared_ != nullptr && qp.lender() == nullptr) {
    wr_id = qp.shared_->release(tag_in(cqe));
    if (wr_id && has_failed) *out.next++ = failure(*wr_id, qp.number(), fault_of(cqe));
    if (wr_id && has_failed) fail(qp);
  } else if (has_failed && own.requests().device_has_work()) {
    qp.fail_oldest_receive(fault_of(cqe), out);
    fail(qp);
  } else if (!has_failed && own.is_for_oldest(cqe)) {
    wr_id = own.retire_oldest();
    if (qp.shared_ != nullptr) wr_id = qp.shared_->release(*wr_id);
    // The rest are with other queue pairs, so a program that waits for the limit must post now.
    if (qp.shared_ != nullptr && !qp.lender()->note_used(*qp.borrower_)) qp.shared_->reach_limit();
  }
  if (has_failed || !wr_id) return out.next;
  own.report(cqe, *wr_id, out);
  solicited_ += is_solicited ? 1 : 0;
  return out.next;
}

// rdma-core: handle_error_cqe, which moves the queue pair to ERR too.
void CompletionQueue::fail(QueuePair& qp) noexcept {
  if (qp.state_ != IBV_QPS_ERR) stop_(qp);
  qp.enter_error();
}

void CompletionQueue::act_on_alerts() noexcept {
  if (asked_.load(std::memory_order_relaxed)) {
    poller_ = gettid();
    asked_ = false;
  }
  if (alerted_.exchange(false)) {
    routes_.for_each([](const Routes::Route& route) { route.qp->act_on_reports(); });
  }
}

// Whether the device has nothing more to say about this side's requests. No CQE is waiting.
bool CompletionQueue::may_flush(QueuePair& qp, Side side) const noexcept {
  const bool device_has_work = side == Side::send ? qp.send_.requests().device_has_work()
                                                  : qp.receive_.requests().device_has_work();
  // The CQE may have come while this thread did not run, so the ring is read after the clock.
  return !device_has_work || !qp.error_cqes_due_ ||
         (now_() >= *qp.error_cqes_due_ && (overflowed_ || reader_.empty()));
}

ibv_wc* CompletionQueue::flush(Completions out) noexcept {
  const hw::Fault cause = overflowed_ ? kCqOverflow : hw::Fault::flushed_by_driver;
  for (const Side side : {Side::send, Side::receive}) {
    std::erase_if(to_flush_[raw(side)], [&](QueuePair* qp) {
      if (!may_flush(*qp, side)) return false;
      auto& receives = qp->receive_.requests();
      while (side == Side::receive && !receives.empty() && !out.full())
        qp->fail_oldest_receive(cause, out);
      const bool flushed =
          side == Side::send ? qp->send_.requests().flush(cause, out) : receives.empty();
      qp->is_listed_[raw(side)] = !flushed;
      return flushed;
    });
  }
  if (!overflowed_ && std::ranges::all_of(to_flush_, std::ranges::empty)) {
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
    fail(*route.qp);
    route.qp->flush_without_device();
  });
}

void CompletionQueue::make_room() {
  routes_.make_room(kRoutesPerQp);
  for (std::vector<QueuePair*>& list : to_flush_) list.reserve(routes_.capacity() / 2);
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
    const Routes::Route* route = routes_.find(source_of(cqe.tag));
    if (route == nullptr || route->qp != &qp || route->side != side) return;
    if (side == Side::receive && qp.shared_ != nullptr && qp.lender() == nullptr)
      qp.shared_->release(tag_in(cqe));
    cqe.kind = raw(hw::CqeType::nothing);
    cqe.tag &= hw::Owner::kMask;  // no queue has the id 0
  });
  if (half_retired_ == &qp) half_retired_ = nullptr;
  if (std::exchange(qp.is_listed_[raw(side)], false)) std::erase(to_flush_[raw(side)], &qp);
}

void CompletionQueue::flush_later(QueuePair& qp, Side side) noexcept {
  if (!std::exchange(qp.is_listed_[raw(side)], true)) to_flush_[raw(side)].push_back(&qp);
  unusual_ = true;
  wake();
}

void CompletionQueue::arm() noexcept {
  reader_.arm();
  armed_ = true;
  const bool flushing = !std::ranges::all_of(to_flush_, std::ranges::empty);
  if (flushing || half_retired_ != nullptr || alerted_ || (!overflowed_ && !reader_.empty()))
    wake();
}

void CompletionQueue::wake() noexcept {
  if (std::exchange(armed_, false) && wake_) wake_();
}

void CompletionQueue::alert() noexcept {
  alerted_ = true;
  unusual_ = true;
}

}  // namespace manaq::queues
