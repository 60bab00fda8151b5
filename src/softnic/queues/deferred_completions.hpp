#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "base/psn.hpp"
#include "softnic/queues/notifying_queues.hpp"

namespace manaq::softnic {

// Holds the CQE of each RC receive until its acknowledgement has left. A program may end as soon as
// it has polled a message, and takes the adapter with it: the sender would then be told of a
// failure. A CQE waits in its queue pair's list, and then in that of the frames to be flushed.
class DeferredCompletions : Immovable {
  static constexpr std::uint32_t kNone = ~0U;

 public:
  class List {
   public:
    [[nodiscard]] bool empty() const noexcept { return first_ == kNone; }

   private:
    friend class DeferredCompletions;
    std::uint32_t first_ = kNone;
    std::uint32_t last_ = kNone;
  };

  // For so many more receives, so that the data path never allocates. Only what is used is touched.
  void make_room(std::size_t receives);
  void give_back_room(std::size_t receives) noexcept { receives_ -= receives; }
  // Only if a driver posts more receives than its ring holds, without waiting for their CQEs.
  [[nodiscard]] bool full() const noexcept {
    return free_ == kNone && entries_.size() == entries_.capacity();
  }

  // It must not be full.
  void add(List& list, CompletionQueue& cq, hw::CqeSource source, const CqeFields& cqe) noexcept {
    std::uint32_t index = free_;
    if (index == kNone) [[unlikely]] {
      index = extend();
    } else {
      free_ = entries_[index].next;
    }
    entries_[index] = {&cq, source, cqe, kNone};
    append(list, index, index);
  }

  void move_all(List& from, List& to) noexcept {
    if (!from.empty()) append(to, std::exchange(from.first_, kNone), from.last_);
  }
  // Those whose message ends before `end`.
  void move_before(Psn end, List& from, List& to) noexcept {
    if (from.empty()) return;
    if (Psn(entries_[from.last_].cqe.sequence) < end) [[likely]]
      return move_all(from, to);
    while (Psn(entries_[from.first_].cqe.sequence) < end) move_first(from, to);
  }
  // Those of one receive queue.
  void move_of(hw::CqeSource source, List& from, List& to) noexcept;

  void publish(List& list) noexcept {
    if (list.empty()) return;
    for (std::uint32_t index = list.first_; index != kNone; index = entries_[index].next) {
      const Entry& entry = entries_[index];
      entry.cq->push(entry.source, entry.cqe);
    }
    release(list);
  }
  // Tells `lost` where the WQE of each one starts, oldest first.
  template <class Lost>
  void discard(List& list, Lost lost) noexcept {
    if (list.empty()) return;
    for (std::uint32_t index = list.first_; index != kNone; index = entries_[index].next)
      lost(entries_[index].cqe.position);
    release(list);
  }

 private:
  struct Entry {
    CompletionQueue* cq;
    hw::CqeSource source;
    CqeFields cqe;
    std::uint32_t next;
  };

  [[gnu::noinline]] std::uint32_t extend() noexcept;
  void append(List& list, std::uint32_t first, std::uint32_t last) noexcept {
    (list.empty() ? list.first_ : entries_[list.last_].next) = first;
    list.last_ = last;
  }
  void release(List& list) noexcept {
    entries_[list.last_].next = std::exchange(free_, std::exchange(list.first_, kNone));
  }
  [[gnu::noinline]] void move_first(List& from, List& to) noexcept;

  std::vector<Entry> entries_;
  std::uint32_t free_ = kNone;
  std::size_t receives_ = 0;
};

}  // namespace manaq::softnic
