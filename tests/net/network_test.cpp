// Whole devices, with their threads, on the local link and against the kernel.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <netinet/in.h>
#include <poll.h>
#include <sched.h>
#include <sys/socket.h>

#include <cstdlib>
#include <fstream>
#include <set>

#include "manaq/manaq.hpp"
#include "net/octets.hpp"
#include "net/service.hpp"
#include "softnic/device/function.hpp"
#include "softnic/embedded/embedded_bus.hpp"
#include "softnic/link/frames.hpp"
#include "support/devices.hpp"
#include "support/errors.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;
using softnic::eventually;

constexpr auto kPatience = 20s;

IpAddress ip(const char* text) { return IpAddress::parse(text); }

Config end_of(const std::string& socket, const char* addresses) {
  Config config;
  config.port.socket = socket;
  config.device.resolve_timeout = kPatience;
  config.set("device.addresses", addresses);
  return config;
}

struct Cable {
  static void await(const Device& one, const Device& other) {
    ASSERT_TRUE(eventually([&] { return one.link_up() && other.link_up(); }));
  }

  std::string socket = softnic::unique_name();
  Config near = end_of(socket, "192.0.2.1,2001:db8::1");
  Config far = end_of(socket, "192.0.2.2,2001:db8::2");
};

MacAddress mac_towards(const Device& device, const char* peer) {
  const driver::Routing& routing = driver_of(device)->routing();
  return routing.resolve(routing.attributes_for(ip(peer))).destination_mac;
}

std::string why_unreachable(const Device& device, const char* peer,
                            std::errc code = std::errc::host_unreachable) {
  const std::string text = error_text([&] { AddressHandle(device, ip(peer)); }, code);
  return text.substr(0, text.find('\n'));
}

std::uint64_t bytes_sent(const Device& device) {
  return test::gdma_of(device).ethernet().call(hw::QueryStatistics{}).counters[hw::tx_all_bytes];
}

int service_threads() {
  int count = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    std::string name;
    std::ifstream(task.path() / "comm") >> name;
    count += name == "manaq-net" ? 1 : 0;
  }
  return count;
}

void send_one_message(const Device& from, const Device& to, std::size_t family) {
  const ProtectionDomain from_domain(from);
  const ProtectionDomain to_domain(to);
  CompletionQueue from_cq(Context(from), 1024);
  CompletionQueue to_cq(Context(to), 1024);
  QueuePair sender(from_domain, from_cq, from_cq);
  QueuePair receiver(to_domain, to_cq, to_cq);
  sender.connect({to.addresses()[family], receiver.number()}, {.timeout = 18});
  receiver.connect({from.addresses()[family], sender.number()});
  ASSERT_TRUE(receiver.post_recv(RecvRequest{}));
  ASSERT_TRUE(sender.post_send(SendRequest{}));
  std::array<ibv_wc, 1> done{};
  ASSERT_TRUE(eventually([&] { return to_cq.poll(done) == 1; }));
  EXPECT_EQ(done[0].status, IBV_WC_SUCCESS);
}

TEST(Network, TwoDevicesConnectAndPingWithNoMacGiven) {
  for (const Profile profile : {Profile::full, Profile::azure, Profile::minimal}) {
    Cable cable;
    cable.near.adapter.profile = cable.far.adapter.profile = profile;
    const Device near(cable.near);
    const Device far(cable.far);
    Cable::await(near, far);
    EXPECT_EQ(bytes_sent(near) + bytes_sent(far), 0);
    for (const std::size_t family : {0, 1}) {
      send_one_message(near, far, family);
      EXPECT_GT(near.ping(far.addresses()[family], kPatience), 0ns);
      EXPECT_GT(far.ping(near.addresses()[family], kPatience), 0ns);
      EXPECT_EQ(near.ping(near.addresses()[family]), 0ns);
    }
  }
}

TEST(Network, AMacAddressFollowsFromTheWholeIpAddress) {
  std::set<std::string> macs;
  for (const char* address : {"192.0.2.1", "::c000:201", "fd00:1::1", "fd00:2::1", "fd00:1::1"}) {
    const MacAddress mac =
        Device({.device = {.addresses = {ip(address)}}, .port = {.kind = PortKind::none}}).mac();
    EXPECT_EQ(mac.bytes[0] & 3, 2) << "unicast, and locally administered";
    macs.insert(mac.to_string());
  }
  EXPECT_EQ(macs.size(), 4);
  EXPECT_TRUE(macs.contains("02:00:c0:00:02:01"));
}

