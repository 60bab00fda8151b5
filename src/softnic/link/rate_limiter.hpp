#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "base/clock.hpp"
#include "base/immovable.hpp"
#include "base/small_queue.hpp"
#include "bus/pages.hpp"
#include "softnic/link/frame.hpp"

namespace manaq::softnic {

// The rate at which frames come in, which all engines share.
struct LineRate {
  std::uint32_t mbit_s;
  std::atomic<Time> free_at = Time{};  // when the last frame that was let in will have passed
};

// A switch's queue in front of an engine, which lets frames in at a fixed rate. When it is a
// quarter full it marks those that can take a mark, and when it is full it drops.
class RateLimiter : Immovable {
 public:
  RateLimiter(LineRate& rate, std::uint32_t longest_frame);

  // Copies the frame. False if there is no room.
  [[nodiscard]] bool put(const RxFrame& frame, Time now) noexcept;
  // The oldest frame, if it has passed. It lasts until the next `put`.
  [[nodiscard]] std::optional<RxFrame> take(Time now) noexcept;
  [[nodiscard]] bool holds_frames() const noexcept { return !queue_.empty(); }

 private:
  static constexpr std::uint32_t kFrames = 256;

  struct Waiting {
    RxFrame frame;
    Time through_at;
  };

  LineRate& rate_;
  std::size_t slot_bytes_;
  bus::Pages slots_;
  std::size_t frames_put_ = 0;
  SmallQueue<Waiting, kFrames> queue_;
};

}  // namespace manaq::softnic
