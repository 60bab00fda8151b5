#include "manaq/gsi.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>
#include <thread>

#include "driver/queues/send_order.hpp"
#include "support/errors.hpp"
#include "support/rig.hpp"

namespace manaq::test {
namespace {

using Ids = std::vector<std::uint64_t>;
using Pkeys = std::vector<std::uint16_t>;

constexpr std::uint32_t kMad = 256;
constexpr std::uint32_t kBuffer = 40 + kMad;

Ids ids_of(const std::vector<ibv_wc>& completions) {
  Ids ids;
  for (const ibv_wc& completion : completions) {
    EXPECT_EQ(completion.status, IBV_WC_SUCCESS);
    EXPECT_EQ(completion.qp_num, kGsiQpn);
    ids.push_back(completion.wr_id);
  }
  return ids;
}

struct Agent {
  explicit Agent(Host& owner, const GsiOptions& options = {})
      : host(owner), qp(host.domain, host.context, options) {}

  void listen(std::uint64_t count) {
    for (std::uint64_t i = 1; i <= count; ++i) {
      const std::array sges{memory.sge(i * kBuffer, kBuffer)};
      ASSERT_TRUE(qp.post_recv(std::array{RecvRequest{i, sges}}));
    }
  }
  [[nodiscard]] GsiSend mad(std::uint64_t id, std::uint16_t pkey_index,
                            bool to_self = false) const {
    return {id, payload, (to_self ? self : other).to(kGsiQpn, 0), pkey_index};
  }
  Posted send(std::uint64_t id, std::uint16_t pkey_index, bool to_self = false) {
    return qp.post_send(std::array{mad(id, pkey_index, to_self)});
  }
  std::vector<ibv_wc> completions() {
    std::vector<ibv_wc> all;
    std::array<ibv_wc, 3> batch{};
    while (const std::size_t count = qp.poll(batch))
      all.insert(all.end(), batch.data(), batch.data() + count);
    return all;
  }

