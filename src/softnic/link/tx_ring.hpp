#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <utility>

#include "base/clock.hpp"
#include "base/immovable.hpp"
#include "bus/pages.hpp"
#include "softnic/link/peer.hpp"
#include "softnic/link/ring.hpp"

namespace manaq::softnic {

// Sends `Peer::kWake`, and never waits. False if it has not gone.
bool wake(int socket) noexcept;

// A ring to one queue of a peer. Its writer sees to it that what it publishes is read: it wakes a
// reader that sleeps, and calls on the peer's adapter if the frames lie unread all the same.
class TxRing : Immovable {
 public:
  struct Flow {
    friend bool operator==(Flow, Flow) = default;

    bool is_stalled = false;    // the reader has stopped, with frames unread
    bool is_abandoned = false;  // it is so far behind that datagrams no longer wait for room
  };

  TxRing(std::shared_ptr<bus::Pages> memory, Peer& peer, QueueIndex to, bool omits_icrc) noexcept
      : writer(memory->bytes().data()),
        sleep_word_(peer.directory.sleep_words[to]),
        omits_icrc_(omits_icrc),
        to_(to),
        peer_(peer),
        memory_(std::move(memory)) {}

  [[nodiscard]] Peer& peer() const noexcept { return peer_; }
  [[nodiscard]] QueueIndex to() const noexcept { return to_; }
  [[nodiscard]] bool omits_icrc() const noexcept { return omits_icrc_; }
  [[nodiscard]] Flow flow() const noexcept { return flow_; }
  // The reader is known to have read all that was published before this time.
  [[nodiscard]] Time read_until(Time now) const noexcept { return is_watched ? read_until_ : now; }

  // After a commit. With no fence between, it may miss a reader that is just falling asleep.
  void wake_reader() noexcept {
    if (sleep_word_.load(std::memory_order_relaxed) != woken_) [[unlikely]]
      wake_sleeper();
  }
  // Mends that, if anything is unread.
  void wake_missed_reader() noexcept;
  // For as long as frames may be unread. False once none is.
  [[nodiscard]] bool watch(Time now) noexcept;
  // Gives back all but its first pages, if nothing has been sent since `time`. Returns by how much
  // it has shrunk.
  std::uint32_t shrink_if_idle_since(Time time) noexcept;

  RingWriter writer;
  // For the queue's lists.
  TxRing* next_pushed = nullptr;
  bool is_pushed = false;
  bool is_watched = false;
  std::optional<std::uint32_t> grown_in_lap;

 private:
  [[gnu::noinline]] void wake_sleeper() noexcept;

  const Directory::SleepWord& sleep_word_;
  std::uint32_t woken_ = 0;  // the sleep word that has been acted on
  bool omits_icrc_;
  Flow flow_;
  QueueIndex to_;
  bool has_called_ = false;  // since the reader last moved
  ring::Position seen_;
  std::optional<Time> moved_at_;
  Time read_until_{};
  ring::Position mark_;  // the end, at `marked_at_`
  Time marked_at_{};
  Time next_check_{};
  Time next_call_{};
  Peer& peer_;
  std::shared_ptr<bus::Pages> memory_;
};

}  // namespace manaq::softnic
