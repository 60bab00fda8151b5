#include "runtime/eal.hpp"

#include <gtest/gtest.h>
#include <rte_lcore.h>

namespace manaq::runtime {
namespace {

TEST(Eal, ASecondStartChangesNothing) {
  start_eal({.args = {"--no-such-option"}});
  EXPECT_EQ(rte_lcore_id(), rte_get_main_lcore());
  EXPECT_EQ(rte_lcore_count(), 1U);
}

}  // namespace
}  // namespace manaq::runtime
