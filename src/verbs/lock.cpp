#include "verbs/lock.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/backoff.hpp"
#include "base/membarrier.hpp"
#include "base/uncancellable.hpp"

namespace manaq::verbs {

Lock::Lock() noexcept : may_be_biased_(enable_membarrier()) {}

bool Lock::end_bias() noexcept {
  if (bias_.load(std::memory_order_relaxed) != nullptr) {
    ended_bias_ = bias_.exchange(nullptr);
    // After this, that thread either shows in its claim or sees that the bias has ended.
    if (ended_bias_->thread != this_thread()) membarrier();
  }
  if (ended_bias_ != nullptr && ended_bias_->is_inside.load(std::memory_order_acquire))
    return false;
  ended_bias_ = nullptr;
  return true;
}

void Lock::enter() noexcept {
  holders_claim_ = nullptr;
  if (std::exchange(last_thread_, this_thread()) != this_thread()) turns_ = 0;
  enter_library();
}

bool Lock::try_by_exchange() noexcept {
  if (waiting_.load(std::memory_order_relaxed) != 0 ||
      held_.exchange(true, std::memory_order_acquire))
    return false;
  const bool is_free = end_bias();
  is_free ? enter() : held_.store(false, std::memory_order_release);
  return is_free;
}

void Lock::unlock_by_exchange() noexcept {
  if (++turns_ % kTurnsBeforeBias == 0 && may_be_biased_) {
    auto* const claim = std::ranges::find_if(claims_, [](const Claim& one) {
      return one.thread == nullptr || one.thread == this_thread();
    });
    if (claim != claims_.end()) {
      if (claim->thread == nullptr) claim->thread = this_thread();
      bias_.store(claim, std::memory_order_release);
    }
  }
  held_.store(false, std::memory_order_release);
}

// A post or a poll is over sooner than a sleep; a command or a preempted holder is not.
void Lock::wait() noexcept {
  using namespace std::chrono_literals;
  ++waiting_;
  const std::scoped_lock first_in_line(line_);
  const Backoff backoff({.spin = 50us, .shortest = 20us, .longest = 20us});
  const auto pause = [&] {
    const Uncancellable uncancellable;
    backoff.yield_or_sleep();
  };
  while (held_.exchange(true, std::memory_order_acquire)) pause();
  while (!end_bias()) pause();
  --waiting_;
  enter();
}

}  // namespace manaq::verbs
