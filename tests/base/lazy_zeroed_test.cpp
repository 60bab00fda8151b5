#include "base/lazy_zeroed.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>

namespace manaq::test {
namespace {

// Each key is made and filled if it is absent, and checked and given back if not.
RC_GTEST_PROP(LazyZeroed, StartsAsZerosAndKeepsWhatIsWritten,
              (const std::vector<std::uint8_t>& keys)) {
  constexpr std::array<std::size_t, 4> kSizes{1, 816, 5000, 70'000};
  std::map<std::uint8_t, LazyZeroed<std::uint8_t>> held;
  for (const std::uint8_t any : keys) {
    const auto key = static_cast<std::uint8_t>(1 + any % 16);
    const auto [place, is_new] = held.try_emplace(key, kSizes[key % kSizes.size()]);
    const std::span<std::uint8_t> bytes = place->second.all();
    RC_ASSERT(std::ranges::count(bytes, is_new ? 0 : key) == std::ssize(bytes));
    if (is_new) {
      std::ranges::fill(bytes, key);
    } else {
      held.erase(place);
    }
  }
}

}  // namespace
}  // namespace manaq::test
