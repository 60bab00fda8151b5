#include "verbs/native_cqs.hpp"

#include <algorithm>

namespace manaq::verbs {

NativeCqs::Booking::Booking(NativeCqs& owner, const manaq::Context& context, std::uint32_t entries,
                            std::uint32_t next)
    : owner_(owner),
      entries_(std::min(entries, owner.largest_)),
      queue_(owner.book(context, entries_, next)) {}

NativeCqs::Booking::~Booking() {
  queue_.booked -= entries_;
  owner_.drop_unused();
}

// All its queue pairs share one booking. A queue that is deeper than a CQ is one that the driver
// lends out, so each has only a few of its receives.
std::shared_ptr<const NativeCqs::Booking> NativeCqs::book_for(const SharedReceiveQueue& shared,
                                                              const manaq::Context& context) {
  if (shared.options().max_wr > largest_)
    return std::make_shared<Booking>(*this, context, SharedReceiveQueue::kMostLent);
  std::erase_if(shared_, [](const auto& entry) { return entry.second.expired(); });
  std::shared_ptr<const Booking> booking = shared_[shared.number()].lock();
  if (booking == nullptr)
    booking = std::make_shared<Booking>(*this, context, shared.options().max_wr);
  shared_[shared.number()] = booking;
  return booking;
}

NativeCqs::Queue& NativeCqs::book(const manaq::Context& context, std::uint32_t entries,
                                  std::uint32_t next) {
  // Each CQ costs every poll some time, so they are few: a QP's two sides share one if they can,
  // and a new one is much larger than the rest.
  constexpr std::uint32_t kGrowth = 4;
  const std::uint32_t room = entries + next <= largest_ ? entries + next : entries;
  auto found = std::ranges::find_if(queues_, [&](const Queue& queue) {
    return queue.context == &context && queue.cq.entries() - queue.booked >= room;
  });
  if (found == queues_.end()) {
    std::uint32_t size = std::max(room, expected_);
    for (const Queue& queue : queues_) {
      if (queue.booked != 0) size = std::max(size, kGrowth * queue.cq.entries());
    }
    found = queues_.insert(found, {&context, CompletionQueue(context, std::min(size, largest_))});
  }
  found->booked += entries;
  drop_unused();
  return *found;
}

// One stays for the next queue pair, unless it is in another shard, whose lock may change.
void NativeCqs::drop_unused() noexcept {
  for (auto next = queues_.begin(); next != queues_.end();) {
    const bool stays = queues_.size() == 1 && next->context == &group_.shard().context();
    next = next->booked == 0 && !stays ? queues_.erase(next) : std::next(next);
  }
}

// Each that has had its turn goes to the back, so that a busy one starves none.
[[gnu::noinline]] std::size_t NativeCqs::poll_in_turn(std::span<ibv_wc> completions) noexcept {
  std::size_t count = 0;
  for (std::size_t left = queues_.size(); left != 0 && count < completions.size(); --left) {
    count += queues_.front().cq.poll(completions.subspan(count));
    queues_.splice(queues_.end(), queues_, queues_.begin());
  }
  return count;
}

std::uint64_t NativeCqs::solicited() const noexcept {
  std::uint64_t total = 0;
  for (const Queue& queue : queues_) total += queue.cq.solicited();
  return total;
}

void NativeCqs::arm() noexcept {
  for (Queue& queue : queues_) queue.cq.arm();
}

}  // namespace manaq::verbs
