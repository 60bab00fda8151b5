#pragma once

#include <cstdint>

namespace manaq {

// A 24-bit sequence number. Of two numbers, the later is the one less than 2^23 steps ahead.
//
// It is held in the top 24 bits of a word: it then wraps and compares with no masking, and lies as
// it does in a WQE.
class Psn {
 public:
  static constexpr std::uint32_t kMax = 0xFF'FFFF;
  static constexpr std::uint32_t kHalfSpace = 1U << 23;

  constexpr Psn() = default;
  constexpr explicit Psn(std::uint32_t value) noexcept : scaled_(value << 8) {}

  [[nodiscard]] constexpr std::uint32_t value() const noexcept { return scaled_ >> 8; }
  [[nodiscard]] constexpr std::uint32_t in_top_bits() const noexcept { return scaled_; }

  constexpr Psn& operator+=(std::uint32_t steps) noexcept {
    scaled_ += steps << 8;
    return *this;
  }
  constexpr Psn& operator++() noexcept { return *this += 1; }
  friend constexpr Psn operator+(Psn psn, std::uint32_t steps) noexcept { return psn += steps; }
  friend constexpr Psn operator-(Psn psn, std::uint32_t steps) noexcept { return psn += -steps; }
  // The steps forward from `from` to `to`.
  friend constexpr std::uint32_t operator-(Psn to, Psn from) noexcept {
    return (to.scaled_ - from.scaled_) >> 8;
  }

  friend constexpr bool operator==(Psn, Psn) = default;
  friend constexpr bool operator<(Psn a, Psn b) noexcept {
    return static_cast<std::int32_t>(a.scaled_ - b.scaled_) < 0;
  }
  friend constexpr bool operator>(Psn a, Psn b) noexcept { return b < a; }
  friend constexpr bool operator>=(Psn a, Psn b) noexcept { return !(a < b); }
  friend constexpr bool operator<=(Psn a, Psn b) noexcept { return !(b < a); }

 private:
  std::uint32_t scaled_ = 0;
};

static_assert(Psn(Psn::kMax) + 1 == Psn(0) && Psn(Psn::kMax) < Psn(0));
static_assert(Psn(2) - Psn(Psn::kMax) == 3);

}  // namespace manaq