TEST(Network, APeerWithTheSameMacAddressIsStillAnotherDevice) {
  Cable cable;
  cable.near.adapter.mac = cable.far.adapter.mac = MacAddress::parse("02:00:00:00:00:99");
  const Device near(cable.near);
  const Device far(cable.far);
  Cable::await(near, far);
  for (const std::size_t family : {0, 1}) send_one_message(near, far, family);
}

TEST(Network, ThreadsPingForManyLapsOfTheRings) {
  const Cable cable;
  const Device near(cable.near);
  const Device far(cable.far);
  Cable::await(near, far);
  std::array<std::jthread, 8> threads;
  for (std::size_t i = 0; i < threads.size(); ++i) {
    threads[i] = std::jthread([&, i] {
      for (int n = 0; n < 80; ++n) ASSERT_TRUE(near.ping(far.addresses()[i % 2], kPatience));
    });
  }
}

TEST(Network, AsksAgainUntilALatePeerAnswers) {
  Cable cable;
  cable.near.device.resolve_timeout = 10s;
  const Device near(cable.near);
  MacAddress found;
  std::jthread asker([&] { EXPECT_NO_THROW(found = mac_towards(near, "192.0.2.2")); });
  ASSERT_TRUE(eventually([&] { return bytes_sent(near) != 0; }));
  const Device far(cable.far);
  asker.join();
  EXPECT_EQ(found, far.mac());
}

TEST(Network, TheLongestPrefixPicksTheGateway) {
  Cable cable;
  const MacAddress given = MacAddress::parse("02:00:00:00:00:99");
  cable.near.neighbours = {{ip("192.0.2.9"), given}, {ip("203.0.113.1"), given}};
  cable.near.set("routes.198.51.100.64/26", "192.0.2.9");
  cable.near.set("routes.0.0.0.0/0", "192.0.2.2");
  cable.near.set("routes.::/0", "2001:db8::2");
  const Device near(cable.near);
  const Device far(cable.far);
  Cable::await(near, far);
  for (const char* peer : {"198.51.100.64", "198.51.100.127", "203.0.113.1"})
    EXPECT_EQ(mac_towards(near, peer), given) << peer;
  EXPECT_EQ(bytes_sent(near), 0);
  for (const char* peer : {"198.51.100.63", "198.51.100.128", "2001:db8:7::1"})
    EXPECT_EQ(mac_towards(near, peer), far.mac()) << peer;
}

TEST(Network, AGivenNeighbourWinsOverALearnedOne) {
  const Cable cable;
  Device near(cable.near);
  const Device far(cable.far);
  Cable::await(near, far);
  EXPECT_EQ(mac_towards(near, "192.0.2.2"), far.mac());
  const MacAddress given = MacAddress::parse("02:00:00:00:00:99");
  near.add_neighbour(ip("192.0.2.2"), given);
  EXPECT_EQ(mac_towards(near, "192.0.2.2"), given);
  EXPECT_FALSE(near.ping(ip("192.0.2.2"), 30ms));
}

TEST(Network, SaysWhoDidNotAnswer) {
  Cable cable;
  cable.near.device.resolve_timeout = 30ms;
  cable.near.set("routes.::/0", "2001:db8::9");
  cable.near.set("routes.2001:db8::/64", "on-link");
  const Device near(cable.near);
  EXPECT_EQ(why_unreachable(near, "192.0.2.2"),
            "cannot reach 192.0.2.2: it did not answer ARP within 30 ms, and the link is down");
  EXPECT_LE(bytes_sent(near), 6 * 60);
  const Device far(cable.far);
  Cable::await(near, far);
  EXPECT_EQ(why_unreachable(near, "2001:db8::7"),
            "cannot reach 2001:db8::7: it did not answer NDP within 30 ms");
  EXPECT_EQ(why_unreachable(near, "fe80::7"),
            "cannot reach fe80::7: it did not answer NDP within 30 ms");
  EXPECT_EQ(why_unreachable(near, "2001:db8:1::7"),
            "cannot reach 2001:db8:1::7: its gateway 2001:db8::9 did not answer NDP within 30 ms");
  EXPECT_EQ(why_unreachable(near, "255.255.255.255", std::errc::invalid_argument),
            "cannot reach 255.255.255.255: it is not the address of one host");
  EXPECT_FALSE(near.ping(ip("192.0.2.7"), 30ms));
}

