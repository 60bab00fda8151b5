#include "wire/icrc_changes.hpp"

#include <array>

namespace manaq::wire {
namespace {

// Polynomials modulo CRC-32's, with x^0 in the top bit.
constexpr std::uint32_t kModulus = 0xEDB8'8320;
constexpr std::uint32_t kOne = 0x8000'0000;

constexpr std::uint32_t times_x(std::uint32_t value) noexcept {
  return value >> 1 ^ (kModulus & -(value & 1));
}
constexpr std::uint32_t over_x(std::uint32_t value) noexcept {
  return (value & kOne) != 0 ? (value ^ kModulus) << 1 | 1 : value << 1;
}
static_assert(over_x(times_x(0x1234'5679)) == 0x1234'5679);

std::uint32_t product(std::uint32_t left, std::uint32_t right) noexcept {
  std::uint32_t sum = 0;
  for (; left != 0; left <<= 1, right = times_x(right)) sum ^= right & -(left >> 31);
  return sum;
}

// Entry n has had `Step` for each bit of n words.
template <auto Step>
std::uint32_t power(std::uint32_t words) noexcept {
  static const auto kPowers = [] {
    std::array<std::uint32_t, kMostCoveredBytes / 4 + 1> powers{};
    std::uint32_t next = kOne;
    for (std::uint32_t& entry : powers) {
      entry = next;
      for (int bit = 0; bit < 32; ++bit) next = Step(next);
    }
    return powers;
  }();
  return kPowers[words];
}

}  // namespace

std::uint32_t icrc_change(std::uint32_t word, std::uint32_t bytes) noexcept {
  return product(word, power<times_x>(bytes / 4));
}

std::uint32_t word_change(std::uint32_t icrc, std::uint32_t bytes) noexcept {
  return product(icrc, power<over_x>(bytes / 4));
}

}  // namespace manaq::wire
