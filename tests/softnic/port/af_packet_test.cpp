#include <sched.h>

#include <cstdlib>

#include "softnic/port/frames.hpp"
#include "softnic/port/kernel_interface.hpp"

namespace manaq::softnic {
namespace {

// Runs `body` on a thread with a network of its own: the veth pair `left` and `right`.
void with_private_cable(const std::function<void()>& body) {
  bool made = false;
  std::thread([&] {
    // NOLINTNEXTLINE(concurrency-mt-unsafe, cert-env33-c): a fixed command, and the test waits
    made = unshare(CLONE_NEWNET) == 0 && std::system(R"(
        ip link add left mtu 4200 type veth peer name right mtu 4200 &&
        ip link set left addrgenmode none && ip link set left up &&
        ip link set right addrgenmode none && ip link set right up)") == 0;
    if (made) body();
  }).join();
  if (!made) GTEST_SKIP() << "a network namespace with a veth pair needs `ip` and CAP_SYS_ADMIN";
}

PortConfig config(const std::string& interface, const std::string& more = {},
                  std::uint16_t vlan = 0) {
  return {.kind = PortKind::dpdk,
          .device = "net_af_packet_" + interface + ",iface=" + interface + more,
          .vlan = vlan};
}

TEST(AfPacket, CarriesFramesOfTheInterfacesMtu) {
  with_private_cable([] {
    for (const std::uint16_t vlan : std::array<std::uint16_t, 2>{0, 5}) {
      Port left(config("left", "", vlan), {});
      Port right(config("right", "", vlan), {});
      EXPECT_EQ(left.mtu(), 4200);
      ASSERT_TRUE(eventually([&] { return left.link_up() && right.link_up(); }));
      EXPECT_TRUE(crosses(left, right, numbered(1, 4214)));
      EXPECT_TRUE(crosses(right, left, numbered(2)));
    }
  });
}

TEST(AfPacket, IsPromiscuousOnlyWhileOpen) {
  with_private_cable([] {
    std::optional<Port> port(std::in_place, config("left"), std::nullopt);
    EXPECT_TRUE(KernelInterface::named("left").promiscuous);
    port.reset();
    EXPECT_FALSE(KernelInterface::named("left").promiscuous);
  });
}

TEST(AfPacket, KeepsWithinTheUsersFrameSize) {
  with_private_cable([] {
    EXPECT_EQ(Port(config("left", ",framesz=2048"), {}).mtu(), 1950);
    EXPECT_TRUE(is_refused(config("left", ",framesz=2048"), "framesz=8192", 4200));
  });
}

}  // namespace
}  // namespace manaq::softnic
