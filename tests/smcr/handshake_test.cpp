// Fallbacks, and handshakes that go wrong.
#include <linux/filter.h>

#include "base/socket.hpp"
#include "smcr/clc_layout.hpp"
#include "smcr/everywhere.hpp"
#include "smcr/puppet.hpp"

namespace manaq::test {
namespace {

// Returns why the stream is plain TCP, once data has gone both ways.
std::string checked_fallback(Net& net, const Line& line, Stream stream) {
  const Bytes data = random_bytes(3000);
  line.write(data);
  net.finish(stream.write(data));
  EXPECT_TRUE(net.read(stream, data.size()) == data);
  EXPECT_TRUE(line.read(data.size()) == data);
  EXPECT_EQ(stream.transport().version, 0);
  return stream.transport().fallback;
}

std::string servers_fallback(Net& net, const Line& line) {
  return checked_fallback(net, line, net.finish(net.listener->accept()));
}

// A bare server, and the call of our client to it.
struct Called {
  explicit Called(Net& net, Instant deadline = Instant::max())
      : listener(Socket::bound(net.b(), {loopback()})),
        call((listener.listen(), net.start(net.client->connect(listener.local(), deadline)))),
        line(Line::from(net, listener)) {}

  [[nodiscard]] std::string fallback() const {
    return checked_fallback(line.net, line, line.net.finish(call));
  }

