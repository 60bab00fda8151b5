#include "softnic/link/tx_ring.hpp"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>

namespace manaq::softnic {
namespace {

using namespace std::chrono_literals;

constexpr Time kBetweenChecks = 25us;
// Longer than a sleeping thread takes to wake.
constexpr Time kLongestUnread = 100us;
constexpr Time kBetweenCalls = 1ms;
constexpr Time kLongestStall = 200ms;
// Of a reader that moves, but too slowly.
constexpr Time kLongestDelay = 1s;

}  // namespace

// Not `send`, at which a thread that is being cancelled would unwind, from inside a post or a poll.
bool wake(int socket) noexcept {
  const int before = errno;
  const bool sent =
      syscall(SYS_sendto, socket, &Peer::kWake, 1, MSG_DONTWAIT | MSG_NOSIGNAL, nullptr, 0) == 1;
  errno = before;
  return sent;
}

void TxRing::wake_sleeper() noexcept {
  woken_ = sleep_word_.load(std::memory_order_relaxed);
  const auto sleeper = static_cast<Sleeper>(woken_ & Directory::SleepWord::kSleeperMask);
  if (sleeper == Sleeper::nobody) return;
  const auto own = peer_.wake_sockets.find(to_);
  if (sleeper != Sleeper::owner || own == peer_.wake_sockets.end() || !wake(own->second.get()))
    wake(peer_.socket);
}

void TxRing::wake_missed_reader() noexcept {
  if (sleep_word_.load(std::memory_order_relaxed) != woken_ &&
      writer.read_position() != writer.end())
    wake_sleeper();
}

bool TxRing::watch(Time now) noexcept {
  wake_missed_reader();
  if (!moved_at_) {
    moved_at_ = read_until_ = marked_at_ = now;
    mark_ = writer.end();
    next_check_ = now + kBetweenChecks;
  }
  if (now < next_check_) return true;
  next_check_ = now + kBetweenChecks;

  const ring::Position position = writer.read_position();
  if (position.is_at_or_after(mark_)) {
    read_until_ = std::exchange(marked_at_, now);
    mark_ = writer.end();
  }
  const bool all_read = position == writer.end();
  const bool is_late = !all_read && now - read_until_ > kLongestDelay;
  if (std::exchange(seen_, position) != position || all_read) {
    flow_ = {.is_abandoned = is_late};
    has_called_ = false;
    moved_at_ = all_read ? std::nullopt : std::optional(now);
    return !all_read;
  }
  if (now - *moved_at_ < kLongestUnread) return true;
  flow_ = {.is_stalled = true, .is_abandoned = is_late || now - *moved_at_ >= kLongestStall};
  if (!has_called_ && now >= next_call_) {
    has_called_ = wake(peer_.socket);
    next_call_ = now + kBetweenCalls;
  }
  return true;
}

std::uint32_t TxRing::shrink_if_idle_since(Time time) noexcept {
  const std::uint32_t excess = writer.bytes() - ring::kSmallBytes;
  if (excess == 0 || is_watched || is_pushed || next_check_ > time) return 0;
  if (writer.read_position() != writer.end())
    return 0;  // it has wrapped for a frame that never came
  writer.resize(ring::kSmallBytes);
  // All is read, and zeros are no record.
  std::byte* start = &memory_->bytes()[kPageBytes + ring::kSmallBytes];
  if (madvise(start, excess, MADV_REMOVE) != 0) madvise(start, excess, MADV_DONTNEED);
  return excess;
}

}  // namespace manaq::softnic
