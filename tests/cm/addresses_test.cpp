// Listeners for one IP version, and the aliases that stay within a host.
#include <gmock/gmock.h>

#include "cm/fixture.hpp"
#include "support/errors.hpp"

namespace manaq::cm {
namespace {

const Aliases kLoopback{IpAddress::parse("127.0.0.1"), IpAddress::parse("127.0.0.2")};

TEST(CmAddresses, EachIpVersionMayHaveItsOwnListener) {
  Pair pair;
  Manager& server = pair.server.manager;
  const auto listen = [&](const char* address, IpVersions versions) {
    return server.listen({IpAddress::parse(address), 9}, PortSpace::tcp, 8, versions);
  };
  const auto ask = [&](Family family, std::uint32_t qpn) {
    std::ignore = pair.client.manager.connect({{address_of(2, family), 9}}, {.qpn = qpn});
    pair.settle();
  };
  const Id ipv4 = listen("0.0.0.0", IpVersions::own);
  ask(Family::ipv6, 100);
  EXPECT_EQ(pair.client.take(Type::rejected).reason, Reason::no_listener);
  EXPECT_THAT(test::error_text([&] { listen("::", IpVersions::both); }, std::errc::address_in_use),
              testing::HasSubstr("already has a listener"));
  const Id ipv6 = listen("::", IpVersions::own);
  ask(Family::ipv6, 101);
  EXPECT_EQ(pair.server.take(Type::request).listener, ipv6);
  ask(Family::ipv4, 102);
  EXPECT_EQ(pair.server.take(Type::request).listener, ipv4);
}

TEST(CmAddresses, AliasesReachAPeerOnThisHost) {
  Pair pair;
  std::ignore = pair.server.manager.connect({.peer = kServer, .aliases = kLoopback}, {.qpn = 100});
  pair.settle();
  const Event request = pair.server.take(Type::request);
  EXPECT_EQ(request.aliases, (Aliases{kLoopback.peer, kLoopback.local}));
  EXPECT_EQ(request.local, kServer);
}

TEST(CmAddresses, AnotherHostIsToldNoAlias) {
  Scripted script;
  std::ignore = script.server.manager.connect(
      {.peer = {address_of(1), kPort}, .aliases = kLoopback}, {.qpn = 200});
  const wire::IpHeader header = script.hear<wire::Req>().ip;
  EXPECT_THAT(std::span(header.source).last<4>(), testing::ElementsAre(192, 0, 2, 2));
  EXPECT_THAT(std::span(header.destination).last<4>(), testing::ElementsAre(192, 0, 2, 1));
}

TEST(CmAddresses, AnotherHostCannotClaimAnAlias) {
  Scripted script;
  wire::Req request = Scripted::request();
  request.ip.source = request.ip.destination = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 127, 0, 0, 1};
  script.say_message(request);
  EXPECT_FALSE(script.server.take(Type::request).aliases);
}

}  // namespace
}  // namespace manaq::cm