TEST(Network, RefusesARouteThatMakesNoSense) {
  const auto refusal = [](const char* key, const char* value) {
    return error_text([&] { Config().set(key, value); });
  };
  EXPECT_NE(refusal("routes.10.0.0.0", "10.0.0.1").find("is not a prefix"), std::string::npos);
  EXPECT_NE(refusal("routes.10.0.0.0/33", "10.0.0.1").find("32"), std::string::npos);
  EXPECT_NE(refusal("routes.10.0.0.0/8", "direct").find("is not a gateway"), std::string::npos);
  EXPECT_NE(refusal("routes.10.0.0.0/8", "2001:db8::9").find("prefix's family"), std::string::npos);
  EXPECT_NE(refusal("route.10.0.0.0/8", "10.0.0.1").find("routes.PREFIX"), std::string::npos);
  const Config filled_in{.routes = {{ip("10.0.0.0"), 40}}};
  EXPECT_TRUE(error_text([&] {
                Device{filled_in};
              }).starts_with("cannot use the setting routes.10.0.0.0/40"));
}

TEST(Network, ALostDeviceFailsThoseWhoWait) {
  const Device device(Cable().near);
  EXPECT_EQ(service_threads(), 1);
  std::jthread asker([&] {
    EXPECT_EQ(why_unreachable(device, "192.0.2.2", std::errc::no_such_device),
              "cannot reach 192.0.2.2: the device is lost: it asked to be reset");
  });
  ASSERT_TRUE(eventually([&] { return bytes_sent(device) != 0; }));
  dynamic_cast<softnic::EmbeddedBus&>(test::gdma_of(device).function().bus())
      .function()
      .request_reset();
}

class BusOfTwoVectors final : public bus::Bus {
 public:
  explicit BusOfTwoVectors(const Config& config) : bus_(config, {}) {}

  std::uint32_t vectors() const noexcept override { return 2; }
  const EventFd& interrupt(std::uint32_t vector) override {
    EXPECT_EQ(vector, 0);
    return bus_.interrupt(vector);
  }

  std::uint64_t bar_bytes() const noexcept override { return bus_.bar_bytes(); }
  std::uint32_t read32(std::uint64_t offset) noexcept override { return bus_.read32(offset); }
  void write32(std::uint64_t offset, std::uint32_t value) noexcept override {
    bus_.write32(offset, value);
  }
  bus::DoorbellPage doorbell_page(std::uint64_t offset) override {
    return bus_.doorbell_page(offset);
  }
  bus::Pages allocate(std::size_t bytes) override { return bus_.allocate(bytes); }
  std::unique_ptr<bus::DmaMapping> map(std::span<std::byte> pages, bus::DmaAccess access) override {
    return bus_.map(pages, access);
  }
  void reset() noexcept override { bus_.reset(); }

 private:
  softnic::EmbeddedBus bus_;
};

TEST(Network, AnswersWithNoVectorOfItsOwn) {
  const Cable cable;
  const Device near(cable.near);
  const Device far(test::device_on(std::make_unique<BusOfTwoVectors>(cable.far), cable.far));
  driver_of(far)->attach(std::make_unique<net::Service>(*driver_of(far)));
  Cable::await(near, far);
  EXPECT_TRUE(near.ping(ip("192.0.2.2"), kPatience));
}

bool shell(const char* command) {
  return std::system(command) == 0;  // NOLINT(concurrency-mt-unsafe, cert-env33-c): fixed commands
}

