#include "softnic/link/faults.hpp"

namespace manaq::softnic {
namespace {

constexpr std::uint64_t kMaxFramesPassing = 3;
constexpr unsigned kMaxIdleTurns = 48;

std::mt19937_64 seeded(std::uint64_t seed, std::uint32_t stream) {
  std::seed_seq words{static_cast<std::uint32_t>(seed), static_cast<std::uint32_t>(seed >> 32),
                      stream};
  return std::mt19937_64(words);
}

}  // namespace

bool Faults::any(const FaultConfig& config) noexcept {
  return config.loss > 0 || config.reorder > 0 || config.duplicate > 0 || config.corrupt > 0;
}

Faults::Faults(const FaultConfig& config, std::uint32_t stream, std::uint32_t longest_frame)
    : config_(config), random_(seeded(config.seed, stream)) {
  held_.reserve(longest_frame);
}

Faults::Fate Faults::meet(std::span<std::byte> frame, std::size_t spared) noexcept {
  idle_turns_ = 0;
  if (happens(config_.loss)) return {.goes = false};
  if (happens(config_.corrupt)) {
    const std::uint64_t bit = spared * 8 + random_() % ((frame.size() - spared) * 8);
    frame[bit / 8] ^= std::byte{1} << bit % 8;
  }
  const bool is_doubled = happens(config_.duplicate);
  if (!holds_frame() && happens(config_.reorder)) {
    held_.assign(frame.begin(), frame.end());
    frames_to_pass_ = 1 + random_() % kMaxFramesPassing;
    return {.goes = is_doubled};
  }
  if (frames_to_pass_ != 0) --frames_to_pass_;
  return {.is_doubled = is_doubled};
}

std::span<const std::byte> Faults::due() const noexcept {
  if (frames_to_pass_ == 0 || idle_turns_ >= kMaxIdleTurns) return held_;
  return {};
}

// The standard's distributions differ between libraries, and a seed must replay anywhere.
bool Faults::happens(double probability) noexcept {
  return probability > 0 && static_cast<double>(random_() >> 11) * 0x1p-53 < probability;
}

}  // namespace manaq::softnic
