#pragma once

#include <fmt/core.h>

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>

namespace manaq::test::vectors {

// The driver did not do what the vector demands.
struct Mismatch : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void demand(bool holds, std::string_view otherwise) {
  if (!holds) throw Mismatch(std::string(otherwise));
}

// What was not recorded may be anything.
inline void demand_equal(std::string_view what, std::uint64_t ours,
                         std::optional<std::uint64_t> recorded) {
  if (recorded && ours != *recorded) [[unlikely]] {
    throw Mismatch(fmt::format("{} is {:#x}, not {:#x}", what, ours, *recorded));
  }
}

}  // namespace manaq::test::vectors