  Host& host;
  MemoryRegion memory = MemoryRegion::allocate(host.domain, 64 * kBuffer, IBV_ACCESS_LOCAL_WRITE);
  std::array<ibv_sge, 1> payload{memory.sge(0, kMad)};
  AddressHandle self{host.device, address_of(host.number)};
  AddressHandle other{host.device, address_of(3 - host.number)};
  GsiQueuePair qp;
};

Config on(Profile profile) {
  Config config;
  config.adapter.profile = profile;
  return config;
}

// The P_Key of each frame that host 1 sends, all of which must be from QP 1 to QP 1.
void witness(Rig& rig, Pkeys& seen) {
  rig.meddler = [&](const Host& sender, const Frame& frame) {
    constexpr std::size_t kBth = 14 + 20 + 8;
    const Frame qp_1{0, 0, 0, 1};
    if (sender.number == 1) seen.push_back(std::uint16_t(frame[kBth + 2] << 8 | frame[kBth + 3]));
    EXPECT_EQ(Frame(&frame[kBth + 4], &frame[kBth + 8]), qp_1);
    EXPECT_EQ(Frame(&frame[kBth + 12], &frame[kBth + 16]), (Frame{0x80, 1, 0, 0}));
    EXPECT_EQ(Frame(&frame[kBth + 16], &frame[kBth + 20]), qp_1);
    return std::vector<Frame>{frame};
  };
}

class GsiOn : public testing::TestWithParam<Profile> {};
INSTANTIATE_TEST_SUITE_P(Profiles, GsiOn,
                         testing::Values(Profile::full, Profile::azure, Profile::minimal));

TEST_P(GsiOn, CarriesAMadAndCompletesOneWithoutAPkeyUnsent) {
  Rig rig(on(GetParam()));
  Pkeys seen;
  witness(rig, seen);
  Agent a(rig.a);
  Agent b(rig.b);
  b.listen(4);
  a.memory.bytes()[kMad - 1] = std::byte{0x5A};
  ASSERT_TRUE(a.qp.post_send(std::array{a.mad(7, 1), a.mad(8, 0), a.mad(9, 999)}));
  rig.settle();

  EXPECT_EQ(ids_of(a.completions()), (Ids{7, 8, 9}));
  EXPECT_EQ(seen, Pkeys{0xFFFF});
  const std::vector<ibv_wc> got = b.completions();
  ASSERT_EQ(ids_of(got), Ids{1});
  EXPECT_EQ(got[0].byte_len, kBuffer);
  EXPECT_EQ(got[0].src_qp, kGsiQpn);
  EXPECT_EQ(got[0].pkey_index, 0);
  EXPECT_EQ(b.memory.bytes()[2 * kBuffer - 1], std::byte{0x5A});
}

TEST_P(GsiOn, ADeviceHasOneAtATime) {
  Rig rig(on(GetParam()));
  for (int round = 0; round < 2; ++round) {
    const Agent first(rig.a);
    EXPECT_NE(error_text([&] { const Agent second(rig.a); }, std::errc::device_or_resource_busy)
                  .find("a device has one"),
              std::string::npos);
  }
}

TEST_P(GsiOn, AFullRingOrARefusedSendLeavesNoTrace) {
  Rig rig(on(GetParam()));
  Agent a(rig.a, {.max_send_wr = 3});
  GsiSend nowhere = a.mad(99, 0);
  nowhere.to = {};
  EXPECT_EQ(a.qp.post_send(std::array{a.mad(1, 0), nowhere}),
            (Posted{1, PostStatus::bad_destination}));
  EXPECT_EQ(a.qp.post_send(std::array{a.mad(2, 5), a.mad(3, 0), a.mad(4, 0)}),
            (Posted{2, PostStatus::queue_full}));
  rig.settle();
  EXPECT_EQ(ids_of(a.completions()), (Ids{1, 2, 3}));
  EXPECT_TRUE(a.send(4, 0));
}

TEST_P(GsiOn, AnUnsentMadWakesAnArmedContext) {
  Rig rig(on(GetParam()));
  Agent a(rig.a);
  a.qp.arm();
  EXPECT_FALSE(rig.a.context.wait({}));
  ASSERT_TRUE(a.send(1, 5));
  EXPECT_TRUE(rig.a.context.wait({}));
}

TEST_P(GsiOn, ItsPollAloneRunsTheAdapter) {
  Rig rig(on(GetParam()));
  Agent a(rig.a);
  a.listen(1);
  ASSERT_TRUE(a.send(7, 0, true));
  Ids ids;
  for (int polls = 0; polls < 32; ++polls)
    std::ranges::copy(ids_of(a.completions()), back_inserter(ids));
  EXPECT_EQ(ids, (Ids{7, 1}));
}

TEST(Gsi, APkeyWorksFromWhenItIsAddedUntilItIsZeroed) {
  Rig rig;
  Pkeys seen;
  witness(rig, seen);
  rig.a.device.set_pkey(5, 0x8055);
  Agent a(rig.a);
  Agent b(rig.b);
  b.listen(8);
  rig.b.device.set_pkey(3, 0x8022);
  const auto send = [&](std::uint16_t index) {
    ASSERT_TRUE(a.send(index, index));
    rig.settle();
    EXPECT_EQ(ids_of(a.completions()), Ids{index});
  };
  send(2);
  rig.a.device.set_pkey(2, 0x8022);
  send(2);
  send(5);
  rig.a.device.set_pkey(2, 0);
  send(2);
  rig.a.device.set_pkey(2, 0x0022);
  send(2);

  EXPECT_EQ(seen, (Pkeys{0x8022, 0x8055, 0x0022}));
  const std::vector<ibv_wc> got = b.completions();
  ASSERT_EQ(got.size(), 2);
  for (const ibv_wc& mad : got) EXPECT_EQ(mad.pkey_index, 3);
  EXPECT_EQ(rig.b.counted()["drop_pkey"], 1);
}

// The port is full, so the sends for the other host wait, while those for this one do not.
TEST(Gsi, CompletionsKeepTheirOrderAcrossATableChangeWithSendsInFlight) {
  Config config;
  config.port.ring = 8;
  Rig rig(config);
  rig.a.device.set_pkey(1, 0x8011);
  Agent a(rig.a);
  Ids posted(64);
  std::iota(posted.begin(), posted.end(), 0);
  for (std::uint64_t id = 0; id < 60; ++id) ASSERT_TRUE(a.send(id, 1));
  rig.a.device.set_pkey(2, 0x8022);
  ASSERT_TRUE(a.qp.post_send(
      std::array{a.mad(60, 2, true), a.mad(61, 3), a.mad(62, 0, true), a.mad(63, 1)}));
  Ids done = ids_of(a.completions());
  EXPECT_LT(done.size(), 60);
  EXPECT_EQ(rig.a.counted()["tx_packets"], done.size() + 2);

  rig.a.device.set_pkey(1, 0);
  rig.settle();
  std::ranges::copy(ids_of(a.completions()), back_inserter(done));
  EXPECT_EQ(done, posted);
  EXPECT_EQ(rig.a.counted()["tx_packets"], 0);
}

TEST(Gsi, AnotherThreadMayChangeTheTableWhileItIsInUse) {
  Rig rig;
  Agent a(rig.a);
  std::atomic<bool> changing = true;
  const std::jthread manager([&] {
    for (std::uint16_t index = 1; index < 16; ++index) rig.a.device.set_pkey(index, 0x8000 + index);
    changing = false;
  });
  for (std::uint64_t id = 0; changing || id < 32; ++id) {
    ASSERT_TRUE(a.send(id, id % 16, true));
    Ids done;
    while (done.empty()) done = ids_of(a.completions());
    ASSERT_EQ(done, Ids{id});
    rig.a.poll();
  }
}

TEST(SendOrder, ReleasesInPostingOrderWhicheverFinishesFirst) {
  queues::SendOrder order(5, kGsiQpn);  // each round of four starts at another slot
  std::array<std::uint64_t, 4> finishing{0, 1, 2, 3};
  do {
    const std::uint64_t first = order.next_ticket();
    for (std::uint64_t id = 100; id < 104; ++id) order.add(id);
    Ids released;
    for (auto done = finishing.begin(); done != finishing.end(); ++done) {
      ibv_wc completion{};
      completion.wr_id = first + *done;
      order.note(completion);
      std::vector<ibv_wc> out(4);
      out.resize(order.release(out));
      std::ranges::copy(ids_of(out), back_inserter(released));
      const auto unfinished = std::min_element(done + 1, finishing.end());
      EXPECT_EQ(released.size(), unfinished == finishing.end() ? 4 : *unfinished);
    }
    EXPECT_EQ(released, (Ids{100, 101, 102, 103}));
  } while (std::ranges::next_permutation(finishing).found);
}

}  // namespace
}  // namespace manaq::test
