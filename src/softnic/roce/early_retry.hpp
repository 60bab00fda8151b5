#pragma once

#include <algorithm>
#include <chrono>
#include <optional>
#include <utility>

#include "base/psn.hpp"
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
  void restart(Psn unacked) noexcept {
    if (!std::exchange(retried_, false)) {
      if (backed_off_until_ && unacked > *backed_off_until_) backed_off_until_.reset();
      usual_ = std::max(silence_, usual_ - usual_ / 16);
      patience_ = std::max(backed_off_until_ ? patience_ : kLeastPatience, 3 * usual_);
    }
    silence_ = {};
  }

  // Each time that it is due, the patience doubles. It stays so until a new packet has made a whole
  // round trip: needless retries lengthen a queue, and would otherwise keep causing more.
  [[nodiscard]] bool due(Time now, Time silence, Psn sent_end) noexcept {
    silence_ = silence;
    if (std::exchange(saw_loss_, false)) lossy_until_ = now + kRemembersLossFor;
    if (now >= lossy_until_ || silence < patience_) return false;
    patience_ = 2 * silence;
    backed_off_until_ = sent_end;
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
  std::optional<Psn> backed_off_until_;
  bool saw_loss_ = false;
  bool retried_ = false;
};

}  // namespace manaq::softnic
