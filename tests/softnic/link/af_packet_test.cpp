#include <linux/capability.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <cstdlib>

#include "base/descriptor.hpp"
#include "softnic/link/frames.hpp"
#include "softnic/link/kernel_interface.hpp"
#include "support/errors.hpp"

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

bool left_is_promiscuous() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe, cert-env33-c): as above
  return std::system("ip -details link show left | grep -q 'promiscuity 0'") != 0;
}

PortConfig second_on_left(std::uint16_t vlan = 0) {
  return {.kind = PortKind::dpdk, .device = "net_af_packet_second,iface=left", .vlan = vlan};
}

TEST(AfPacket, CarriesFramesOfTheInterfacesMtu) {
  with_private_cable([] {
    for (const std::uint16_t vlan : std::array<std::uint16_t, 2>{0, 5}) {
      EthdevPort left(config("left", "", vlan), {});
      EthdevPort right(config("right", "", vlan), {});
      EXPECT_EQ(left.mtu(), 4200);
      ASSERT_TRUE(eventually([&] { return left.link_up() && right.link_up(); }));
      EXPECT_TRUE(crosses(left, right, numbered(1, 4214)));
      EXPECT_TRUE(crosses(right, left, numbered(2)));
    }
  });
}

TEST(AfPacket, LosesOnlyTheFramesAboveThePeersMtu) {
  with_private_cable([] {
    ASSERT_EQ(std::system("ip link set right mtu 1500"), 0);  // NOLINT(*-mt-unsafe, cert-env33-c)
    EthdevPort left(config("left"), {});
    EthdevPort right(config("right"), {});
    ASSERT_TRUE(eventually([&] { return left.link_up() && right.link_up(); }));
    for (std::uint32_t i = 0; i < 3; ++i) {
      ASSERT_TRUE(offer(left, numbered(i, 4000)));
      ASSERT_TRUE(crosses(left, right, numbered(i, 1514)));
    }
  });
}

TEST(DpdkPort, RefusesAnMtuThatItsDeviceCannotTake) {
  with_private_cable([] {
    // A TAP device takes 1,500 bytes in DPDK 22.11, and about 16,000 in 24.11.
    EXPECT_TRUE(is_refused({.kind = PortKind::dpdk, .device = "net_tap0"}, "at most", 20000));
  });
}

TEST(DpdkPort, HasAQueueForEachWorkerAndWakesForAFrame) {
  with_private_cable([] {
    EthdevPort port({.kind = PortKind::dpdk, .device = "net_tap1,iface=tap"}, {}, 3);
    ASSERT_EQ(port.queues(), 3);
    ASSERT_NE(port.interrupts(), nullptr);
    EthdevPort kernel(config("tap"), {});
    ASSERT_TRUE(eventually([&] { return port.link_up() && kernel.link_up(); }));
    const auto arrives = [](EthdevPort& at, const Bytes& frame) {
      return eventually([&] { return std::ranges::count(take(at), frame) != 0; });
    };
    for (std::uint16_t queue = 0; queue < 3; ++queue) {
      rte_mbuf* frame = to_frame(port.pool().get(), numbered(queue));
      ASSERT_EQ(port.transmit({&frame, 1}, queue), 1);
      EXPECT_TRUE(arrives(kernel, numbered(queue)));

      port.interrupts()->arm();
      ASSERT_TRUE(offer(kernel, numbered(9 + queue)));
      std::array<pollfd, 1> woken{{{port.interrupts()->descriptor(), POLLIN, 0}}};
      EXPECT_TRUE(wait_for_any(woken, std::chrono::minutes(1)));
      port.interrupts()->disarm();
      EXPECT_FALSE(wait_for_any(woken, {}));
      EXPECT_TRUE(arrives(port, numbered(9 + queue)));
    }
  });
}

TEST(AfPacket, IsPromiscuousOnlyWhileOpen) {
  with_private_cable([] {
    std::optional<EthdevPort> port(std::in_place, config("left"), std::nullopt);
    std::optional<EthdevPort> second(std::in_place, second_on_left(), std::nullopt);
    port.reset();
    EXPECT_TRUE(left_is_promiscuous());
    second.reset();
    EXPECT_FALSE(left_is_promiscuous());
  });
}

