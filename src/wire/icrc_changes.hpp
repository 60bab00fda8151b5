// A CRC is linear: what a change to a packet does to its ICRC depends only on that change, and on
// how many bytes follow. A socket chooses header fields that the ICRC covers, and hides some.
#pragma once

#include <cstdint>

namespace manaq::wire {

inline constexpr std::uint32_t kMostCoveredBytes = 9216;

// What the ICRC changes by, if four bytes change by `word`, as they lie in memory. `bytes` is from
// their start to the ICRC: a multiple of 4, up to kMostCoveredBytes.
[[nodiscard]] std::uint32_t icrc_change(std::uint32_t word, std::uint32_t bytes) noexcept;
// The reverse.
[[nodiscard]] std::uint32_t word_change(std::uint32_t icrc, std::uint32_t bytes) noexcept;

}  // namespace manaq::wire
