#include "bus/address_allocator.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <list>
#include <random>
#include <vector>

#include "base/bytes.hpp"
#include "bus/pages.hpp"
#include "support/errors.hpp"

namespace manaq::bus {
namespace {

constexpr std::uint64_t kStart = 0x1234'5000;

// The model is one flag for each page.
TEST(AddressAllocator, GivesOutFreePagesWheneverARunOfThemExists) {
  constexpr std::size_t kPages = 200;
  const Pages memory = Pages::anonymous(kPages * kPageBytes);
  AddressAllocator allocator({kStart, kPages * kPageBytes});
  std::vector<char> used(kPages);
  std::list<AddressAllocator::Range> ranges;
  const auto mark = [&](const Extent& extent, char value) {
    for (std::uint64_t at = 0; at < extent.bytes; at += kPageBytes)
      ASSERT_NE(std::exchange(used.at((extent.address + at - kStart) / kPageBytes), value), value);
  };

  std::mt19937 random(1);
  unsigned refusals = 0;
  for (int step = 0; step < 5000 && !HasFailure(); ++step) {
    if (!ranges.empty() && random() % 5 < 2) {
      const auto victim = std::next(ranges.begin(), random() % ranges.size());
      mark(victim->extent(), 0);
      ranges.erase(victim);
      continue;
    }
    const std::size_t count = 1 + random() % 24;
    const auto take = [&] {
      ranges.emplace_back(allocator, memory.bytes().first(count * kPageBytes));
    };
    if (std::search_n(used.begin(), used.end(), count, 0) == used.end()) {
      ++refusals;
      EXPECT_EQ(test::error_text(take, std::errc::not_enough_memory),
                "cannot map " + std::to_string(count * kPageBytes) +
                    " bytes for DMA: the device's address space is full");
      continue;
    }
    take();
    EXPECT_EQ(ranges.back().extent().bytes, count * kPageBytes);
    mark(ranges.back().extent(), 1);
  }
  EXPECT_GT(refusals, 100U);

  ranges.clear();
  EXPECT_EQ(AddressAllocator::Range(allocator, memory.bytes()).extent().address, kStart);
}

TEST(AddressAllocator, PlacesLargeMemoryInItsHugePagesAsItLiesHere) {
  const Pages memory = Pages::anonymous(2 * kHugePageBytes);
  constexpr std::uint64_t kSpace = 3 * kHugePageBytes;
  AddressAllocator allocator({kStart, kSpace});
  for (std::size_t offset = 0; offset < kHugePageBytes; offset += kPageBytes) {
    const std::span<std::byte> pages = memory.bytes().subspan(offset, kHugePageBytes);
    const AddressAllocator::Range range(allocator, pages);
    const AddressAllocator::Range next(allocator, pages.first(kPageBytes));
    const Extent& extent = range.extent();
    ASSERT_EQ(extent.address % kHugePageBytes, address_of(pages.data()) % kHugePageBytes);
    ASSERT_GE(extent.address, kStart);
    ASSERT_LE(extent.address + extent.bytes, kStart + kSpace);
    ASSERT_GE(next.extent().address - extent.address, extent.bytes);
  }
}

}  // namespace
}  // namespace manaq::bus
