#include <gtest/gtest.h>

#include <array>

#include "support/errors.hpp"
#include "support/rig.hpp"

namespace manaq::test {
namespace {

TEST(Pkeys, AChangeShowsInTheTableAndRaisesOneEvent) {
  Rig rig;
  Device& device = rig.a.device;
  std::vector<std::uint16_t> expected(device.limits().max_pkeys);
  expected[0] = 0xFFFF;
  EXPECT_EQ(device.pkeys(), expected);
  while (device.next_event()) continue;

  for (int times = 0; times < 2; ++times) device.set_pkey(15, expected[15] = 0x8001);
  EXPECT_EQ(device.pkeys(), expected);
  EXPECT_EQ(device.next_event().value_or(Event{}).type, IBV_EVENT_PKEY_CHANGE);
  EXPECT_FALSE(device.next_event());
  for (const std::uint16_t index : std::array<std::uint16_t, 2>{0, 16}) {
    EXPECT_NE(error_text([&] { device.set_pkey(index, 1); }).find("only the entries 1 to 15"),
              std::string::npos);
  }
}

TEST(Pkeys, ADeviceWithoutTheExtensionHasOnlyTheDefault) {
  Config config;
  config.adapter.profile = Profile::azure;
  Rig rig(config);
  EXPECT_EQ(rig.a.device.pkeys(), std::vector<std::uint16_t>{0xFFFF});
  EXPECT_NE(error_text([&] { rig.a.device.set_pkey(1, 1); }, std::errc::operation_not_supported)
                .find("only the default P_Key"),
            std::string::npos);
  End end(rig.a, {.type = IBV_QPT_UD});
  EXPECT_NE(error_text([&] { end.qp.activate(1, 1); }).find("IBV_QP_PKEY_INDEX is 1"),
            std::string::npos);
}

struct Membership {
  std::uint16_t sender;
  std::uint16_t receiver;
  bool arrives;
};

constexpr std::array<Membership, 8> kMemberships{{{0x8007, 0x8007, true},
                                                  {0x8007, 0x0007, true},
                                                  {0x0007, 0x8007, true},
                                                  {0x0007, 0x0007, false},
                                                  {0x8007, 0x8008, false},
                                                  {0xFFFF, 0x8007, false},
                                                  {0x8007, 0, false},
                                                  {0x8000, 0x8000, false}}};

TEST(Pkeys, OnlyMembersOfAPartitionHearEachOtherAndOneMustBeFull) {
  Rig rig;
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
    for (const auto& [sender, receiver, arrives] : kMemberships) {
      SCOPED_TRACE(testing::Message() << type << ": " << std::hex << sender << " to " << receiver);
      rig.a.device.set_pkey(1, sender);
      rig.b.device.set_pkey(1, receiver);
      End a(rig.a, {.type = type});
      End b(rig.b, {.type = type});
      if (type == IBV_QPT_RC) connect(a, b, {.timeout = 4, .retry_cnt = 0, .pkey_index = 1});
      if (type == IBV_QPT_UD) a.qp.activate(9, 1), b.qp.activate(9, 1);
      const AddressHandle handle(rig.a.device, address_of(2));
      const std::array buffer{b.memory.sge(0, 64)};
      ASSERT_TRUE(b.qp.post_recv({1, buffer}));
      ASSERT_TRUE(a.qp.post_send({.flags = IBV_SEND_SIGNALED, .to = handle.to(b.qp.number(), 9)}));

      std::vector<ibv_wc> sent;
      ASSERT_TRUE(rig.run_until([&] { return !(sent = a.completions()).empty(); }));
      rig.settle();
      EXPECT_EQ(sent[0].status,
                arrives || type == IBV_QPT_UD ? IBV_WC_SUCCESS : IBV_WC_RETRY_EXC_ERR);
      EXPECT_EQ(b.completions().size(), arrives ? 1 : 0);
      EXPECT_EQ(rig.a.counted()["drop_pkey"] + rig.b.counted()["drop_pkey"], arrives ? 0 : 1);
    }
  }
}

}  // namespace
}  // namespace manaq::test
