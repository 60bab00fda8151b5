// What a queue pair gets of the features that it asks for, on each kind of device.
#include <array>

#include "driver/extended/pair.hpp"
#include "support/errors.hpp"

namespace manaq::test {
namespace {

using Feature = Want QueuePairOptions::*;
const std::array<std::pair<Feature, std::string>, 3> kFeatures{
    {{&QueuePairOptions::memory_queue, "memory_queue"},
     {&QueuePairOptions::fixed_wqes, "fixed_wqes"},
     {&QueuePairOptions::out_of_order, "out_of_order"}}};

QueuePairOptions wanting(Feature feature, Want want, ibv_qp_type type = IBV_QPT_RC) {
  QueuePairOptions options{.type = type};
  options.*feature = want;
  return options;
}

template <class Action>
bool is_unsupported(const Action& action, const std::string& cause) {
  return error_text(action, std::errc::operation_not_supported).find(cause) != std::string::npos;
}

void expect_a_write_to_work(Rig& rig, End& a, End& b) {
  connect(a, b);
  a.memory.bytes()[0] = std::byte{7};
  const std::array sges{a.memory.sge(0, 1)};
  ASSERT_TRUE(a.qp.post_send({.sges = sges,
                              .opcode = IBV_WR_RDMA_WRITE,
                              .flags = IBV_SEND_SIGNALED,
                              .remote = b.memory.remote()}));
  rig.settle();
  EXPECT_EQ(a.completions().at(0).status, kGood);
  EXPECT_EQ(b.memory.bytes()[0], std::byte{7});
}

TEST(Features, OldAndNewRequestsWorkOnOldAndNewDevices) {
  for (const Profile profile : {Profile::full, Profile::azure, Profile::minimal}) {
    Config config;
    config.adapter.profile = profile;
    Rig rig(config);
    const bool has_them = profile == Profile::full;
    for (const auto& [feature, name] : kFeatures) {
      for (const Want want : {Want::no, Want::preferred, Want::required}) {
        SCOPED_TRACE(testing::Message() << name << ' ' << int(want) << " on " << int(profile));
        const QueuePairOptions options = wanting(feature, want);
        if (want == Want::required && !has_them) {
          EXPECT_TRUE(is_unsupported([&] { End(rig.a, options); },
                                     name + " is required, and the device lacks it"));
          continue;
        }
        End a(rig.a, options);
        End b(rig.b, feature == &QueuePairOptions::out_of_order ? options : QueuePairOptions{});
        b.qp.set_ece(a.qp.ece());
        a.qp.set_ece(b.qp.ece());
        expect_a_write_to_work(rig, a, b);
        EXPECT_EQ(a.qp.options().*feature,
                  has_them && want != Want::no ? Want::required : Want::no);
        EXPECT_EQ(a.qp.memory_queue_id().has_value(),
                  a.qp.options().memory_queue == Want::required);
      }
    }
  }
}

TEST(Features, AMemoryQueueHasAnIdOfItsOwnAndBringsFixedWqes) {
  const Pair pair({.memory_queue = Want::preferred});
  EXPECT_EQ(pair.a.qp.memory_queue_id().value_or(0) % 4, 2);
  EXPECT_EQ(pair.a.qp.options().fixed_wqes, Want::required);
}

TEST(Features, OnlyRcHasThem) {
  for (const auto& [feature, name] : kFeatures) {
    Host& host = common_rig().a;
    EXPECT_EQ(End(host, wanting(feature, Want::preferred, IBV_QPT_UD)).qp.options().*feature,
              Want::no);
    const QueuePairOptions required = wanting(feature, Want::required, IBV_QPT_UD);
    EXPECT_TRUE(is_unsupported([&] { End(host, required); }, "only RC has it"));
  }
}

TEST(Features, NoExtensionReachesADeviceThatLacksIt) {
  Config config;
  config.adapter.profile = Profile::azure;
  Rig rig(config);
  const Limits& limits = rig.a.device.limits();
  EXPECT_FALSE(limits.atomics || limits.send_with_invalidate || limits.memory_queue ||
               limits.fixed_wqes || limits.out_of_order);
  EXPECT_EQ(limits.max_inline_data + limits.max_mw + limits.max_fast_reg_pages, 0);
  EXPECT_TRUE(is_unsupported([&] { FastRegion(rig.a.domain, 1); }, "no fast registration"));
  EXPECT_TRUE(is_unsupported([&] { MemoryWindow{rig.a.domain}; }, "binds no windows"));
  EXPECT_TRUE(
      is_unsupported([&] { MemoryRegion::allocate(rig.a.domain, 8, IBV_ACCESS_REMOTE_ATOMIC); },
                     "lacks the access flags 0x8"));
  EXPECT_NE(error_text([&] { End(rig.a, {.max_inline_data = 1}); }).find("max_inline_data is 1"),
            std::string::npos);

  End a(rig.a);
  End b(rig.b);
  expect_a_write_to_work(rig, a, b);
  for (const ibv_wr_opcode opcode :
       {IBV_WR_ATOMIC_CMP_AND_SWP, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV,
        IBV_WR_LOCAL_INV, IBV_WR_BIND_MW, kWrRegisterMemory})
    EXPECT_EQ(a.qp.post_send({.opcode = opcode}).status, PostStatus::bad_opcode);
  EXPECT_EQ(a.qp.post_send({.flags = IBV_SEND_INLINE}).status, PostStatus::bad_flags);
}

}  // namespace
}  // namespace manaq::test
