#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <memory>
#include <optional>

#include "async/credits.hpp"
#include "async/receive_pool.hpp"
#include "manaq/memory.hpp"
#include "manaq/message.hpp"

namespace manaq::async {

// A connection's messages, from the device to the program. Up to a window of them wait here; each
// that the program takes makes room for another.
class Inbox final : detail::Deferred {
 public:
  // Up to `depth` messages wait.
  Inbox(Reactor& reactor, std::shared_ptr<ReceivePool> pool, std::uint32_t depth);
  ~Inbox();

  // These two are for the thread that sends commands. The word has a key of its own, so that a
  // peer sees no other connection's.
  void register_word(const ProtectionDomain& domain);
  void deregister_word() noexcept { word_region_.reset(); }
  void attach(AsyncQp& queues);
  [[nodiscard]] CreditSource source() const noexcept { return {word_region_->remote(), window_}; }
  [[nodiscard]] const ReceivePool& pool() const noexcept { return *pool_; }

  // Returns the inbox, if any, that now has a message for `resume_waiters`.
  [[nodiscard]] static Inbox* complete(const ibv_wc& completion) noexcept;
  void resume_waiters() noexcept;
  // At the end of a turn. `qp` is null once it takes no more receives.
  void refill(QueuePair* qp) noexcept {
    if (needs_refill_) post_due(qp);
  }
  [[nodiscard]] bool has_posted() const noexcept { return posted_ != 0; }
  // The device has given back all that it will.
  void finish() noexcept;

 private:
  friend class manaq::NextMessage;

  [[nodiscard]] bool has_answer() const noexcept { return oldest_ != nullptr || is_finished_; }
  [[nodiscard]] InboxMessage take() noexcept;
  [[nodiscard]] std::uint32_t withheld() const noexcept {
    return uses_shared_queue_ && unread_ > window_ ? unread_ - window_ : 0;
  }
  void ask_for_refill() noexcept;
  [[gnu::noinline]] void post_due(QueuePair* qp) noexcept;
  void publish(std::uint32_t limit) const noexcept;
  [[gnu::noinline]] void note_shared_arrival() noexcept;
  [[gnu::noinline]] void note_shared_taking() noexcept;
  [[gnu::cold, gnu::noinline]] void on_failure(Receive& receive, const ibv_wc& completion) noexcept;
  // It has been overfull for long.
  void run() override;

  Receive* oldest_ = nullptr;
  Receive** end_ = &oldest_;
  std::uint32_t unread_ = 0;
  std::uint32_t taken_ = 0;
  std::uint32_t posted_ = 0;  // to the queue pair's own queue
  std::uint32_t window_;
  std::uint32_t depth_;
  bool is_shared_;
  bool uses_shared_queue_;
  bool needs_refill_ = false;
  bool is_finished_ = false;
  AsyncQp* queues_ = nullptr;
  detail::ListNode waiters_;
  std::shared_ptr<ReceivePool> pool_;
  Buffer word_;
  std::optional<MemoryRegion> word_region_;
};

}  // namespace manaq::async
