// What the messages of SMC-R are made of.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <type_traits>

#include "base/bytes.hpp"

namespace manaq::smcr {

// A big-endian number at any alignment.
template <std::size_t Bytes>
class Big {
 public:
  using Number = std::conditional_t<Bytes <= 2, std::uint16_t,
                                    std::conditional_t<Bytes <= 4, std::uint32_t, std::uint64_t>>;

  Big() = default;
  Big(Number value) noexcept {
    const std::uint64_t swapped = swap64(std::uint64_t{value} << kSpareBits);
    std::memcpy(bytes_.data(), &swapped, Bytes);
  }
  operator Number() const noexcept {
    std::uint64_t swapped = 0;
    std::memcpy(&swapped, bytes_.data(), Bytes);
    return static_cast<Number>(swap64(swapped) >> kSpareBits);
  }

 private:
  static constexpr unsigned kSpareBits = 64 - 8 * Bytes;
  std::array<std::uint8_t, Bytes> bytes_{};
};

template <std::size_t Bytes>
using Reserved = std::array<std::uint8_t, Bytes>;

// Of every CDC message, and of all LLC messages but a few of version 2.
inline constexpr std::size_t kMessageBytes = 44;
inline constexpr std::size_t kLongestMessageBytes = 8192;

}  // namespace manaq::smcr
