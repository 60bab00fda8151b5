// Peers whose MAC addresses nobody has given.
#include <gtest/gtest.h>

#include <memory>
#include <thread>

#include "cm/fixture.hpp"
#include "driver/objects/device.hpp"
#include "softnic/link/frames.hpp"

namespace manaq::cm {
namespace {

const Endpoint kStranger{IpAddress::parse("192.0.2.9"), kPort};

// Answers when the test says so, and fails it if anybody waits.
struct ManualResolver final : driver::Resolver {
  static ManualResolver& attach_to(const Device& device) {
    auto resolver = std::make_unique<ManualResolver>();
    ManualResolver& attached = *resolver;
    driver_of(device)->attach(std::move(resolver));
    return attached;
  }

  std::optional<MacAddress> find(const IpAddress& /*neighbour*/) override { return answer; }
  void solicit(const IpAddress& /*neighbour*/, const IpAddress& /*source*/) override { ++requests; }
  std::optional<MacAddress> resolve(const IpAddress& /*neighbour*/, const IpAddress& /*source*/,
                                    Deadline /*deadline*/) override {
    ADD_FAILURE() << "a call waits for the network";
    return {};
  }
  std::optional<std::chrono::nanoseconds> echo(const queues::Path& /*path*/,
                                               Deadline /*deadline*/) override {
    return {};
  }
  std::optional<ibv_mtu> path_mtu(const queues::Path& /*path*/) override { return mtu; }
  [[nodiscard]] bool link_up() const noexcept override { return true; }

  std::optional<MacAddress> answer;
  std::optional<ibv_mtu> mtu = IBV_MTU_4096;
  unsigned requests = 0;
};

TEST(CmRoute, ARequestWaitsForThePathsMtu) {
  Pair pair;
  ManualResolver& resolver = ManualResolver::attach_to(pair.rig.a.device);
  resolver.mtu.reset();
  pair.client.manager.release(pair.client.manager.connect({kServer}, {.qpn = 101}));
  std::ignore = pair.client.manager.connect({kServer}, {.qpn = 100});
  pair.pass(1ms);
  EXPECT_EQ(pair.take_sent(), Attributes{});
  resolver.mtu = IBV_MTU_2048;
  pair.pass(1ms);
  EXPECT_EQ(pair.take_sent(), Attributes{req});
  EXPECT_EQ(pair.server.manager.attributes(pair.server.take(Type::request).id).path_mtu,
            IBV_MTU_2048);
}

TEST(CmRoute, RequestsWaitTogetherAndEndInNoRoute) {
  Pair pair;
  const ManualResolver& resolver = ManualResolver::attach_to(pair.rig.a.device);
  Manager& client = pair.client.manager;
  const Id id = client.connect({kStranger}, {.qpn = 101});
  client.release(client.connect({kStranger}, {.qpn = 102}));
  pair.establish();
  pair.pass(1990ms);
  EXPECT_TRUE(client.busy());
  pair.pass(20ms);
  const Event event = pair.client.take(Type::no_route);
  EXPECT_EQ(event.id, id);
  EXPECT_EQ(event.cause, "there is no route to 192.0.2.9: it did not answer ARP within 2000 ms");
  EXPECT_EQ(resolver.requests, 6);
  client.release(id);
  EXPECT_EQ(pair.client.take_types(), Types{});
  EXPECT_EQ(pair.client.objects(), (Counters{{"connections", 1}}));
}

TEST(CmRoute, ResolvingOnlyFindsTheWay) {
  Pair pair;
  ManualResolver::attach_to(pair.rig.a.device);
  Manager& client = pair.client.manager;
  const Id absent = client.resolve({}, kStranger.address);
  const Id present = client.resolve({}, kServer.address);
  client.release(client.resolve({}, kStranger.address));
  pair.settle();
  EXPECT_EQ(pair.client.take(Type::established).id, present);
  pair.pass(2010ms);
  EXPECT_EQ(pair.client.take(Type::no_route).id, absent);
  for (const Id id : {absent, present}) client.release(id);
  pair.pass(10ms);
  EXPECT_EQ(pair.take_sent(), Attributes{});
  EXPECT_EQ(pair.client.objects(), Counters{});
}

TEST(CmRoute, ARequestGoesOnceThePeerIsFound) {
  Pair pair;
  ManualResolver& resolver = ManualResolver::attach_to(pair.rig.a.device);
  std::ignore = pair.client.manager.connect({kStranger}, {.qpn = 100});
  pair.pass(300ms);
  EXPECT_EQ(pair.take_sent(), Attributes{});
  resolver.answer = test::mac_of(9);
  pair.pass(10ms);
  ASSERT_EQ(pair.frames.size(), 1);
  EXPECT_TRUE(std::ranges::equal(std::span(pair.frames[0]).first(6), test::mac_of(9).bytes));
}

// The client is host 4, which the server has not been told of.
class UnknownClient : public testing::Test {
 protected:
  UnknownClient() { network.sides = {&server}; }

