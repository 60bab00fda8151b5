#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <list>
#include <map>
#include <memory>
#include <span>

#include "base/immovable.hpp"
#include "manaq/completion_queue.hpp"
#include "manaq/shared_receive_queue.hpp"
#include "verbs/shard.hpp"

namespace manaq::verbs {

// The device's CQs behind one CQ of the program's.
//
// A program leaves room only for signalled requests, but MANA writes entries for others too, and
// its CQs may be small. So each work queue books all that it can have unread, and a CQ is added
// when none has that much left. It needs its group's lock.
class NativeCqs : Immovable {
 public:
  struct Queue {
    const manaq::Context* context;
    CompletionQueue cq;
    std::uint32_t booked = 0;
  };

  class Booking : Immovable {
   public:
    // A new CQ also gets room for the `next` entries, if it can. Throws Error.
    Booking(NativeCqs& owner, const manaq::Context& context, std::uint32_t entries,
            std::uint32_t next = 0);
    // The queue pair is gone, and its unread entries have been polled away.
    ~Booking();

    [[nodiscard]] const CompletionQueue& cq() const noexcept { return queue_.cq; }

   private:
    NativeCqs& owner_;
    std::uint32_t entries_;
    Queue& queue_;
  };

  NativeCqs(const QueueGroup& group, std::uint32_t largest, std::uint32_t expected) noexcept
      : group_(group), largest_(largest), expected_(expected) {}

  // For the receives that one more queue pair takes from `shared`. Throws Error.
  [[nodiscard]] std::shared_ptr<const Booking> book_for(const SharedReceiveQueue& shared,
                                                        const manaq::Context& context);

  [[nodiscard]] std::size_t poll(std::span<ibv_wc> completions) noexcept {
    if (queues_.size() == 1) [[likely]]
      return queues_.front().cq.poll(completions);
    return poll_in_turn(completions);
  }
  void arm() noexcept;
  [[nodiscard]] std::uint64_t solicited() const noexcept;

 private:
  [[nodiscard]] std::size_t poll_in_turn(std::span<ibv_wc> completions) noexcept;
  [[nodiscard]] Queue& book(const manaq::Context& context, std::uint32_t entries,
                            std::uint32_t next);
  void drop_unused() noexcept;

  const QueueGroup& group_;
  std::uint32_t largest_;
  std::uint32_t expected_;
  std::list<Queue> queues_;
  std::map<std::uint32_t, std::weak_ptr<const Booking>> shared_;  // by SRQ number
};

}  // namespace manaq::verbs
