#pragma once

#include <algorithm>
#include <chrono>
#include <utility>

#include "softnic/clock.hpp"

namespace manaq::softnic {

// When to send a packet again ahead of the ACK timeout, using up no retry.
//
// Only a timeout finds a lost last packet or a lost NAK, and users set the ACK timeout to outlast a
// stalled peer. So for a while after a loss, a silence well beyond the usual ones counts as
// another.
class EarlyRetry {
 public:
  void note_loss() noexcept { saw_loss_ = true; }

  // A new silence starts. The last one shows what is usual, unless a retry may have ended it.
  void restart() noexcept {
    if (!std::exchange(retried_, false)) {
      usual_ = std::max(silence_, usual_ - usual_ / 16);
      patience_ = std::max(kLeastPatience, 3 * usual_);
    }
    silence_ = {};
  }

  // Each time that it is due, the patience doubles.
  [[nodiscard]] bool due(Time now, Time silence) noexcept {
    silence_ = silence;
    if (std::exchange(saw_loss_, false)) lossy_until_ = now + kRemembersLossFor;
    if (now >= lossy_until_ || silence < patience_) return false;
    patience_ = 2 * silence;
    retried_ = true;
    return true;
  }

  void note_timeout() noexcept { retried_ = true; }

 private:
  static constexpr Time kLeastPatience = std::chrono::microseconds(50);
  static constexpr Time kRemembersLossFor = std::chrono::seconds(2);

  Time silence_{};
  Time usual_{};
  Time patience_ = kLeastPatience;
  Time lossy_until_{};
  bool saw_loss_ = false;
  bool retried_ = false;
};

}  // namespace manaq::softnic