  void send(std::uint16_t port) {
    std::ignore = client.connect({{kServer.address, port}}, {.qpn = ++qpn});
    std::ignore = client.poll({});
    for (const test::Frame& frame : host.tap.take()) network.rig.b.tap.put(frame);
    network.settle();
  }

  Network network;
  Side server{network.rig.b, {}};
  Id listener = server.manager.listen(kServer);
  ManualResolver& resolver = ManualResolver::attach_to(network.rig.b.device);
  test::Host host{4, {}, network.rig.now};
  Manager client{host.device, host.context};
  std::uint32_t qpn = 100;
};

TEST_F(UnknownClient, ItsRequestAndItsRefusalWaitForItsAddress) {
  send(kPort);
  send(9);
  network.pass(1s);
  EXPECT_EQ(server.take_types(), Types{});
  EXPECT_EQ(network.take_sent(), Attributes{});
  resolver.answer = test::mac_of(4);
  network.pass(10ms);
  test::End end(server.host);
  end.qp.connect(server.manager.attributes(server.take(Type::request).id));
  EXPECT_EQ(network.take_sent(), Attributes{rej});
}

TEST_F(UnknownClient, IfItIsNotFoundItsRequestsAreDropped) {
  send(kPort);
  send(9);
  network.pass(3s);
  EXPECT_EQ(server.take_types(), Types{});
  EXPECT_EQ(server.count("drop_no_route"), 2);
  EXPECT_EQ(server.objects(), Counters{});
  EXPECT_FALSE(server.manager.busy());
}

// A whole device, whose program sleeps between events.
struct Sleeper {
  Sleeper(const std::string& socket, const char* addresses) : device(config(socket, addresses)) {}

  static Config config(const std::string& socket, const char* addresses) {
    Config config;
    config.port.socket = socket;
    config.device.resolve_timeout = 20s;
    config.set("device.addresses", addresses);
    return config;
  }

  Event await(Type type) {
    for (bool woken = true; woken;) {
      const Instant now = std::chrono::steady_clock::now();
      if (const std::optional<Event> event = manager.poll(now)) {
        EXPECT_EQ(event->type, type) << event->cause;
        return *event;
      }
      const std::optional<Instant> due = manager.arm();
      woken =
          context.wait(std::chrono::ceil<std::chrono::milliseconds>(due ? *due - now : 30s)) || due;
    }
    ADD_FAILURE() << "nothing woke the context";
    return {};
  }

  Device device;
  Context context{device};
  Manager manager{device, context};
};

TEST(CmRoute, SleepingProgramsFindEachOtherWithArpAndNdp) {
  const std::string socket = softnic::unique_name();
  Sleeper client(socket, "192.0.2.1,2001:db8::1");
  Sleeper server(socket, "192.0.2.2,2001:db8::2");
  ASSERT_TRUE(
      softnic::eventually([&] { return client.device.link_up() && server.device.link_up(); }));
  std::ignore = server.manager.listen({.port = kPort});
  std::uint32_t qpn = 100;
  for (const IpAddress& address : server.device.addresses()) {
    ++qpn;
    const std::jthread serving([&] {
      server.manager.accept(server.await(Type::request).id, {.qpn = qpn});
      EXPECT_EQ(server.await(Type::established).local.address, address);
    });
    std::ignore = client.manager.connect({{address, kPort}}, {.qpn = qpn});
    client.manager.establish(client.await(Type::reply).id);
  }
}

}  // namespace
}  // namespace manaq::cm