// The kernel finds the peer by itself, and drops an ICMPv6 reply whose checksum is wrong.
bool kernel_pings(const IpAddress& peer) {
  const bool ipv4 = peer.is_ipv4();
  const Descriptor raw(ipv4 ? socket(AF_INET, SOCK_RAW, IPPROTO_ICMP)
                            : socket(AF_INET6, SOCK_RAW, IPPROTO_ICMPV6));
  sockaddr_in to4{};
  sockaddr_in6 to6{};
  to4.sin_family = AF_INET;
  to6.sin6_family = AF_INET6;
  to6.sin6_addr = std::bit_cast<in6_addr>(peer);
  to4.sin_addr.s_addr = to6.sin6_addr.s6_addr32[3];
  const Octets data = hex("1234 0001") + Octets(1001, 0x5A);
  const Octets request =
      ipv4 ? hex("0800") + checksum(hex("0800") + data) + data : hex("8000 0000") + data;
  sendto(raw.get(), request.data(), request.size(), 0,
         ipv4 ? reinterpret_cast<sockaddr*>(&to4) : reinterpret_cast<sockaddr*>(&to6), sizeof to6);
  for (pollfd watched{raw.get(), POLLIN, 0}; poll(&watched, 1, 20'000) == 1;) {
    Octets reply(2000);
    reply.resize(recv(raw.get(), reply.data(), reply.size(), 0));
    if (ipv4) reply = slice(reply, 20);
    if (reply.at(0) == (ipv4 ? 0 : 129)) return slice(reply, 4) == data;
  }
  return false;
}

void meet_the_kernel() {
  const Device device(
      {.device = {.resolve_timeout = kPatience},
       .routes = {{ip("198.51.100.0"), 24, ip("192.0.2.2")}},
       .port = {.kind = PortKind::dpdk, .device = "net_af_packet_ours,iface=ours"}});
  ASSERT_TRUE(eventually([&] { return device.link_up(); }));
  for (const char* peer : {"192.0.2.2", "2001:db8::2", "198.51.100.1"})
    EXPECT_TRUE(device.ping(ip(peer), kPatience)) << peer;
  ASSERT_TRUE(shell("ip neigh flush dev kernel"));
  for (const IpAddress& address : device.addresses()) EXPECT_TRUE(kernel_pings(address));

  ASSERT_TRUE(shell("ip address add 2001:db8::1/64 dev kernel"));
  EXPECT_TRUE(eventually([] { return shell("ip address show dev kernel | grep -q dadfailed"); }));
}

// Runs `body` on a thread with a network of its own: the veth pair `ours` and `kernel`.
void with_private_network(const std::function<void()>& body) {
  bool made = false;
  std::thread([&] {
    // With arp_ignore, only the gateway leads to 198.51.100.1.
    made = unshare(CLONE_NEWNET) == 0 && shell(R"(
        ip link add ours type veth peer name kernel &&
        ip link set ours addrgenmode none && ip link set kernel addrgenmode none &&
        echo 1 >/proc/sys/net/ipv4/conf/all/arp_ignore &&
        ip link set ours up && ip link set kernel up && ip link set lo up &&
        ip address add 198.51.100.1/32 dev lo && ip address add 192.0.2.2/24 dev kernel &&
        ip address add 2001:db8::2/64 dev kernel nodad)");
    if (made) body();
  }).join();
  if (!made) GTEST_SKIP() << "a network namespace with a veth pair needs `ip` and CAP_SYS_ADMIN";
}

Config on_interface(const std::string& name, const char* addresses) {
  Config config{
      .device = {.resolve_timeout = kPatience},
      .port = {.kind = PortKind::dpdk, .device = "net_af_packet_" + name + ",iface=" + name}};
  config.set("device.addresses", addresses);
  return config;
}

// An answer that comes after the device has opened costs it the device.
std::string why_refused(const Config& config) {
  try {
    const Device device(config);
    const driver::Health& health = driver_of(device)->health();
    eventually([&] { return health.lost(); });
    health.require_alive("go on");
  } catch (const Error& error) {
    return error.what();
  }
  return {};
}

TEST(Network, MeetsTheKernelOnAVethPair) { with_private_network(meet_the_kernel); }

TEST(Network, RefusesAnAddressThatTheKernelHas) {
  with_private_network([] {
    ASSERT_TRUE(shell("ip link set kernel address 02:00:00:00:00:07"));
    for (const char* address : {"192.0.2.2", "2001:db8::2"}) {
      EXPECT_THAT(
          why_refused(on_interface("ours", address)),
          testing::AllOf(testing::HasSubstr(address), testing::HasSubstr("02:00:00:00:00:07")));
    }
  });
}

TEST(Network, OfTwoDevicesWithOneAddressTheFirstKeepsIt) {
  with_private_network([] {
    const Device first(on_interface("ours", "192.0.2.1,2001:db8::1"));
    for (const char* address : {"192.0.2.1", "2001:db8::1"}) {
      EXPECT_THAT(
          why_refused(on_interface("kernel", address)),
          testing::AllOf(testing::HasSubstr(address), testing::HasSubstr(first.mac().to_string())));
    }
    const Device second(on_interface("kernel", "192.0.2.3,2001:db8::3"));
    for (const std::size_t family : {0, 1}) send_one_message(second, first, family);
  });
}

TEST(Network, MeasuresThePathMtuToTheKernel) {
  with_private_network([] {
    for (const auto& [theirs, mtu] :
         std::map<int, ibv_mtu>{{1500, IBV_MTU_1024}, {2200, IBV_MTU_2048}, {9000, IBV_MTU_4096}}) {
      const std::string sizes =
          "ip link set ours mtu 4200 && ip link set kernel mtu " + std::to_string(theirs);
      ASSERT_TRUE(shell(sizes.c_str()));
      const Device device(on_interface("ours", "192.0.2.1,2001:db8::1"));
      const driver::Routing& routing = driver_of(device)->routing();
      for (const char* peer : {"192.0.2.2", "2001:db8::2"}) {
        const queues::Path path = routing.resolve(routing.attributes_for(ip(peer)));
        EXPECT_TRUE(eventually([&] { return routing.resolver()->path_mtu(path) == mtu; }))
            << peer << " at " << theirs;
      }
    }
  });
}

}  // namespace
}  // namespace manaq::test
