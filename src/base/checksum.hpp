#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"

namespace manaq {

// Folds a sum of words into the Internet checksum, in the byte order of those words.
[[nodiscard]] constexpr std::uint16_t finish_checksum(std::uint64_t sum) noexcept {
  sum = (sum & 0xFFFF'FFFF) + (sum >> 32);
  sum = (sum & 0xFFFF) + (sum >> 16);
  sum = (sum & 0xFFFF) + (sum >> 16);
  return static_cast<std::uint16_t>(~(sum + (sum >> 16)));
}

// Of a header of whole 32-bit words. It is 0 if the header holds its right checksum.
template <std::size_t Bytes>
[[nodiscard]] std::uint16_t internet_checksum(std::span<const std::byte, Bytes> header) noexcept {
  static_assert(Bytes % 4 == 0);
  std::uint64_t sum = 0;
#pragma GCC unroll 8
  for (std::size_t i = 0; i < Bytes; i += 4) sum += load<std::uint32_t>(&header[i]);
  return finish_checksum(sum);
}

}  // namespace manaq
