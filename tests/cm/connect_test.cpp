// Connections and look-ups on a wire that loses nothing.
#include <gtest/gtest.h>

#include <array>
#include <set>

#include "base/addresses.hpp"
#include "cm/fixture.hpp"

namespace manaq::cm {
namespace {

void expect_read(Network& network, test::End& reader, test::End& owner) {
  owner.memory.bytes()[100] = std::byte{42};
  const ibv_sge sge = reader.memory.sge(20000, 1);
  ASSERT_TRUE(reader.qp.post_send(
      {.sges = {&sge, 1}, .opcode = IBV_WR_RDMA_READ, .remote = owner.memory.remote(100)}));
  network.settle();
  EXPECT_EQ(reader.memory.bytes()[20000], std::byte{42});
}

class EveryDevice : public testing::TestWithParam<std::tuple<Profile, Family>> {
 protected:
  Pair pair{Config{.adapter = {.profile = get<Profile>(GetParam())}}};
  Side& client = pair.client;
  Side& server = pair.server;
  const Endpoint service{address_of(2, get<Family>(GetParam())), kPort};
};
INSTANTIATE_TEST_SUITE_P(Cm, EveryDevice,
                         testing::Combine(testing::Values(Profile::full, Profile::azure,
                                                          Profile::minimal),
                                          testing::Values(Family::ipv4, Family::ipv6)));

TEST_P(EveryDevice, ConnectsCarriesDataBothWaysAndDisconnects) {
  test::End near(client.host);
  test::End far(server.host);
  const Id id = client.manager.connect({.peer = service, .ack_timeout = 16, .traffic_class = 0x68},
                                       {.qpn = near.qp.number(),
                                        .responder_resources = 3,
                                        .initiator_depth = 9,
                                        .retry_count = 5,
                                        .rnr_retry_count = 4,
                                        .private_data = pattern(56)});
  pair.settle();
  const Event request = server.take(Type::request);
  EXPECT_EQ(request.listener, pair.listener);
  EXPECT_EQ(request.local, service);
  EXPECT_EQ(request.peer, client.manager.local(id));
  EXPECT_EQ(request.offer.private_data, pattern(56));
  EXPECT_EQ(request.offer.responder_resources, 9);
  EXPECT_EQ(request.offer.initiator_depth, 3);

  server.manager.accept(request.id, {.qpn = far.qp.number(),
                                     .responder_resources = 6,
                                     .initiator_depth = 16,
                                     .rnr_retry_count = 2,
                                     .private_data = pattern(196)});
  const ibv_qp_attr passive = server.manager.attributes(request.id);
  far.qp.connect(passive);
  pair.settle();
  EXPECT_EQ(client.take(Type::reply).offer.private_data, pattern(196));
  const ibv_qp_attr active = client.manager.attributes(id);
  near.qp.connect(active);
  client.manager.establish(id);
  pair.settle();
  EXPECT_EQ(server.take(Type::established).id, request.id);

  EXPECT_EQ(active.rq_psn, pair.sent[0].as<wire::Req>().psn.get());
  EXPECT_EQ(active.sq_psn, pair.sent[1].as<wire::Rep>().psn.get());
  const auto summary = [](const ibv_qp_attr& of) {
    return std::vector<int>{of.max_rd_atomic, of.max_dest_rd_atomic,
                            of.rnr_retry,     of.retry_cnt,
                            of.timeout,       of.ah_attr.grh.traffic_class};
  };
  const bool poses_as_hardware = std::get<Profile>(GetParam()) != Profile::full;
  const int timeout = poses_as_hardware ? 18 : 16;
  EXPECT_EQ(pair.sent[0].as<wire::Req>().ack_timeout >> 3, timeout);
  EXPECT_EQ(pair.sent[1].as<wire::Rep>().ack_delay >> 3, poses_as_hardware ? 16 : 13);
  EXPECT_EQ(summary(active), (std::vector{6, 3, 2, 5, timeout, 0x68}));
  EXPECT_EQ(summary(passive), (std::vector{3, 6, 4, 5, timeout, 0x68}));
  expect_delivery(pair, near, far);
  expect_delivery(pair, far, near);
  expect_read(pair, near, far);
  expect_read(pair, far, near);

  client.manager.disconnect(id);
  EXPECT_TRUE(client.manager.busy());
  pair.settle();
  EXPECT_EQ(client.take_types(), Types{Type::disconnected});
  EXPECT_EQ(server.take_types(), Types{Type::disconnected});
  EXPECT_EQ(pair.take_sent(), (Attributes{req, rep, rtu, dreq, drep}));
  EXPECT_FALSE(client.manager.busy() || server.manager.busy());
}

TEST_P(EveryDevice, TheRnrTimerIsShortOnlyIfBothEndsRetryForEver) {
  std::uint32_t qpn = 100;
  for (const auto& [asked, answered, timer] :
       std::vector<std::array<std::uint8_t, 3>>{{7, 7, 1}, {6, 7, 0}, {7, 6, 0}}) {
    const Id id =
        client.manager.connect({.peer = service}, {.qpn = ++qpn, .rnr_retry_count = asked});
    pair.settle();
    const Id request = server.take(Type::request).id;
    server.manager.accept(request, {.qpn = qpn, .rnr_retry_count = answered});
    pair.settle();
    EXPECT_EQ(client.take(Type::reply).id, id);
    EXPECT_EQ(client.manager.attributes(id).min_rnr_timer, timer);
    EXPECT_EQ(server.manager.attributes(request).min_rnr_timer, timer);
  }
}

TEST_P(EveryDevice, LooksUpADatagramQueuePair) {
  test::End near(client.host, {.type = IBV_QPT_UD});
  test::End far(server.host, {.type = IBV_QPT_UD});
  near.qp.activate(kUdpQkey);
  far.qp.activate(0x4242);
  const Id lookups = server.manager.listen(service, PortSpace::udp);
  const Id id = client.manager.connect({.peer = service, .space = PortSpace::udp},
                                       {.private_data = pattern(180)});
  pair.settle();
  const Event request = server.take(Type::request);
  EXPECT_EQ(request.listener, lookups);
  EXPECT_EQ(request.offer.private_data, pattern(180));
  server.manager.accept(request.id,
                        {.qpn = far.qp.number(), .qkey = 0x4242, .private_data = pattern(136)});
  pair.settle();
  const Offer found = client.take(Type::established).offer;
  EXPECT_EQ(found.private_data, pattern(136));
  EXPECT_EQ(pair.take_sent(), (Attributes{sidr_req, sidr_rep}));

  const AddressHandle handle(client.host.device, client.manager.attributes(id).ah_attr);
  const ibv_sge room = far.memory.sge(0, kGrhBytes);
  ASSERT_TRUE(far.qp.post_recv({.sges = {&room, 1}}));
  ASSERT_TRUE(near.qp.post_send({.to = handle.to(found.qpn, found.qkey)}));
  pair.settle();
  EXPECT_EQ(far.completions().size(), 1);
}

TEST(Cm, BothEndsMayBeOnOneManager) {
  Pair pair;
  Side& side = pair.server;
  test::End near(side.host);
  test::End far(side.host);
  const Id id = side.manager.connect({kServer}, {.qpn = near.qp.number()});
  pair.settle();
  const Id accepted = side.take(Type::request).id;
  far.qp.connect(side.manager.attributes(accepted));
  side.manager.accept(accepted, {.qpn = far.qp.number()});
  pair.settle();
  near.qp.connect(side.manager.attributes(side.take(Type::reply).id));
  side.manager.establish(id);
  pair.settle();
  side.take(Type::established);
  expect_delivery(pair, near, far);
  side.manager.release(id);
  pair.settle();
  EXPECT_EQ(side.take(Type::disconnected).id, accepted);
  EXPECT_EQ(side.take_types(), Types{});
  EXPECT_EQ(pair.take_sent(), Attributes{});
}

TEST(Cm, SaysThatThereIsNoListener) {
  Pair pair;
  for (const Path& path :
       {Path{.peer = {kServer.address, 9}}, Path{.peer = kServer, .space = PortSpace::udp}}) {
    std::ignore = pair.client.manager.connect(path, {.qpn = 100});
    pair.settle();
    const Event event = pair.client.take(Type::rejected);
    EXPECT_EQ(event.reason, Reason::no_listener);
    EXPECT_EQ(event.cause, "there is no listener on " + path.peer.to_string());
  }
  EXPECT_EQ(pair.server.objects(), Counters{});
}

TEST(Cm, ARejectionCarriesItsReasonAndData) {
  Pair pair;
  pair.server.manager.reject(pair.request().server, pattern(148));
  pair.settle();
  const Event event = pair.client.take(Type::rejected);
  EXPECT_EQ(event.reason, Reason::consumer);
  EXPECT_EQ(event.offer.private_data, pattern(148));
  EXPECT_EQ(event.cause,
            "192.0.2.2:7471 rejected the connection with reason 28: its program refused");

  pair.client.manager.reject(pair.reply().client, {}, Reason::no_resources);
  pair.settle();
  EXPECT_EQ(pair.server.take(Type::rejected).reason, Reason::no_resources);

  std::ignore = pair.server.manager.listen(kServer, PortSpace::udp);
  pair.server.manager.reject(pair.request({}, {.peer = kServer, .space = PortSpace::udp}).server,
                             pattern(136));
  pair.settle();
  EXPECT_EQ(pair.client.take(Type::rejected).offer.private_data, pattern(136));
}

TEST(Cm, ReleasingTellsThePeerInEveryState) {
  Pair pair;
  pair.client.manager.release(pair.request().client);
  pair.settle();
  EXPECT_EQ(pair.server.take(Type::rejected).reason, Reason::timeout);

  pair.server.manager.release(pair.request().server);
  pair.settle();
  EXPECT_EQ(pair.client.take(Type::rejected).reason, Reason::consumer);

  pair.client.manager.release(pair.reply().client);
  pair.settle();
  EXPECT_EQ(pair.server.take(Type::rejected).reason, Reason::consumer);

  pair.server.manager.release(pair.reply().server);
  pair.settle();
  pair.client.take(Type::disconnected);

  pair.server.manager.release(pair.establish().server);
  pair.pass(2 * kAllTimeouts);
  EXPECT_EQ(pair.client.take_types(), Types{Type::disconnected});
  EXPECT_EQ(pair.server.take_types(), Types{});
}

TEST(Cm, AReleasedListenerRefusesTheRequestsThatNobodyHasSeen) {
  Pair pair;
  std::ignore = pair.client.manager.connect({kServer}, {.qpn = 100});
  const Id unseen = pair.client.manager.connect({kServer}, {.qpn = 101});
  pair.rig.settle();
  const Event seen = pair.server.manager.poll({}).value();
  pair.server.manager.release(pair.listener);
  pair.server.manager.accept(seen.id, {.qpn = 200});
  pair.settle();
  const Event refusal = pair.client.take(Type::rejected);
  EXPECT_EQ(refusal.id, unseen);
  EXPECT_EQ(refusal.reason, Reason::no_listener);
  pair.client.take(Type::reply);
  EXPECT_EQ(pair.server.take_types(), Types{});
}

TEST(Cm, AListenerOnOneAddressHearsOnlyThat) {
  Pair pair;
  const Endpoint ipv6{address_of(2, Family::ipv6), 0};
  const Endpoint bound = pair.server.manager.local(pair.server.manager.listen(ipv6));
  EXPECT_GE(bound.port, 32768);
  std::ignore = pair.client.manager.connect({{kServer.address, bound.port}}, {.qpn = 100});
  std::ignore = pair.client.manager.connect({bound}, {.qpn = 101});
  pair.settle();
  EXPECT_EQ(pair.client.take(Type::rejected).reason, Reason::no_listener);
  EXPECT_EQ(pair.server.take(Type::request).local, bound);
}

TEST(Cm, EceOptionsPassOnlyBetweenEqualVendors) {
  Pair pair;
  std::uint32_t qpn = 100;
  const auto negotiate = [&](std::uint32_t client_vendor, std::uint32_t server_vendor) {
    std::ignore = pair.client.manager.connect(
        {kServer},
        {.qpn = ++qpn, .ece = {.vendor_id = client_vendor, .options = 7, .comp_mask = 0}});
    pair.settle();
    const Event request = pair.server.take(Type::request);
    EXPECT_EQ(request.offer.ece.vendor_id, client_vendor);
    EXPECT_EQ(request.offer.ece.options, 7);
    pair.server.manager.accept(
        request.id,
        {.qpn = qpn, .ece = {.vendor_id = server_vendor, .options = 5, .comp_mask = 0}});
    pair.settle();
    const ibv_ece agreed = pair.client.take(Type::reply).offer.ece;
    return std::pair{agreed.vendor_id, agreed.options};
  };
  EXPECT_EQ(negotiate(0x123456, 0x123456), std::pair(0x123456U, 5U));
  EXPECT_EQ(negotiate(0x123456, 0x654321), std::pair(0U, 0U));
  EXPECT_EQ(negotiate(0, 0), std::pair(0U, 0U));
}

TEST(Cm, EachEndUsesItsOwnIndexOfThePartition) {
  Pair pair;
  pair.rig.a.device.set_pkey(1, 0x8123);
  pair.rig.b.device.set_pkey(3, 0x8123);
  test::End near(pair.rig.a);
  test::End far(pair.rig.b);
  const Ids ids = pair.request({.qpn = near.qp.number()}, {.peer = kServer, .pkey_index = 1});
  EXPECT_EQ(pair.server.manager.attributes(ids.server).pkey_index, 3);
  far.qp.connect(pair.server.manager.attributes(ids.server));
  pair.server.manager.accept(ids.server, {.qpn = far.qp.number()});
  pair.settle();
  pair.client.take(Type::reply);
  EXPECT_EQ(pair.client.manager.attributes(ids.client).pkey_index, 1);
  near.qp.connect(pair.client.manager.attributes(ids.client));
  expect_delivery(pair, near, far);

  EXPECT_EQ(pair.sent[0].as<wire::Req>().pkey.get(), 0x8123);
  constexpr std::size_t kBthPkey = 44;
  for (const test::Frame& frame : pair.frames)
    EXPECT_EQ(frame[kBthPkey] << 8 | frame[kBthPkey + 1], 0x8123);
}

TEST(Cm, FirstIdsAndPsnsAreRandomAndTheGuidIsTheAdapters) {
  test::Rig rig;
  std::set<wire::CommId> ids;
  std::set<std::uint32_t> psns;
  std::set<wire::Guid> guids;
  for (int start = 0; start < 4; ++start) {
    Manager manager(rig.a.device, rig.a.context);
    std::ignore = manager.connect({kServer}, {.qpn = 100});
    const auto request = mad_in(rig.a.tap.take().at(0)).value().as<wire::Req>();
    guids.insert(request.guid.get());
    ids.insert(request.local_id.get());
    psns.insert(request.psn.get());
  }
  EXPECT_GE(ids.size(), 3);
  EXPECT_GE(psns.size(), 3);
  EXPECT_EQ(guids, std::set{wire::Guid{guid_of_host(1)}});
}

TEST(Cm, AGuidFollowsFromTheMacAndTheIpAddress) {
  std::set<std::array<std::uint8_t, 8>> guids;
  for (unsigned mac = 1; mac <= 30; ++mac) {
    for (unsigned host = 1; host <= 30; ++host)
      guids.insert(guid_of(test::mac_of(mac), address_of(host)));
  }
  EXPECT_EQ(guids.size(), 900);
}

TEST(Cm, QueuePairNumbersDifferFromStartToStartOnceThereIsAManager) {
  std::set<std::uint32_t> numbers;
  for (int start = 0; start < 4; ++start) {
    const Device device({.port = {.kind = PortKind::none}});
    const Context context(device);
    const ProtectionDomain domain(device);
    const CompletionQueue cq(context, 1024);
    EXPECT_EQ(QueuePair(domain, cq, cq).number(), 256);
    const Manager manager(device, context);
    numbers.insert(QueuePair(domain, cq, cq).number());
  }
  EXPECT_GE(numbers.size(), 3);
}

}  // namespace
}  // namespace manaq::cm
