#include "softnic/transport/scheduler.hpp"

#include <bit>

#include "softnic/transport/queue_pair.hpp"

namespace manaq::softnic {

void Scheduler::add(std::size_t receives) {
  watched_.reserve(std::bit_ceil(qps_ + 1));
  writer_.deferred().make_room(receives);
  ++qps_;
}

void Scheduler::remove(Scheduled& qp, std::size_t receives) noexcept {
  --qps_;
  writer_.deferred().give_back_room(receives);
  if (qp.watched_) std::erase(watched_, &qp);
  if (!qp.ready_) return;
  unpark();
  Scheduled** link = &first_ready_;
  while (*link != &qp) link = &(*link)->next_ready_;
  *link = qp.next_ready_;
  if (*link == nullptr) ready_end_ = link;
}

bool Scheduler::fill_burst(unsigned& visits) noexcept {
  // The round ends where the room did, so that the next room goes to whoever has waited longest.
  for (const Scheduled* first_denied = nullptr; first_ready_ != first_denied && visits != 0;) {
    --visits;
    auto& qp = static_cast<QueuePair&>(*first_ready_);
    first_ready_ = qp.next_ready_;
    if (first_ready_ == nullptr) ready_end_ = &first_ready_;
    qp.ready_ = false;
    const std::uint32_t room_before = writer_.room();
    if (qp.transmit()) continue;

    // Its turn may have scheduled it again, and it can be in only one list.
    if (qp.has_stalled_route() && !qp.ready_) [[unlikely]] {
      qp.ready_ = true;
      qp.next_ready_ = std::exchange(first_parked_, &qp);
      continue;
    }
    // It ran out of room. It goes to the back, so that the others get their turn.
    schedule(qp);
    if (writer_.room() != room_before) return true;
    if (first_denied == nullptr) first_denied = &qp;
  }
  return false;
}

void Scheduler::unpark() noexcept {
  while (first_parked_ != nullptr) {
    Scheduled& qp = *std::exchange(first_parked_, first_parked_->next_ready_);
    qp.ready_ = false;
    schedule(qp);
  }
}

void Scheduler::start_watching(Scheduled& qp) noexcept {
  qp.watched_ = true;
  watched_.push_back(&qp);
}

void Scheduler::scan_timers() noexcept {
  // They are looked at this often, and less often when there are many.
  constexpr Time kInterval = std::chrono::microseconds(1);
  constexpr Time kIntervalPerQp = std::chrono::nanoseconds(250);
  next_scan_ = now() + kInterval + kIntervalPerQp * watched_.size();
  writer_.expire(now_);
  if (port_.run_timers(now_)) unpark();
  std::erase_if(watched_, [&](Scheduled* qp) {
    qp->watched_ = static_cast<QueuePair*>(qp)->tick(now_);
    return !qp->watched_;
  });
}

}  // namespace manaq::softnic