  Socket listener;
  Net::Started<Stream> call;
  Line line;
};

clc::Accept accept_of(const clc::Proposal& proposal, bool first_contact) {
  return {{.version = proposal.v2 ? 2U : 1U,
           .first_contact = first_contact,
           .from = {.gid = address_of(2)},
           .qpn = 77,
           .eid = clc::padded("MANAQ")}};
}

TEST_P(Everywhere, AProgramWithoutSmcGetsPlainTcp) {
  Net net(sides());
  EXPECT_THAT(servers_fallback(net, Line::to(net, net.listener->local())),
              HasSubstr("does not offer SMC-R"));
  EXPECT_THAT(Called(net).fallback(), HasSubstr("does not offer SMC-R"));
}

TEST(Handshake, AProgramOnAListedHostGetsPlainTcp) {
  Net net(listing_loopback());
  const Line line = Line::to(net, net.listener->local());
  line.write({std::byte{0xE2}, std::byte{0xD4}});  // as a Proposal starts
  net.drive([&, until = net.rig.now + 5ms] { return net.rig.now > until; });
  line.write(bytes_from("!"));
  Stream stream = net.finish(net.listener->accept());
  EXPECT_EQ(net.read(stream, 3), (Bytes{std::byte{0xE2}, std::byte{0xD4}, std::byte{'!'}}));
  EXPECT_THAT(stream.transport().fallback, HasSubstr("not begun with an SMC Proposal"));
}

TEST(Handshake, WithNoCommonEidItIsVersion1OrTcp) {
  Net net({.client = {.eid = "other"}});
  EXPECT_EQ(net.pair().first.transport().version, 1);
  net.client.emplace(net.a(), smc::Options{.versions = smc::Versions::v2, .eid = "other"});
  auto [client, server] = net.pair();
  EXPECT_THAT(client.transport().fallback, HasSubstr("no EID in common (0x03030008)"));
  EXPECT_THAT(server.transport().fallback, HasSubstr("does not have the EID MANAQ"));
  EXPECT_TRUE(net.carries(client, server));
}

TEST_P(Everywhere, TheClientMayDeclineAtEachStep) {
  Net net(listing_loopback(sides()));
  const clc::Decline decline{.version = version(), .reason = clc::Reason::memory};
  const Line first = Line::to(net, net.listener->local());
  first.send(decline);
  EXPECT_THAT(servers_fallback(net, first), HasSubstr("declined: it lacks the memory"));
  for (const bool confirms : {false, true}) {
    Puppet puppet(net, version());
    puppet.answers = false;
    const Puppet::Leg leg = puppet.propose();
    if (confirms) leg.line.send(leg.confirm);
    leg.line.send(decline);
    EXPECT_THAT(servers_fallback(net, leg.line), HasSubstr("declined"));
    EXPECT_EQ(net.at_server("link_groups"), 0);
  }
  Puppet puppet(net, version());
  Puppet::Leg kept = puppet.open();
  const Puppet::Leg later = puppet.propose();
  later.line.send(decline);
  EXPECT_THAT(servers_fallback(net, later.line), HasSubstr("declined"));
  puppet.write(kept, "kept");
  EXPECT_EQ(net.read(*kept.stream, 4), bytes_from("kept"));
}

TEST_P(Everywhere, TheServerMayDeclineAtEachStep) {
  Net net(listing_loopback(sides()));
  for (const bool accepts : {false, true}) {
    const Called called(net);
    const auto proposal = called.line.receive<clc::Proposal>();
    if (accepts) {
      called.line.send(accept_of(proposal, true));
      called.line.receive<clc::Confirm>();
    }
    called.line.send(clc::Decline{.version = version(), .reason = clc::Reason::link_timeout});
    EXPECT_THAT(called.fallback(), HasSubstr("not confirmed in time"));
    EXPECT_EQ(net.at_client("link_groups"), 0);
  }
}

TEST_P(Everywhere, AnUnknownLinkGroupIsDeclinedAsOutOfSync) {
  Net net(listing_loopback(sides()));
  const Called called(net);
  called.line.send(accept_of(called.line.receive<clc::Proposal>(), false));
  EXPECT_TRUE(called.line.receive<clc::Decline>().out_of_sync);
  EXPECT_THAT(called.fallback(), HasSubstr("a link group that this end does not have"));

  Puppet puppet(net, version());
  const Puppet::Leg first = puppet.open();
  const Puppet::Leg second = puppet.propose();
  second.line.send(clc::Decline{.reason = clc::Reason::out_of_sync, .out_of_sync = true});
  servers_fallback(net, second.line);
  EXPECT_EQ(net.at_server("link_groups"), 0);
}

TEST(Handshake, TwoDevicesWithOneAddressAreNamed) {
  Net net(listing_loopback());
  const Called called(net);
  clc::Accept accept = accept_of(called.line.receive<clc::Proposal>(), true);
  accept.from = {.gid = address_of(1), .mac = mac_of(2)};
  called.line.send(accept);
  called.line.receive<clc::Decline>();
  EXPECT_THAT(called.fallback(), HasSubstr("both devices have the address 192.0.2.1"));
}

TEST(Handshake, ALinkThatCarriesNothingEndsInTcp) {
  Net net;
  net.rig.meddler = [](const Host&, const Frame&) { return std::vector<Frame>(); };
  auto [client, server] = net.pair();
  EXPECT_THAT(server.transport().fallback, HasSubstr("RDMA link to the peer does not work"));
  EXPECT_TRUE(net.carries(client, server));
}

// Linux names itself only by its GID, so its restart shows only when the old link fails.
TEST(Handshake, APeerThatComesBackUnderItsOldNameGetsANewLinkGroup) {
  Net net(listing_loopback());
  for (int life = 0; life < 2; ++life) {
    Puppet puppet(net);
    Puppet::Leg leg = puppet.open();
    EXPECT_TRUE(leg.accept.first_contact);
    leg.stream.reset();
    puppet.settle();
  }
}

TEST(Handshake, AProposalFromAnUnlistedPeerIsNoData) {
  Net net;
  const Line line = Line::to(net, net.listener->local());
  line.send(clc::Proposal{.v1 = std::vector<smcr::Subnet>()});
  Stream stream = net.finish(net.listener->accept());
  EXPECT_THAT(net.failure_of(stream.peek(), std::errc::protocol_error), HasSubstr("not among"));
  line.await_reset();
}

TEST(Handshake, AFinMayOvertakeTheLinksConfirmation) {
  Net net(listing_loopback());
  Puppet puppet(net);
  Puppet::Leg leg = puppet.propose();
  leg.line.send(leg.confirm);
  leg.line.socket.shutdown_writing();
  leg.stream = net.finish(net.listener->accept());
  puppet.write(leg, "whole");
  EXPECT_EQ(net.read(*leg.stream, 5), bytes_from("whole"));
}

TEST(Handshake, Version1NeedsOneSubnet) {
  Net net(listing_loopback());
  const Line line = Line::to(net, net.listener->local());
  line.send(clc::Proposal{.v1 = std::vector{smcr::Subnet{IpAddress::parse("10.0.0.0"), 8}}});
  EXPECT_EQ(line.receive<clc::Decline>().reason, clc::Reason::other_subnet);
  EXPECT_THAT(servers_fallback(net, line), HasSubstr("another subnet"));
}

TEST_P(Everywhere, ABadHandshakeHarmsNoOtherConnection) {
  Net net(listing_loopback(sides()));
  Puppet puppet(net, version());
  Puppet::Leg kept = puppet.open();

  const Bytes proposal = clc::encode(puppet.proposal());
  Bytes bad_offset = proposal;
  bad_offset[version() == 1 ? 38 : 50] = std::byte{0x7F};
  Bytes bad_trailer = proposal;
  bad_trailer.back() = {};
  const Bytes cut(proposal.begin(), proposal.end() - 1);
  for (const Bytes& bytes : {bad_offset, bad_trailer, cut, clc::encode(kept.confirm)}) {
    const Line line = Line::to(net, net.listener->local());
    line.write(bytes);
    line.socket.shutdown_writing();
    line.await_reset();
  }
  for (const bool steals_token : {false, true}) {
    Puppet::Leg leg = puppet.propose();
    clc::Element& element = leg.confirm.element;
    steals_token ? element.token = kept.confirm.element.token : ++element.rmb.rkey;
    leg.line.send(leg.confirm);
    leg.line.await_reset();
  }
  Puppet::Leg intruder = puppet.propose();
  intruder.confirm.element.rmb = kept.confirm.element.rmb;
  intruder.line.send(intruder.confirm);
  intruder.line.await_reset();
  EXPECT_EQ(net.at_server("failed_handshakes"), 7);
  puppet.write(kept, "kept");
  EXPECT_EQ(net.read(*kept.stream, 4), bytes_from("kept"));
}

TEST(Handshake, ASilentOrAbsentServerIsAnError) {
  Net net(listing_loopback());
  const Called called(net, net.a().now() + 200ms);
  EXPECT_THAT(error_text([&] { net.finish(called.call); }, std::errc::timed_out),
              HasSubstr("cannot get an answer from 127.0.0.1:"));
  const Socket not_listening = Socket::bound(net.b(), {loopback()});
  EXPECT_THAT(
      net.failure_of(net.client->connect(not_listening.local()), std::errc::connection_refused),
      HasSubstr("cannot connect to 127.0.0.1:"));
}

TEST_P(Everywhere, DataMayOvertakeTheConfirm) {
  Net net(listing_loopback(sides()));
  Puppet puppet(net, version());
  const Puppet::Leg first = puppet.open();
  Puppet::Leg leg = puppet.propose();
  puppet.write(leg, "early");
  puppet.settle();
  puppet.confirm(leg);
  EXPECT_EQ(net.read(*leg.stream, 5), bytes_from("early"));
}

// The descriptors of this process that have `local` for their address.
std::vector<int> sockets_at(const Endpoint& local) {
  std::vector<int> found;
  for (int descriptor = 0; descriptor < 256; ++descriptor) {
    sockaddr_storage storage{};
    socklen_t length = sizeof storage;
    auto* name = reinterpret_cast<sockaddr*>(&storage);
    if (getsockname(descriptor, name, &length) == 0 && name->sa_family == AF_INET &&
        endpoint_of(*name) == local) {
      found.push_back(descriptor);
    }
  }
  return found;
}

// Sockets that are accepted later inherit the filter.
void lose_confirms(const Endpoint& server, bool lose) {
  constexpr std::uint32_t kAll = 0xFFFF;
  std::array<sock_filter, 10> steps{{
      {BPF_LD | BPF_B | BPF_ABS, 0, 0, 12},  // the TCP header's length
      {BPF_ALU | BPF_AND | BPF_K, 0, 0, 0xF0},
      {BPF_ALU | BPF_RSH | BPF_K, 0, 0, 2},
      {BPF_MISC | BPF_TAX, 0, 0, 0},
      {BPF_LD | BPF_W | BPF_LEN, 0, 0, 0},
      {BPF_JMP | BPF_JGT | BPF_X, 0, 3, 0},
      {BPF_LD | BPF_B | BPF_IND, 0, 0, offsetof(clc::layout::Header, type)},
      {BPF_JMP | BPF_JEQ | BPF_K, 0, 1, raw(clc::layout::Type::confirm)},
      {BPF_RET | BPF_K, 0, 0, lose ? 0 : kAll},
      {BPF_RET | BPF_K, 0, 0, kAll},
  }};
  const sock_fprog filter{steps.size(), steps.data()};
  const std::vector<int> sockets = sockets_at(server);
  ASSERT_FALSE(sockets.empty());
  for (const int socket : sockets)
    ASSERT_EQ(setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &filter, sizeof filter), 0);
}

// A second connection, whose data has arrived and whose Confirm has not.
struct Unconfirmed : Net {
  // TCP sends the Confirm again in real time, which the rig's clock outruns.
  static constexpr Duration kPatience = 100s;

