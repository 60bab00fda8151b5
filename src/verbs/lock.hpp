#pragma once

#include <array>
#include <atomic>
#include <cstdint>
#include <mutex>

#include "base/immovable.hpp"
#include "verbs/sanitizers.hpp"

namespace manaq::verbs {

[[nodiscard]] inline const void* this_thread() noexcept { return &in_library; }

// A biased lock. An exchange would wait until the last post's frame has reached the other core, so
// a thread that has taken the lock many times in a row goes on with plain stores. Any other thread
// ends that bias with a membarrier. No poller starves the others: while anyone waits, newcomers
// queue up too.
class Lock : Immovable {
 public:
  static constexpr std::uint32_t kTurnsBeforeBias = 4096;

  Lock() noexcept;

  [[nodiscard]] bool try_lock() noexcept { return try_by_bias() || try_by_exchange(); }
  void lock() noexcept {
    if (!try_lock()) [[unlikely]]
      wait();
  }
  void unlock() noexcept {
    leave_library();
    if (Claim* const claim = holders_claim_; claim != nullptr) [[likely]]
      return claim->is_inside.store(false, std::memory_order_release);
    unlock_by_exchange();
  }

 private:
  // A thread keeps its own for good: it may be late to see that its bias has ended.
  struct Claim {
    const void* thread = nullptr;
    std::atomic<bool> is_inside = false;
  };

  [[nodiscard]] bool try_by_bias() noexcept {
    Claim* const claim = bias_.load(std::memory_order_acquire);
    if (claim == nullptr || claim->thread != this_thread() ||
        claim->is_inside.load(std::memory_order_relaxed)) [[unlikely]]
      return false;
    claim->is_inside.store(true, std::memory_order_relaxed);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    if (bias_.load(std::memory_order_acquire) != claim) [[unlikely]] {
      claim->is_inside.store(false, std::memory_order_release);
      return false;
    }
    holders_claim_ = claim;
    enter_library();
    return true;
  }
  [[nodiscard, gnu::noinline]] bool try_by_exchange() noexcept;
  [[gnu::noinline]] void unlock_by_exchange() noexcept;
  [[gnu::noinline]] void wait() noexcept;
  // With `held_` taken. False while the thread that had the bias is still inside.
  [[nodiscard]] bool end_bias() noexcept;
  void enter() noexcept;

  std::atomic<Claim*> bias_ = nullptr;
  Claim* holders_claim_ = nullptr;  // null if it has `held_`
  std::array<Claim, 8> claims_;
  std::atomic<bool> held_ = false;
  std::atomic<std::uint32_t> waiting_ = 0;
  std::mutex line_;
  // `held_` guards these.
  Claim* ended_bias_ = nullptr;
  const void* last_thread_ = nullptr;
  std::uint32_t turns_ = 0;
  bool may_be_biased_;
};

}  // namespace manaq::verbs
