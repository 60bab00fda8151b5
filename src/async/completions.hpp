#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>
#include <list>

#include "base/immovable.hpp"
#include "manaq/completion_queue.hpp"
#include "manaq/queue_pair.hpp"
#include "manaq/task.hpp"
#include "manaq/waiting.hpp"

namespace manaq::async {

class Reactor;

// A worker's completion queues. Each queue pair books all the entries that it can need, so none
// overflows; when the first is booked out, there is another.
class Completions : Immovable {
 public:
  struct Queue {
    CompletionQueue cq;
    std::uint32_t booked = 0;
    bool is_retired = false;  // its device is lost
    bool has_more = false;    // the last poll has not emptied it
  };

  static constexpr std::uint32_t kBurst = 64;

  struct Booking {
    Queue* queue = nullptr;
    std::uint32_t entries = 0;
  };

  explicit Completions(Reactor& reactor);

  // Lowers depths that no completion queue of the device could hold.
  [[nodiscard]] QueuePairOptions fitted(QueuePairOptions options) const noexcept;
  [[nodiscard]] static std::uint32_t entries_for(const QueuePairOptions& options) noexcept;
  Task<Booking> book(std::uint32_t entries);
  void release(Booking booking) noexcept;
  [[nodiscard]] std::uint32_t first_entries() const noexcept;
  // Takes the first queue of a new context, and lets each old one go once it is empty.
  void start_over(CompletionQueue cq);

  // Completes a burst of operations from each queue. Returns whether there were any.
  bool reap() noexcept;
  void arm() noexcept;
  [[nodiscard]] std::size_t count() const noexcept { return queues_.size(); }

 private:
  Reactor& reactor_;
  std::uint32_t largest_;
  std::list<Queue> queues_;
  bool growing_ = false;
  Condition grown_;
  std::array<ibv_wc, kBurst> burst_{};
};

}  // namespace manaq::async
