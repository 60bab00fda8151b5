// The connection manager on the local link: ports and loopback addresses, as on one host.
#include "softnic/link/shm/fixture.hpp"

namespace manaq::softnic {
namespace {

using cm::Event;

struct Program {
  explicit Program(Device owner) : device(std::move(owner)) {}

  Event next_event() {
    std::optional<Event> event;
    eventually(
        [&] { return (event = manager.poll(std::chrono::steady_clock::now())).has_value(); });
    return event.value_or(Event{.type = Event::Type::failed});
  }

  Device device;
  Context context{device};
  cm::Manager manager{device, context};
};

// Polls the client too, which finds the way and asks.
Event request_of(Program& client, Program& server, const char* address, std::uint16_t port) {
  meet(client.device, server.device);
  std::ignore = client.manager.connect({.peer = {IpAddress::parse(address), port}}, {.qpn = 256});
  std::optional<Event> event;
  eventually([&] {
    const Instant now = std::chrono::steady_clock::now();
    return (event = server.manager.poll(now)) || (event = client.manager.poll(now));
  });
  return event.value_or(Event{.type = Event::Type::failed});
}

TEST_F(LocalLink, ALoopbackAddressLeadsToWhoeverListens) {
  Program first(open());
  Program second(open());
  Program third(open());
  std::ignore = second.manager.listen({IpAddress::parse("127.0.0.1"), 7002});
  std::ignore = third.manager.listen({.port = 7003});
  EXPECT_EQ(request_of(first, second, "127.0.0.1", 7002).local.to_string(), "192.0.2.2:7002");
  EXPECT_EQ(request_of(first, third, "::1", 7003).local.to_string(), "[2001:db8::3]:7003");
  EXPECT_EQ(request_of(third, third, "127.0.0.1", 7003).local.to_string(), "192.0.2.3:7003");
  EXPECT_EQ(request_of(first, first, "127.0.0.1", 7004).reason, cm::Reason::no_listener);
  EXPECT_FALSE(first.manager.find_listener({.port = 7003}, cm::PortSpace::udp));
}

TEST_F(LocalLink, APortHasOneProcessUnlessEachHasAddressesOfItsOwn) {
  Program first(open());
  Program second(open());
  Program named(open("10.0.0.1"));
  const cm::Id listener = first.manager.listen({.port = 7471});
  const auto listen = [&] { std::ignore = second.manager.listen({.port = 7471}); };
  EXPECT_THAT(test::error_text(listen, std::errc::address_in_use),
              testing::HasSubstr("another process of the local link has that port"));
  EXPECT_NO_THROW(std::ignore = second.manager.listen({.port = 7471}, cm::PortSpace::udp));
  EXPECT_NO_THROW(named.manager.release(named.manager.listen({.port = 7471})));
  first.manager.release(listener);
  EXPECT_NO_THROW(listen());
}

TEST_F(LocalLink, AnIdleConnectionEndsWithItsPeerAndNoOther) {
  Program server(open());
  std::ignore = server.manager.listen({.port = 7471});
  const auto establish = [&](Program& client) {
    const Event request = request_of(client, server, "127.0.0.1", 7471);
    server.manager.accept(request.id, {.qpn = 256 + static_cast<std::uint32_t>(request.id)});
    std::ignore = server.manager.poll(std::chrono::steady_clock::now());
    client.manager.establish(client.next_event().id);
    EXPECT_EQ(server.next_event().type, Event::Type::established);
    return request.id;
  };
  Program stays(open());
  std::optional<Program> leaves(open());
  establish(stays);
  const cm::Id lost = establish(*leaves);
  std::ignore = server.manager.arm();
  leaves.reset();
  const Device successor = open();
  const Event event = server.next_event();
  EXPECT_EQ(event.type, Event::Type::disconnected);
  EXPECT_EQ(event.id, lost);
  EXPECT_THAT(event.cause, testing::HasSubstr("has ended"));
  server.manager.release(lost);
  EXPECT_EQ(server.manager.counters().at("connections"), 1);
}

TEST_F(LocalLink, OfSeveralListenersALoopbackAddressLeadsToTheFirst) {
  Program low(open("10.0.0.1"));
  Program middle(open("10.0.0.2"));
  Program high(open("10.0.0.3"));
  const Program client(open());
  for (const Program* listener : {&low, &middle, &high}) meet(client.device, listener->device);
  const cm::Id first = high.manager.listen({.port = 7471});
  std::ignore = middle.manager.listen({.port = 7471});
  std::ignore = low.manager.listen({.port = 7471});
  const Endpoint loopback{IpAddress::parse("127.0.0.1"), 7471};
  EXPECT_EQ(client.manager.find_listener(loopback), IpAddress::parse("10.0.0.3"));
  high.manager.release(first);
  EXPECT_EQ(client.manager.find_listener(loopback), IpAddress::parse("10.0.0.1"));
}

}  // namespace
}  // namespace manaq::softnic
