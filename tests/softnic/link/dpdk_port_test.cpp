#include <rte_dev.h>
#include <rte_eth_ring.h>
#include <rte_ethdev.h>

#include "softnic/link/frames.hpp"

namespace manaq::softnic {
namespace {

// Two net_ring devices, back to back.
class RingPorts : public testing::Test {
 protected:
  static constexpr unsigned kSlots = 4;

  RingPorts() {
    for (const int end : {0, 1}) {
      rings_[end] =
          rte_ring_create(end == 0 ? "to_0" : "to_1", kSlots, SOCKET_ID_ANY, RING_F_EXACT_SZ);
    }
    for (const int end : {0, 1}) {
      ids_[end] = static_cast<EthdevId>(
          rte_eth_from_rings(end == 0 ? "end0" : "end1", &rings_[end], 1, &rings_[1 - end], 1, 0));
    }
  }
  ~RingPorts() override {
    for (const int end : {0, 1}) {
      rte_eth_dev_info info{};
      EXPECT_EQ(rte_eth_dev_info_get(ids_[end], &info), 0) << "a borrowed device must remain";
      rte_dev_remove(info.device);
      rte_ring_free(rings_[end]);
    }
  }

  static PortConfig config(int end, std::uint16_t vlan = 0) {
    return {.kind = PortKind::dpdk, .device = "net_ring_end" + std::to_string(end), .vlan = vlan};
  }