  explicit Unconfirmed(Duration clients_patience = kPatience)
      : Net({.client = {.ring_bytes = kSmallRing, .handshake_timeout = clients_patience},
             .server = {.ring_bytes = kSmallRing, .handshake_timeout = kPatience}}),
        first(pair()),
        stream(call_again()) {
    finish(stream.write(bytes_from("brief")));
    finish(stream.flush());
  }
  Stream call_again() {
    lose_confirms(listener->local(), true);
    return finish(client->connect(listener->local()));
  }

  std::pair<Stream, Stream> first;
  Stream stream;
};

// Linux would drop the connection.
TEST(ALateConfirm, IsNotOvertakenByTheEndOfTheStream) {
  Unconfirmed net;
  const auto closing = net.start(net.stream.close());
  const Time later = net.rig.now + 20ms;
  net.drive([&] { return net.rig.now > later; });
  EXPECT_FALSE(closing->ended);

  lose_confirms(net.listener->local(), false);
  net.finish(closing);
  Stream server = net.finish(net.listener->accept());
  EXPECT_EQ(net.read(server, 5), bytes_from("brief"));
  EXPECT_TRUE(net.is_at_end(server));
}

TEST(ALateConfirm, FailsTheCloseInTheEnd) {
  Unconfirmed net(500ms);
  EXPECT_THAT(net.failure_of(net.stream.close(), std::errc::connection_reset),
              HasSubstr("has not acknowledged the end of the handshake"));
}

TEST(ALateConfirm, FailsTheCloseIfTheServerGivesUp) {
  Unconfirmed net;
  const auto closing = net.start(net.stream.close());
  for (const int socket : sockets_at(net.listener->local())) {
    const sockaddr nobody{.sa_family = AF_UNSPEC, .sa_data = {}};
    sockaddr_storage peer{};
    socklen_t length = sizeof peer;
    if (getpeername(socket, reinterpret_cast<sockaddr*>(&peer), &length) != 0) continue;
    ASSERT_EQ(connect(socket, &nobody, sizeof nobody), 0);  // which resets it
  }
  EXPECT_THAT(error_text([&] { net.finish(closing); }, std::errc::connection_reset),
              HasSubstr("has reset its TCP connection"));
}

}  // namespace
}  // namespace manaq::test
