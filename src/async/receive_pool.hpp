#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <cstdint>
#include <deque>
#include <optional>
#include <unordered_map>

#include "async/reactor.hpp"
#include "base/scope_exit.hpp"
#include "manaq/message.hpp"
#include "manaq/shared_receive_queue.hpp"

namespace manaq::async {

// A receive that an inbox has posted, and then its message until the program takes that.
struct Receive {
  // The lowest bit tells it from a Request.
  [[nodiscard]] static bool is_named_by(std::uint64_t wr_id) noexcept { return (wr_id & 1) != 0; }
  [[nodiscard]] static Receive& named(std::uint64_t wr_id) noexcept {
    return *reinterpret_cast<Receive*>(wr_id - 1);
  }
  [[nodiscard]] std::uint64_t wr_id() noexcept {
    return reinterpret_cast<std::uintptr_t>(this) + 1;
  }

  Receive* next = nullptr;
  Inbox* inbox = nullptr;  // null while the device's shared queue has it
  ReceivePool* pool = nullptr;
  Buffer buffer;
  std::uint32_t bytes = 0;
  std::uint32_t immediate = 0;  // or the key that was invalidated, as in an ibv_wc
  std::uint16_t flags = 0;
  bool written = false;
};

// The receives of one inbox, or of several. A device that has shared receive queues gets them in
// one. On any other, each inbox posts its own: one, and more as far as the pool has them to spare.
class ReceivePool final : public Closable {
 public:
  ReceivePool(Reactor& reactor, const InboxOptions& options);
  ~ReceivePool();
  // Gives it a queue on the device. Throws Error.
  Task<> create_queue();

  [[nodiscard]] const InboxOptions& options() const noexcept { return options_; }
  [[nodiscard]] bool is_shared() const noexcept { return options_.shared_receives != 0; }
  [[nodiscard]] const SharedReceiveQueue* queue() const noexcept {
    return queue_ ? &*queue_ : nullptr;
  }
  // Where that queue's receives complete.
  [[nodiscard]] Completions::Queue* completions() const noexcept { return booking_.queue; }

  // To a queue pair, which has room, or to the shared queue. Throws if memory is short.
  template <class Queue>
  void post(Queue& queue, Inbox* inbox, std::uint32_t& due);
  void give_back(Receive& receive) noexcept {
    if (++spares_ > most_spares_) [[unlikely]]
      receive.buffer = {};
    receive.next = std::exchange(spare_, &receive);
  }

  // These are for a queue on the device.
  void add(std::uint32_t qp_number, Inbox& inbox) { inboxes_.emplace(qp_number, &inbox); }
  void remove(std::uint32_t qp_number) noexcept { inboxes_.erase(qp_number); }
  // Finds the inbox of a receive that has completed. If there is none, it takes the receive back.
  [[nodiscard]] Inbox* claim(Receive& receive, std::uint32_t qp_number) noexcept;
  // A receive is replaced at once, unless its inbox is overfull: else memory would have no bound.
  void withhold() noexcept { ++withheld_; }
  void release(std::uint32_t withheld) noexcept { withheld_ -= withheld; }
  [[nodiscard]] bool is_mostly_withheld() const noexcept { return 2 * withheld_ > size_; }
  void refill() noexcept;

  // These are for a pool without one. An inbox's next window, after a message.
  [[nodiscard]] std::uint32_t adjust(std::uint32_t window, std::uint32_t largest) noexcept;
  void take_back(std::uint32_t window) noexcept { lent_ -= window - 1; }

 private:
  void close(std::string_view /*why*/) noexcept override {}
  void orphan() noexcept override { reactor_ = nullptr; }
  [[nodiscard]] Receive& take();
  [[gnu::noinline]] void grow();

  Reactor* reactor_;
  InboxOptions options_;
  Receive* spare_ = nullptr;
  std::uint32_t spares_ = 0;
  std::uint32_t most_spares_;  // that keep their buffer
  std::uint32_t size_;
  std::uint32_t posted_ = 0;
  std::uint32_t withheld_ = 0;
  std::uint32_t lent_ = 0;
  std::deque<Receive> receives_;
  std::unordered_map<std::uint32_t, Inbox*> inboxes_;
  Timer retry_;
  Completions::Booking booking_;
  std::optional<SharedReceiveQueue> queue_;
};

// Its last message's buffer serves again, unless the program still has that.
inline Receive& ReceivePool::take() {
  if (spare_ == nullptr) [[unlikely]]
    grow();
  if (!Pool::is_only_user(spare_->buffer))
    spare_->buffer = reactor_->pool().take(options_.message_bytes);
  --spares_;
  return *std::exchange(spare_, spare_->next);
}

template <class Queue>
void ReceivePool::post(Queue& queue, Inbox* inbox, std::uint32_t& due) {
  auto& [sges, requests] = reactor_->receive_pools().batch;
  while (due != 0) {
    std::uint32_t count = 0;
    const ScopeExit post_what_is_there([&] {
      std::ignore = queue.post_recv(std::span(requests).first(count));
      due -= count;
    });
    for (const auto end = std::min<std::size_t>(due, requests.size()); count < end; ++count) {
      Receive& receive = take();
      receive.inbox = inbox;
      sges[count] = receive.buffer.sge();
      requests[count].wr_id = receive.wr_id();
    }
  }
}

}  // namespace manaq::async
