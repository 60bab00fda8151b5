#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <map>
#include <mutex>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/address.hpp"
#include "softnic/link/directory.hpp"

namespace manaq::softnic {

class QueuePair;

// The multicast groups, and their frames. A group's members may be on any engines, so each frame
// waits here for a holder of the function's lock, which pauses them all to copy it.
class Multicast : Immovable {
 public:
  struct Frame {
    std::vector<std::byte> bytes;
    bool is_outgoing;
  };

  // Any engine may use these. `post` returns false if there is no room.
  [[nodiscard]] bool has_members() const noexcept { return has_members_; }
  [[nodiscard]] bool post(std::span<const std::byte> frame, bool is_outgoing) noexcept;
  void note_sender(QueueIndex engine) noexcept { has_sent_[engine] = true; }
  // For the engine's owner: whether it has posted any since the last call.
  [[nodiscard]] bool take_sender(QueueIndex engine) noexcept {
    return has_sent_[engine].load(std::memory_order_relaxed) && has_sent_[engine].exchange(false);
  }

  // The rest need the function's lock. The first two throw CommandError.
  void attach(const IpAddress& group, QueuePair& qp);
  void detach(const IpAddress& group, QueuePair& qp);
  void forget(QueuePair& qp) noexcept;
  [[nodiscard]] std::vector<Frame> take_frames() noexcept;
  // While the engines are paused. False if no member has taken it.
  [[nodiscard]] bool deliver(std::span<const std::byte> frame) const noexcept;

 private:
  std::map<IpAddress, std::vector<QueuePair*>> groups_;
  std::atomic<bool> has_members_ = false;
  std::array<std::atomic<bool>, Directory::kQueues> has_sent_{};
  std::mutex mutex_;
  std::vector<Frame> frames_;
};

}  // namespace manaq::softnic
