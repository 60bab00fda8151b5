#include "wire/icrc_changes.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

#include "wire/headers.hpp"

namespace manaq::wire {
namespace {

TEST(IcrcChanges, AreWhatComputingItAgainGives) {
  std::mt19937 random(1);
  for (const std::uint32_t bytes : {40U, 44U, 1064U, 4136U, kMostCoveredBytes}) {
    std::vector<std::byte> frame(kIpOffset + bytes);
    std::ranges::generate(frame, [&] { return static_cast<std::byte>(random()); });
    const std::span packet = std::span(frame).subspan(kIpOffset);
    for (const std::uint32_t offset : {4U, 20U, bytes - 4}) {
      const std::uint32_t before = kIcrc.of(packet, IpVersion::v4);
      const auto word = static_cast<std::uint32_t>(random());
      store(&packet[offset], load<std::uint32_t>(&packet[offset]) ^ word);
      const std::uint32_t difference = before ^ kIcrc.of(packet, IpVersion::v4);
      EXPECT_EQ(icrc_change(word, bytes - offset), difference);
      EXPECT_EQ(word_change(difference, bytes - offset), word);
    }
  }
}

}  // namespace
}  // namespace manaq::wire