  std::array<rte_ring*, 2> rings_{};
  std::array<EthdevId, 2> ids_{};
};

TEST_F(RingPorts, CarryFramesAndCanBeOpenedAgain) {
  for (int round = 0; round < 3; ++round) {
    EthdevPort a(config(0), 4200);
    EthdevPort b(config(1), 4200);
    ASSERT_TRUE(eventually([&] { return a.link_up() && b.link_up(); }));
    EXPECT_TRUE(crosses(a, b, numbered(1, 4214)));
    EXPECT_TRUE(crosses(b, a, numbered(2)));
  }
}

TEST_F(RingPorts, HaveTheDevicesMtuByDefault) { EXPECT_EQ(EthdevPort(config(0), {}).mtu(), 1500); }

TEST_F(RingPorts, ServeOnePortEach) {
  EthdevPort a(config(0), {});
  EthdevPort b(config(1), {});
  EXPECT_TRUE(is_refused(config(0), "has an owner"));
  EXPECT_TRUE(crosses(a, b, numbered(1)));
}

TEST_F(RingPorts, FollowTheDevicesLink) {
  EthdevPort port(config(0), {});
  ASSERT_EQ(rte_eth_dev_set_link_down(ids_[0]), 0);
  ASSERT_TRUE(eventually([&] { return !port.link_up(); }));
  EXPECT_TRUE(offer(port, numbered(1)));
  EXPECT_EQ(port.dropped(), 1);
  ASSERT_EQ(rte_eth_dev_set_link_up(ids_[0]), 0);
  EXPECT_TRUE(eventually([&] { return port.link_up(); }));
}

TEST_F(RingPorts, DropChainedAndOverlongFrames) {
  EthdevPort a(config(0), 4200);
  EthdevPort b(config(1), 1500);
  rte_mbuf* chain = to_frame(a.pool().get(), numbered(1));
  rte_pktmbuf_chain(chain, to_frame(a.pool().get(), numbered(2)));
  ASSERT_EQ(a.transmit({&chain, 1}), 1);
  ASSERT_TRUE(offer(a, numbered(3, 1519)));
  EXPECT_TRUE(crosses(a, b, numbered(4, 1518)));
  EXPECT_EQ(b.dropped(), 2);
  EXPECT_EQ(rte_mempool_in_use_count(&a.pool().get()), 0);
}

TEST_F(RingPorts, TagAFrameOnceHoweverOftenItIsOffered) {
  EthdevPort tagging(config(0, 0x123), {});
  EthdevPort plain(config(1), {});
  std::vector<rte_mbuf*> frames;
  std::vector<Bytes> expected;
  for (std::uint32_t i = 0; i < kSlots + 2; ++i) {
    frames.push_back(to_frame(tagging.pool().get(), numbered(i)));
    Bytes& tagged = expected.emplace_back(numbered(i));
    tagged.insert(tagged.begin() + 12, {0x81, 0x00, 0x01, 0x23});
  }
  ASSERT_EQ(tagging.transmit(frames), kSlots);
  const auto rest = std::span(frames).subspan(kSlots);
  EXPECT_EQ(tagging.transmit(rest), 0);
  auto got = take(plain);
  ASSERT_EQ(tagging.transmit(rest), 2);
  for (const Bytes& frame : take(plain)) got.push_back(frame);
  EXPECT_EQ(got, expected);
}

TEST_F(RingPorts, TakeOnlyTheirOwnVlanAtAnyPriority) {
  EthdevPort plain(config(0), {});
  EthdevPort tagging(config(1, 7), {});
  const auto tagged = [](std::uint8_t priority, std::uint8_t vlan) {
    Bytes bytes = numbered(vlan);
    bytes.insert(bytes.begin() + 12, {0x81, 0x00, static_cast<std::uint8_t>(priority << 5), vlan});
    return bytes;
  };
  for (const Bytes& frame : {numbered(1), tagged(0, 7), tagged(0, 8), tagged(3, 7)}) {
    ASSERT_TRUE(offer(plain, frame));
  }
  EXPECT_EQ(take(tagging), std::vector(2, numbered(7)));
  EXPECT_EQ(tagging.dropped(), 2);
}

TEST_F(RingPorts, TakeAPriorityTagForNoTag) {
  EthdevPort sender(config(0), {});
  const auto tagged = [](std::uint8_t vlan) {
    Bytes bytes = numbered(1, 1514);
    bytes.insert(bytes.begin() + 12, {0x81, 0x00, 3 << 5, vlan});
    return bytes;
  };
  const auto taken_on = [&](std::uint16_t vlan) {
    EthdevPort port(config(1, vlan), {});
    EXPECT_TRUE(offer(sender, tagged(0)) && offer(sender, tagged(8)) && offer(sender, numbered(2)));
    return take(port);
  };
  EXPECT_EQ(taken_on(0), (std::vector{numbered(1, 1514), tagged(8), numbered(2)}));
  EXPECT_EQ(taken_on(7), std::vector<Bytes>{});
}

TEST(FramePool, EachFrameHoldsATaggedPacketAndSlack) {
  for (const std::uint32_t mtu : {1500, 4200, 9000}) {
    const FramePool pool(8, mtu);
    std::array<rte_mbuf*, 8> frames{};
    ASSERT_EQ(rte_pktmbuf_alloc_bulk(&pool.get(), frames.data(), frames.size()), 0);
    EXPECT_GE(rte_pktmbuf_tailroom(frames[0]), mtu + 14 + 4 + 64);
    EXPECT_EQ(rte_pktmbuf_tailroom(frames[0]) % 1024, 0) << "ixgbe would use only whole KiB";
    rte_pktmbuf_free_bulk(frames.data(), frames.size());
  }
}

TEST(FramePool, SaysWhenMemoryIsShort) { EXPECT_THROW(FramePool(1'000'000, 4200), Error); }

TEST(DpdkPort, NamesTheSettingThatIsWrong) {
  EXPECT_TRUE(is_refused({.device = "net_null7"}, "adapter.mtu", 70000));
  EXPECT_TRUE(is_refused({}, "port.device is empty"));
  EXPECT_TRUE(is_refused({.device = "net_nonesuch0"}, "no driver"));
  EXPECT_TRUE(is_refused({.device = "net_af_packet0,iface=nonesuch0"}, "interface \"nonesuch0\""));
}

TEST(DpdkPort, RemovesTheDeviceThatItAdded) {
  const unsigned before = rte_eth_dev_count_total();
  for (int round = 0; round < 3; ++round) {
    const EthdevPort port({.kind = PortKind::dpdk, .device = "net_null7,no-rx=1"}, 4200);
    EXPECT_EQ(rte_eth_dev_count_total(), before + 1);
    EXPECT_TRUE(is_refused({.kind = PortKind::dpdk, .device = "net_null7,size=70"}, "already"));
  }
  EXPECT_EQ(rte_eth_dev_count_total(), before);
}

}  // namespace
}  // namespace manaq::softnic
