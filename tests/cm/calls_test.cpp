// Calls that cannot be carried out, and a device that fails.
#include <gtest/gtest.h>

#include "cm/fixture.hpp"
#include "driver/objects/device.hpp"
#include "support/errors.hpp"

namespace manaq::cm {
namespace {

using test::error_text;

// The cause alone.
template <class Action>
std::string refusal(const Action& action, std::errc code = std::errc::invalid_argument) {
  const std::string text = error_text(action, code);
  const std::size_t start = text.find(": ") + 2;
  return text.substr(start, text.find('\n') - start);
}

TEST(CmCalls, OneMoreByteOfPrivateDataIsRefusedAndChangesNothing) {
  Pair pair;
  Manager& server = pair.server.manager;
  std::ignore = server.listen(kServer, PortSpace::udp);
  const auto too_much = [](std::size_t most) {
    return "the private data has " + std::to_string(most + 1) + " bytes, and " +
           std::to_string(most) + " fit";
  };
  const auto check = [&](PortSpace space, std::size_t request, std::size_t reply,
                         std::size_t rejection) {
    const Path path{.peer = kServer, .space = space};
    const auto with = [](std::size_t bytes) {
      return Offer{.qpn = 100, .private_data = pattern(bytes)};
    };
    EXPECT_EQ(refusal([&] { pair.request(with(request + 1), path); }), too_much(request));
    const Id id = pair.request(with(request), path).server;
    EXPECT_EQ(refusal([&] { server.accept(id, with(reply + 1)); }), too_much(reply));
    EXPECT_EQ(refusal([&] { server.reject(id, pattern(rejection + 1)); }), too_much(rejection));
    server.accept(id, with(reply));
    pair.settle();
  };
  check(PortSpace::tcp, 56, 196, 148);
  check(PortSpace::udp, 180, 136, 136);
  EXPECT_EQ(pair.take_sent(), (Attributes{req, rep, sidr_req, sidr_rep}));
}

TEST(CmCalls, ABadRequestNamesItsFault) {
  Pair pair({.adapter = {.profile = Profile::minimal}});
  const auto why = [&](const Path& path, const Offer& offer = {.qpn = 100},
                       std::errc code = std::errc::invalid_argument) {
    return refusal([&] { std::ignore = pair.client.manager.connect(path, offer); }, code);
  };
  EXPECT_EQ(why({kServer}, {}), "qpn is 0, and must be from 2 to 16777215");
  EXPECT_EQ(why({kServer}, {.qpn = 100, .initiator_depth = 17}),
            "initiator_depth is 17, and must be from 0 to 16");
  EXPECT_EQ(why({kServer}, {.qpn = 100, .retry_count = 8}),
            "retry_count is 8, and must be from 0 to 7");
  EXPECT_EQ(why({.peer = kServer, .mtu = IBV_MTU_2048}), "mtu is 4, and must be from 1 to 3");
  EXPECT_EQ(why({.peer = kServer, .ack_timeout = 32}),
            "ack_timeout is 32, and must be from 0 to 31");
  EXPECT_EQ(why({.peer = kServer, .pkey_index = 1}), "the device has no P_Key at 1");
  EXPECT_EQ(why({.peer = kServer, .space = PortSpace{2}}), "the port space is not tcp or udp");
  EXPECT_EQ(why({{IpAddress::parse("224.0.0.1"), 1}}), "it is not the address of one host");
  EXPECT_EQ(why({.peer = kServer, .local = {address_of(1, Family::ipv6)}}),
            "the local address is of the other IP version");
  EXPECT_EQ(why({.peer = kServer, .local = {address_of(3)}}, {.qpn = 100},
                std::errc::address_not_available),
            "192.0.2.3 is not one of the device's addresses");
  pair.settle();
  EXPECT_EQ(pair.take_sent(), Attributes{});
  EXPECT_EQ(pair.client.objects(), Counters{});
}

TEST(CmCalls, APortHasOneListenerForEachAddressAndSpace) {
  Pair pair;
  Manager& server = pair.server.manager;
  const auto why = [&](const Endpoint& local, std::errc code = std::errc::address_in_use) {
    return refusal([&] { std::ignore = server.listen(local); }, code);
  };
  const std::string taken = "that port already has a listener";
  EXPECT_EQ(why(kServer), taken);
  EXPECT_EQ(why({IpAddress::parse("0.0.0.0"), kPort}), taken);
  EXPECT_EQ(why({address_of(1), 9}, std::errc::address_not_available),
            "that is not one of the device's addresses");
  std::ignore = server.listen(kServer, PortSpace::udp);
  server.release(pair.listener);
  std::ignore = server.listen(kServer);
  std::ignore = server.listen({address_of(2, Family::ipv6), kPort});
  EXPECT_EQ(why({.port = kPort}), taken);
  EXPECT_EQ(pair.server.count("listeners"), 3);
}

TEST(CmCalls, AnIdInTheWrongStateIsRefused) {
  Pair pair;
  Manager& client = pair.client.manager;
  Manager& server = pair.server.manager;
  const Ids ids = pair.request();
  const std::string no_request = "the id has no undecided request";
  EXPECT_EQ(refusal([&] { std::ignore = client.attributes(ids.client); }),
            "the peer has not replied");
  EXPECT_EQ(refusal([&] { client.accept(ids.client, {.qpn = 200}); }), no_request);
  EXPECT_EQ(refusal([&] { client.reject(ids.client); }), no_request + " or reply");
  EXPECT_EQ(refusal([&] { server.establish(ids.server); }),
            "the id has no undecided reply, and none of its own that waits");
  EXPECT_EQ(refusal([&] { server.disconnect(ids.server); }),
            "the connection is not established; reject it or release it");
  EXPECT_EQ(refusal([&] { server.disconnect(pair.listener); }), "the id is a listener's");
  server.reject(ids.server);
  EXPECT_EQ(refusal([&] { server.accept(ids.server, {.qpn = 200}); }), no_request);
  server.release(ids.server);
  server.release(ids.server);
  EXPECT_EQ(refusal([&] { server.disconnect(ids.server); }),
            "the id is unknown, or has been released");
}

TEST(CmCalls, BadOptionsAndASecondManagerAreRefused) {
  test::Rig rig;
  EXPECT_EQ(refusal([&] { Manager(rig.a.device, rig.a.context, {.retries = 16}); }),
            "response_timeout is 18 and retries is 16; the most are 31 and 15");
  const Manager manager(rig.a.device, rig.a.context);
  EXPECT_TRUE(
      error_text([&] { Manager(rig.a.device, rig.a.context); }, std::errc::device_or_resource_busy)
          .starts_with("cannot"));
}

TEST(CmCalls, ALostDeviceFailsEachListenerAndConnectionOnce) {
  Pair pair;
  Manager& server = pair.server.manager;
  const Ids established = pair.establish();
  const Ids undecided = pair.request({.qpn = 101});
  const Ids closing = pair.establish(102, 202);
  server.release(closing.server);
  driver_of(pair.rig.b.device)->health().give_up("the test says so");
  pair.server.poll(pair.rig.now + 1h);
  for (const Id id : {pair.listener, established.server, undecided.server}) {
    const Event event = pair.server.take(Type::failed);
    EXPECT_EQ(event.id, id);
    EXPECT_EQ(event.cause, "the device is lost: the test says so");
  }
  server.accept(undecided.server, {.qpn = 201});
  EXPECT_THROW(std::ignore = server.listen({.port = 9}), Error);
  EXPECT_FALSE(pair.server.poll(pair.rig.now + 2h) || server.busy() || server.arm());
  EXPECT_EQ(pair.server.take_types(), Types{});
  server.release(established.server);
  server.release(undecided.server);
  EXPECT_EQ(pair.server.count("connections"), 0);
}

}  // namespace
}  // namespace manaq::cm
