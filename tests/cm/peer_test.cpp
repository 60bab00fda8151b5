// A peer whose messages the test writes.
#include <gtest/gtest.h>

#include <random>

#include "cm/fixture.hpp"

namespace manaq::cm {
namespace {

using wire::CommId;

constexpr CommId kPeerId{1};

struct Accepted {
  Id id;
  CommId comm_id;
};

Accepted accept_one(Scripted& script) {
  script.say_message(Scripted::request());
  const Id id = script.server.take(Type::request).id;
  script.server.manager.accept(id, {.qpn = 200});
  return {id, script.hear<wire::Rep>().local_id.get()};
}

// Returns the ID in the manager's request.
CommId connect_to(Scripted& script, std::uint32_t qpn = 200, const ibv_ece& ece = {}) {
  std::ignore = script.server.manager.connect({{address_of(1), kPort}}, {.qpn = qpn, .ece = ece});
  return script.hear<wire::Req>().local_id.get();
}

TEST(CmPeer, WhatIsNoCmMessageChangesNothing) {
  Scripted script;
  const wire::Mad good = mad_of(Scripted::request(), {});
  for (const std::size_t size : {0, 24, 255}) script.say(bytes_of(good).first(size));
  EXPECT_EQ(script.server.count("drop_malformed"), 3);
  script.say(pattern(sizeof good + 4));  // the device drops it
  // The base version, the class, its version, the method, and the attribute, which becomes LAP.
  for (const std::size_t offset : {0, 1, 2, 3, 17}) {
    wire::Mad bad = good;
    writable_bytes_of(bad)[offset] = std::byte{0x19};
    script.say(bytes_of(bad));
  }
  EXPECT_EQ(script.server.count("drop_unsupported"), 5);

  for (const auto spoil : std::initializer_list<void (*)(wire::Req&)>{
           [](wire::Req& bad) { bad.ip.version = 1; },
           [](wire::Req& bad) { bad.ip.ip_version = 5 << 4; }, [](wire::Req& bad) { bad.qpn = 1; },
           [](wire::Req& bad) { bad.pkey = 0x8001; }}) {
    wire::Req bad = Scripted::request();
    spoil(bad);
    script.say_message(bad);
  }
  EXPECT_EQ(script.server.count("drop_malformed"), 6);
  EXPECT_EQ(script.server.count("drop_pkey"), 1);
  EXPECT_TRUE(script.heard().empty());
  EXPECT_EQ(script.server.objects(), Counters{});
  accept_one(script);
}

TEST(CmPeer, ARequestThatTheDeviceCannotServeIsRejectedWithTheReason) {
  Scripted script({.adapter = {.mtu = 1500}});
  const auto reason_for = [&](void (*spoil)(wire::Req&)) {
    wire::Req bad = Scripted::request();
    spoil(bad);
    script.say_message(bad);
    const wire::Mad answer = script.only(rej);
    EXPECT_EQ(answer.transaction.get(), wire::Transaction{0x77});
    EXPECT_EQ(answer.as<wire::Rej>().remote_id.get(), kPeerId);
    return answer.as<wire::Rej>().reason.get();
  };
  EXPECT_EQ(reason_for([](wire::Req& bad) { bad.mtu_rnr_retry_count = IBV_MTU_2048 << 4; }),
            Reason::bad_mtu);
  EXPECT_EQ(reason_for([](wire::Req& bad) { bad.mtu_rnr_retry_count = 0; }), Reason::bad_mtu);
  EXPECT_EQ(reason_for([](wire::Req& bad) { bad.remote_timeout_transport |= 1 << 1; }),
            Reason::bad_transport);
  EXPECT_EQ(reason_for([](wire::Req& bad) { bad.remote_gid = address_of(3); }), Reason::bad_gid);
  EXPECT_EQ(reason_for([](wire::Req& bad) { bad.local_gid = address_of(3); }), Reason::bad_gid);
  EXPECT_EQ(reason_for([](wire::Req& bad) { bad.service = wire::ServiceId{0x013F'0000 + kPort}; }),
            Reason::no_listener);
  EXPECT_EQ(script.server.objects(), Counters{});
}

TEST(CmPeer, ThatIsSlowToAcknowledgeRaisesTheTimeout) {
  Scripted script;
  std::uint32_t qpn = 100;
  for (const auto& [delay, timeout] : {std::pair(13, 14), {16, 18}, {31, 24}}) {
    const CommId ours = connect_to(script, ++qpn);
    script.say_message(wire::Rep{.local_id = CommId{qpn},
                                 .remote_id = ours,
                                 .qpn = qpn,
                                 .ack_delay = static_cast<std::uint8_t>(delay << 3)});
    const Id id = script.server.take(Type::reply).id;
    EXPECT_EQ(script.server.manager.attributes(id).timeout, timeout);
  }
}

TEST(CmPeer, ReadDepthsAreCutToTheDevices) {
  Scripted script;
  wire::Req greedy = Scripted::request();
  greedy.initiator_depth = greedy.responder_resources = 255;
  script.say_message(greedy);
  const Event request = script.server.take(Type::request);
  test::End end(script.rig.b);
  end.qp.connect(script.server.manager.attributes(request.id));
  script.server.manager.accept(request.id,
                               {.qpn = 200, .responder_resources = 255, .initiator_depth = 255});
  const auto reply = script.hear<wire::Rep>();
  EXPECT_EQ(reply.responder_resources, 16);
  EXPECT_EQ(reply.initiator_depth, 16);
}

TEST(CmPeer, AFloodOfRequestsStaysWithinTheBacklog) {
  Scripted script;
  script.server.manager.release(script.listener);
  std::ignore = script.server.manager.listen(kServer, PortSpace::tcp, 5);
  for (std::uint32_t id = 1; id <= 100; ++id) script.say_message(Scripted::request(id, 100 + id));
  EXPECT_EQ(script.server.events.size(), 5);
  EXPECT_EQ(script.server.objects(), (Counters{{"connections", 5}}));
  EXPECT_EQ(script.server.count("drop_backlog"), 95);
  EXPECT_TRUE(script.heard().empty());

  script.server.manager.accept(script.server.take(Type::request).id, {.qpn = 200});
  script.say_message(Scripted::request(99, 199));
  script.say_message(Scripted::request(100, 200));
  EXPECT_EQ(script.server.events.size(), 5);
  EXPECT_EQ(script.server.events.back().offer.qpn, 199);
}

TEST(CmPeer, OfMessagesForUnknownIdsOnlyADreqIsAnswered) {
  Scripted script;
  const CommId unknown{0xBAD};
  script.say_message(wire::Rep{.local_id = kPeerId, .remote_id = unknown, .qpn = 100});
  script.say_message(wire::Rtu{.local_id = kPeerId, .remote_id = unknown});
  script.say_message(wire::Mra{.local_id = kPeerId, .remote_id = unknown});
  script.say_message(wire::Rej{.local_id = kPeerId, .remote_id = unknown});
  script.say_message(wire::Drep{.local_id = kPeerId, .remote_id = unknown});
  script.say_message(wire::SidrRep{.request_id = unknown});
  EXPECT_EQ(script.server.count("drop_unmatched"), 6);
  script.say_message(wire::Dreq{.local_id = kPeerId, .remote_id = unknown});
  const auto answer = script.hear<wire::Drep>();
  EXPECT_EQ(answer.local_id.get(), unknown);
  EXPECT_EQ(answer.remote_id.get(), kPeerId);
}

TEST(CmPeer, OnlyTheRightIdsAndQueuePairEndAConnection) {
  Scripted script;
  const CommId own = accept_one(script).comm_id;
  script.say_message(wire::Rtu{.local_id = kPeerId, .remote_id = own});
  script.say_message(wire::Dreq{.local_id = kPeerId, .remote_id = own, .remote_qpn = 201});
  script.say_message(wire::Rej{.local_id = CommId{2}, .remote_id = own});
  script.say_message(wire::Drep{.local_id = kPeerId, .remote_id = own});
  script.say_message(Scripted::request());
  EXPECT_TRUE(script.heard().empty());
  EXPECT_EQ(script.server.take_types(), Types{Type::established});

  script.say_message(wire::Rej{.local_id = kPeerId, .remote_id = own, .reason = Reason{77}});
  EXPECT_EQ(script.server.take(Type::rejected).reason, Reason{77});
  script.say_message(Scripted::request());
  EXPECT_EQ(script.server.take_types(), Types{}) << "a late duplicate is no new request";
}

TEST(CmPeer, AnotherHostCannotAnswerARequest) {
  Scripted script;
  script.copies = [](const wire::Mad&) { return 0; };
  std::ignore = script.server.manager.connect({{address_of(3), kPort}}, {.qpn = 200});
  script.say_message(wire::Rep{.remote_id = script.hear<wire::Req>().local_id, .qpn = 100});
  EXPECT_EQ(script.server.take_types(), Types{});
  EXPECT_EQ(script.server.count("drop_unmatched"), 1);
}

TEST(CmPeer, AReplyIsRepeatedAsTheRequestSays) {
  Scripted script;
  accept_one(script);
  script.pass(3 * kTimeout);
  EXPECT_EQ(script.take_sent(), (Attributes{rep, rep, rej}));
  EXPECT_EQ(script.server.take(Type::timed_out).cause,
            "timed out: 192.0.2.1:5000 did not answer the reply, which was sent 3 times");
}

TEST(CmPeer, AReplyThatNamesALiveQueuePairIsStale) {
  Scripted script;
  script.say_message(wire::Rep{.local_id = kPeerId, .remote_id = connect_to(script), .qpn = 100});
  const Id old = script.server.take(Type::reply).id;
  script.server.manager.establish(old);
  script.hear<wire::Rtu>();
  script.say_message(
      wire::Rep{.local_id = CommId{2}, .remote_id = connect_to(script, 201), .qpn = 100});
  EXPECT_EQ(script.server.take(Type::disconnected).id, old);
  EXPECT_EQ(script.take_sent(), (Attributes{rej, dreq}));

  script.pass(10ms);
  script.say_message(
      wire::Rep{.local_id = CommId{3}, .remote_id = script.hear<wire::Req>().local_id, .qpn = 104});
  EXPECT_EQ(script.server.take(Type::reply).offer.qpn, 104);
}

TEST(CmPeer, AnotherAddressWithTheSameGuidAndNumbersIsAnotherPeer) {
  Scripted script;
  accept_one(script);
  wire::Req twin = Scripted::request();
  twin.local_gid = address_of(1, Family::ipv6);
  twin.remote_gid = address_of(2, Family::ipv6);
  script.to_server = AddressHandle(script.rig.a.device, twin.remote_gid);
  script.say_message(twin);
  EXPECT_EQ(script.server.take_types(), Types{Type::request});
}

TEST(CmPeer, ASecondReplyToOneRequestIsRejected) {
  Scripted script;
  const CommId own = connect_to(script);
  script.say_message(wire::Rep{.local_id = kPeerId, .remote_id = own, .qpn = 100});
  script.say_message(wire::Rep{.local_id = CommId{2}, .remote_id = own, .qpn = 101});
  EXPECT_EQ(script.hear<wire::Rej>().remote_id.get(), CommId{2});
  EXPECT_EQ(script.server.take_types(), Types{Type::reply});
}

TEST(CmPeer, AnotherVendorsOptionsInAReplyAreRejected) {
  Scripted script;
  const ibv_ece ours{.vendor_id = 0x123456, .options = 1, .comp_mask = 0};
  script.say_message(
      wire::Rep{.remote_id = connect_to(script, 200, ours), .qpn = 100, .ece_vendor_low = 9});
  EXPECT_EQ(script.server.take(Type::reply).offer.ece.vendor_id, 0);
  script.say_message(
      wire::Rep{.remote_id = connect_to(script, 201, ours), .qpn = 101, .ece_vendor_low = 9}, 1);
  EXPECT_EQ(script.server.take(Type::rejected).reason, Reason::option_unsupported);
  EXPECT_EQ(script.hear<wire::Rej>().reason.get(), Reason::option_unsupported);
}

// Every kind of message, with the right IDs and a few bytes changed, meets every state.
TEST(CmPeer, MangledMessagesLeaveNothingBehind) {
  Scripted script;
  std::ignore = script.server.manager.listen(kServer, PortSpace::udp);
  std::mt19937 random(1);  // NOLINT(*-msc51-cpp): a failure replays
  std::vector<Id> ids;
  script.server.handler = [&](const Event& event) {
    ids.push_back(event.id);
    if (random() % 4 == 0) return;
    if (event.type == Type::request) script.server.manager.accept(event.id, {.qpn = 200});
    if (event.type == Type::reply) script.server.manager.establish(event.id);
  };
  CommId own{};
  for (std::uint32_t turn = 0; turn < 1500; ++turn) {
    const CommId peer{turn / 6};
    const auto attribute = static_cast<Attribute>(raw(req) + random() % 9);
    wire::Mad mad = mad_of(wire::Dreq{.local_id = peer, .remote_id = own, .remote_qpn = 200}, {});
    if (attribute == req) mad = mad_of(Scripted::request(raw(peer), 100 + turn % 7), {});
    if (attribute == rep) mad = mad_of(wire::Rep{.local_id = peer, .remote_id = own, .qpn = 9}, {});
    mad.attribute = attribute;
    for (auto changes = random() % 3; changes != 0; --changes)
      mad.body.at(random() % 150) = std::byte(random());
    if (turn % 18 == 0)
      ids.push_back(script.server.manager.connect({{address_of(1), kPort}}, {.qpn = 200}));
    script.say(bytes_of(mad));
    for (const wire::Mad& heard : script.heard()) {
      if (heard.attribute.get() == req || heard.attribute.get() == rep)
        own = heard.as<wire::Rtu>().local_id.get();
    }
  }
  EXPECT_GT(ids.size(), 200);
  for (const Id id : ids) script.server.manager.release(id);
  script.pass(1h);
  EXPECT_EQ(script.server.objects(), Counters{});
  EXPECT_FALSE(script.server.manager.busy());
}

}  // namespace
}  // namespace manaq::cm