TEST(AfPacket, OpensThoughAnotherInterfaceHasTheDriversFanoutGroup) {
  with_private_cable([] {
    const Descriptor other(socket(AF_PACKET, SOCK_RAW, 0));
    const sockaddr_ll right{
        AF_PACKET, rte_cpu_to_be_16(ETH_P_ALL), KernelInterface::named("right").index, 0, 0, 0, {}};
    ASSERT_EQ(bind(other.get(), reinterpret_cast<const sockaddr*>(&right), sizeof right), 0);
    const int group = (getpid() ^ KernelInterface::named("left").index) & 0xFFFF;
    ASSERT_EQ(setsockopt(other.get(), SOL_PACKET, PACKET_FANOUT, &group, sizeof group), 0);
    EXPECT_NO_THROW(EthdevPort(config("left"), {}));
  });
}

// They have one pid, as the first processes of two containers do.
TEST(AfPacket, EachPortOnAnInterfaceGetsEveryFrame) {
  with_private_cable([] {
    EthdevPort first(config("left"), {});
    EthdevPort second(second_on_left(), {});
    EthdevPort right(config("right"), {});
    ASSERT_TRUE(eventually([&] { return first.link_up() && second.link_up() && right.link_up(); }));
    ASSERT_TRUE(crosses(right, first, numbered(1)));
    EXPECT_TRUE(eventually([&] { return take(second) == std::vector(1, numbered(1)); }));
  });
}

TEST(AfPacket, AnAddressHasOnePortOnEachInterfaceAndVlan) {
  with_private_cable([] {
    const IpAddress address = IpAddress::parse("192.0.2.1");
    std::optional<EthdevPort> first(std::in_place, config("left"), std::nullopt);
    first->claim(address);
    EthdevPort(config("right"), {}).claim(address);
    EthdevPort(second_on_left(5), {}).claim(address);

    EthdevPort second(second_on_left(), {});
    second.claim(IpAddress::parse("192.0.2.2"));
    EXPECT_EQ(test::error_text([&] { second.claim(address); }, std::errc::address_in_use),
              "cannot use the address 192.0.2.1: process " + std::to_string(getpid()) +
                  " has it on left (" + second.mac().to_string() +
                  ")\n  remedy: give each device its own device.addresses");
    first.reset();
    EXPECT_NO_THROW(second.claim(address));
  });
}

TEST(AfPacket, FitsItsRingsToTheLimitOnLockedMemory) {
  with_private_cable([] {
    // Capabilities are this thread's own.
    __user_cap_header_struct thread{_LINUX_CAPABILITY_VERSION_3, 0};
    std::array<__user_cap_data_struct, 2> capabilities{};
    ASSERT_EQ(syscall(SYS_capget, &thread, capabilities.data()), 0);
    capabilities[0].effective &= ~(1U << CAP_IPC_LOCK);
    ASSERT_EQ(syscall(SYS_capset, &thread, capabilities.data()), 0);

    rlimit before{};
    getrlimit(RLIMIT_MEMLOCK, &before);
    const auto limit_to = [&](rlim_t bytes) {
      const rlimit limit{.rlim_cur = bytes, .rlim_max = before.rlim_max};
      return setrlimit(RLIMIT_MEMLOCK, &limit) == 0;
    };
    if (limit_to(2 << 20)) {
      EXPECT_NO_THROW(EthdevPort(config("left"), {}));
    }
    ASSERT_TRUE(limit_to(64 << 10));
    EXPECT_TRUE(is_refused(config("left"), "ulimit -l 8192"));
    limit_to(before.rlim_cur);
  });
}

TEST(AfPacket, KeepsWithinTheUsersFrameSize) {
  with_private_cable([] {
    EXPECT_EQ(EthdevPort(config("left", ",framesz=2048"), {}).mtu(), 1950);
    EXPECT_TRUE(is_refused(config("left", ",framesz=2048"), "framesz=8192", 4200));
  });
}

}  // namespace
}  // namespace manaq::softnic
