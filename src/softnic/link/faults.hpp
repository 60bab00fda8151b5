#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <span>
#include <vector>

#include "base/immovable.hpp"
#include "manaq/config.hpp"

namespace manaq::softnic {

// A bad wire: it loses, reorders, duplicates and corrupts frames. The same seed and the same frames
// give the same faults.
class Faults : Immovable {
 public:
  // What becomes of a frame.
  struct Fate {
    bool goes = true;         // where it lies, now
    bool is_doubled = false;  // a copy goes too
  };

  [[nodiscard]] static bool any(const FaultConfig& config) noexcept;
  // Each `stream` of a seed has faults of its own.
  Faults(const FaultConfig& config, std::uint32_t stream, std::uint32_t longest_frame);

  // It may change the frame, after its first `spared` bytes, and keep a copy. One frame at a time
  // is kept, until 1 to 3 later ones have gone or, if none come, for some dozens of idle turns.
  [[nodiscard]] Fate meet(std::span<std::byte> frame, std::size_t spared = 0) noexcept;
  void note_idle_turn() noexcept { idle_turns_ += holds_frame() ? 1 : 0; }

  [[nodiscard]] bool holds_frame() const noexcept { return !held_.empty(); }
  // The frame that is kept, once it is to go; until then, nothing.
  [[nodiscard]] std::span<const std::byte> due() const noexcept;
  void let_go() noexcept { held_.clear(); }

 private:
  bool happens(double probability) noexcept;

  FaultConfig config_;
  std::mt19937_64 random_;
  std::vector<std::byte> held_;
  std::uint64_t frames_to_pass_ = 0;
  unsigned idle_turns_ = 0;
};

}  // namespace manaq::softnic
