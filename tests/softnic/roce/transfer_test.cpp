// RC between two whole stacks.
#include <gtest/gtest.h>

#include <array>

#include "support/rig.hpp"

namespace manaq::test {
namespace {

TEST(Transfer, ASendCrossesTheWire) {
  Rig rig;
  End sender(rig.a);
  End receiver(rig.b);
  connect(sender, receiver);
  sender.memory.bytes()[9999] = std::byte{7};
  ASSERT_TRUE(receiver.qp.post_recv({.sges = std::array{receiver.memory.sge(0, 10000)}}));
  ASSERT_TRUE(sender.qp.post_send(
      {.sges = std::array{sender.memory.sge(0, 10000)}, .flags = IBV_SEND_SIGNALED}));
  rig.settle();
  EXPECT_EQ(sender.completions().size(), 1);
  EXPECT_EQ(receiver.completions().size(), 1);
  EXPECT_EQ(receiver.memory.bytes()[9999], std::byte{7});
}

}  // namespace
}  // namespace manaq::test
