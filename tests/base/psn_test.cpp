#include "base/psn.hpp"

#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

namespace manaq {
namespace {

std::uint32_t any_in(std::uint32_t from, std::uint32_t below) {
  return *rc::gen::resize(rc::kNominalSize, rc::gen::inRange(from, below));
}

TEST(Psn, KeepsOnlyTheLow24Bits) {
  EXPECT_EQ(Psn(0xAB12'3456).value(), 0x12'3456U);
  EXPECT_EQ(Psn(0x12'3456).in_top_bits(), 0x1234'5600U);
}

TEST(Psn, WrapsInBothDirections) {
  Psn psn(Psn::kMax);
  EXPECT_EQ((++psn).value(), 0U);
  EXPECT_EQ((psn - 2).value(), Psn::kMax - 1);
}

RC_GTEST_PROP(Psn, LessThanHalfTheSpaceAheadIsLater, ()) {
  const std::uint32_t start = any_in(0, Psn::kMax + 1);
  const std::uint32_t steps = any_in(1, Psn::kHalfSpace);
  const Psn earlier(start);
  const Psn later = earlier + steps;
  RC_ASSERT(later.value() == (start + steps) % (Psn::kMax + 1));
  RC_ASSERT(later - earlier == steps);
  RC_ASSERT(earlier < later && earlier <= later && later > earlier && later >= earlier);
  RC_ASSERT(!(later < earlier));
}

}  // namespace
}  // namespace manaq
