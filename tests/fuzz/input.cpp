#include "fuzz/input.hpp"

#include <algorithm>
#include <cstring>

namespace manaq::fuzz {

std::span<const std::uint8_t> Input::take(std::size_t most) noexcept {
  const std::span<const std::uint8_t> taken = rest_.first(std::min(most, rest_.size()));
  rest_ = rest_.subspan(taken.size());
  return taken;
}

std::uint32_t Input::below(std::size_t bound) noexcept {
  std::size_t value = byte();
  if (bound > 256) value |= std::size_t{byte()} << 8;
  return static_cast<std::uint32_t>(value % bound);
}

void Input::damage(std::span<std::byte> bytes) noexcept {
  enum Edit : std::uint8_t { flip, set, nudge, zeros, ones, copy, edits };
  if (bytes.empty()) return;
  do {
    const std::size_t at = below(std::min<std::size_t>(bytes.size(), 65'536));
    const std::uint8_t operand = byte();
    const std::size_t width = std::size_t{1} << operand % 4;
    const std::span<std::byte> from_start = bytes.subspan(at - at % width);
    const std::span<std::byte> field = from_start.first(std::min(width, from_start.size()));
    switch (below(edits)) {
      case flip: bytes[at] ^= std::byte{1} << operand % 8; break;
      case set: bytes[at] = std::byte{operand}; break;
      case nudge:
        bytes[at] = static_cast<std::byte>(std::to_integer<int>(bytes[at]) + operand % 17 - 8);
        break;
      case zeros: std::ranges::fill(field, std::byte{0}); break;
      case ones: std::ranges::fill(field, std::byte{0xFF}); break;
      default:
        std::memmove(field.data(), &bytes[operand / 4 * width % (bytes.size() - field.size() + 1)],
                     field.size());
    }
  } while (one_in(3));
}

}  // namespace manaq::fuzz
