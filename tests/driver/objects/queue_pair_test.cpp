// Queue pairs through the public API: sizes, attributes, RESET, ERR and overflow.
#include <algorithm>
#include <cstring>

#include "driver/objects/queue_pair.hpp"
#include "driver/objects/slot.hpp"

namespace manaq::test {
namespace {

using std::errc;

// Posts until the queue is full, with ids from `first` on. Returns how many it took.
std::uint32_t fill_receives(QueuePair& qp, std::span<const ibv_sge> sges, std::uint64_t first = 0) {
  std::uint32_t count = 0;
  while (qp.post_recv({.wr_id = first + count, .sges = sges})) ++count;
  return count;
}

std::uint32_t fill_sends(QueuePair& qp, SendRequest request) {
  std::uint32_t count = 0;
  for (; qp.post_send(request); ++request.wr_id) ++count;
  return count;
}

// Whether the ids from `first` to `first + count` each came once, in order, with this status.
testing::AssertionResult came_in_order(const std::vector<ibv_wc>& done, std::uint64_t first,
                                       std::uint32_t count, ibv_wc_status status) {
  std::uint64_t next = first;
  for (const ibv_wc& one : done) {
    if (one.wr_id - first >= count) continue;
    if (one.wr_id != next++ || one.status != status)
      return testing::AssertionFailure() << one.wr_id << ": " << describe(one);
  }
  return testing::AssertionResult(next == first + count) << next - first << " came";
}

void to_init(QueuePair& qp) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = 1;
  qp.modify(attributes, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
}

class QueuePairs : public testing::Test {
 protected:
  Slot slot;
  Device device = slot.open();
};

class OnEachProfile : public testing::TestWithParam<Profile> {
 protected:
  Slot slot{softnic::traits_of(GetParam())};
  Device device = slot.open();
};

INSTANTIATE_TEST_SUITE_P(QueuePairs, OnEachProfile,
                         testing::Values(Profile::full, Profile::azure, Profile::minimal));

TEST_F(QueuePairs, HoldExactlyTheDepthThatTheyReport) {
  for (const std::uint32_t depth : {0, 1, 3, 127, 128, 129, 300}) {
    SCOPED_TRACE(depth);
    Loop loop(device, {IBV_QPT_RC, depth, depth, 0, 0, true});
    loop.connect();
    const QueuePairOptions& real = loop.a.options();
    EXPECT_GE(std::min(real.max_send_wr, real.max_recv_wr), std::max(depth, 1U));
    const std::array buffer{loop.memory.sge(0, 8)};
    ASSERT_EQ(fill_receives(loop.b, buffer), real.max_recv_wr);
    ASSERT_EQ(fill_sends(loop.a, {.wr_id = 1000, .sges = buffer}), real.max_send_wr);
    const auto done = slot.collect(loop.cq, real.max_recv_wr + real.max_send_wr);
    EXPECT_TRUE(came_in_order(done, 0, real.max_recv_wr, IBV_WC_SUCCESS));
    EXPECT_TRUE(came_in_order(done, 1000, real.max_send_wr, IBV_WC_SUCCESS));
  }
}

TEST_F(QueuePairs, CompletionQueuesAreAPowerOfTwoAndAPageAtLeast) {
  const Context context(device);
  EXPECT_EQ(CompletionQueue(context, 0).entries(), 64U);
  EXPECT_EQ(CompletionQueue(context, 64).entries(), 64U);
  EXPECT_EQ(CompletionQueue(context, 65).entries(), 128U);
}

TEST_F(QueuePairs, RefuseOtherTypesAndStrangersAsParents) {
  const Loop loop(device);
  for (const ibv_qp_type type : {IBV_QPT_RAW_PACKET, IBV_QPT_XRC_SEND}) {
    EXPECT_TRUE(fails([&] { QueuePair(loop.domain, loop.cq, loop.cq, {type}); },
                      errc::operation_not_supported, "only RC, UC and UD"));
  }
  const Loop other(device);
  EXPECT_TRUE(fails([&] { QueuePair(loop.domain, loop.cq, other.cq); }, errc::invalid_argument,
                    "different contexts"));
  Slot other_slot;
  const ProtectionDomain foreign(other_slot.open());
  EXPECT_TRUE(fails([&] { QueuePair(foreign, loop.cq, loop.cq); }, errc::invalid_argument,
                    "different devices"));
}

TEST_F(QueuePairs, KeepReceivesThatWerePostedInInit) {
  Loop loop(device, {.max_send_wr = 16, .max_recv_wr = 16});
  const std::array buffer{loop.memory.sge(0, 8)};
  EXPECT_EQ(loop.b.post_recv({.sges = buffer}).status, PostStatus::wrong_state);
  to_init(loop.b);
  ASSERT_EQ(fill_receives(loop.b, buffer), 16U);
  EXPECT_EQ(loop.b.post_send({.sges = buffer}).status, PostStatus::wrong_state);
  loop.connect();
  ASSERT_EQ(fill_sends(loop.a, {.wr_id = 1000, .sges = buffer}), 16U);
  EXPECT_TRUE(came_in_order(slot.collect(loop.cq, 16), 0, 16, IBV_WC_SUCCESS));
}

TEST_F(QueuePairs, ReadNoAttributeOutsideTheMask) {
  Loop loop(device);
  loop.connect();
  ASSERT_TRUE(carries_a_message(slot, loop));
  ibv_qp_attr garbage;
  std::memset(&garbage, 0xA5, sizeof garbage);
  garbage.min_rnr_timer = 3;
  for (QueuePair* qp : {&loop.a, &loop.b}) qp->modify(garbage, IBV_QP_MIN_RNR_TIMER);
  EXPECT_EQ(loop.a.state(), IBV_QPS_RTS);
  EXPECT_TRUE(carries_a_message(slot, loop));
}

TEST_F(QueuePairs, ABadConnectionAttributeIsNamedAndChangesNothing) {
  Loop loop(device);
  const Peer peer{.address = loop.address, .qpn = loop.b.number()};
  const auto refused = [&](const Peer& to, const ConnectOptions& options, const char* words) {
    return fails([&] { loop.a.connect(to, options); }, errc::invalid_argument, words);
  };
  EXPECT_TRUE(
      refused(peer, {.psn = 1 << 24}, "SQ_PSN is 16777216, and must be from 0 to 16777215"));
  EXPECT_TRUE(refused({loop.address, 4, 1 << 24}, {}, "RQ_PSN is 16777216"));
  EXPECT_TRUE(refused({loop.address, 1 << 24}, {}, "DEST_QPN is 16777216"));
  EXPECT_TRUE(refused(peer, {.path_mtu = ibv_mtu(0)}, "PATH_MTU is 0, and must be from 1 to 5"));
  EXPECT_TRUE(refused(peer, {.path_mtu = ibv_mtu(6)}, "PATH_MTU is 6"));
  EXPECT_TRUE(refused(peer, {.max_rd_atomic = 17}, "RD_ATOMIC is 17, and must be from 0 to 16"));
  EXPECT_TRUE(refused(peer, {.timeout = 32}, "TIMEOUT is 32"));
  EXPECT_TRUE(refused(peer, {.retry_cnt = 8}, "RETRY_CNT is 8"));
  EXPECT_TRUE(refused(peer, {.rnr_retry = 8}, "RNR_RETRY is 8"));
  EXPECT_TRUE(refused(peer, {.min_rnr_timer = 32}, "MIN_RNR_TIMER is 32"));
  EXPECT_TRUE(
      fails([&] { loop.a.activate(kQkey); }, errc::invalid_argument, "RC and UC take connect"));
  EXPECT_EQ(loop.a.state(), IBV_QPS_RESET);

  const ConnectOptions most{
      .psn = 0xFF'FFFF, .max_rd_atomic = 16, .timeout = 31, .min_rnr_timer = 31};
  loop.a.connect({loop.address, loop.b.number(), most.psn}, most);
  loop.b.connect({loop.address, loop.a.number(), most.psn}, most);
  EXPECT_TRUE(carries_a_message(slot, loop));
  EXPECT_TRUE(refused(peer, {}, "from RTS to INIT: there is no such transition"));
}

TEST_F(QueuePairs, ATransitionThatTheDeviceRefusesChangesNothing) {
  Loop loop(device);
  loop.connect();
  for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
    slot.doom(0, Fate::refused);
    EXPECT_TRUE(
        fails([&] { move_to(loop.a, state); }, errc::protocol_error, "modify a queue pair"));
    EXPECT_TRUE(carries_a_message(slot, loop));
  }
}

TEST_F(QueuePairs, TheSourceAddressFollowsFromTheDestination) {
  Loop loop(device);
  loop.address = device.addresses()[1];
  ASSERT_FALSE(loop.address.is_ipv4());
  loop.connect();
  EXPECT_TRUE(carries_a_message(slot, loop));

  Slot ipv4_only;
  ipv4_only.config.device.addresses.resize(1);
  Loop narrow(ipv4_only.open());
  EXPECT_TRUE(fails([&] { narrow.a.connect({loop.address}); }, errc::address_family_not_supported,
                    "cannot reach 2001:db8::1: the device has no IPv6 address"));
}

TEST_F(QueuePairs, APathThatCannotWorkIsNamed) {
  const IpAddress peer = IpAddress::parse("192.0.2.9");
  ibv_ah_attr good{};
  good.is_global = good.port_num = 1;
  good.grh.dgid = peer.gid();
  const auto refused = [&](void (*spoil)(ibv_ah_attr&), const char* words) {
    ibv_ah_attr path = good;
    spoil(path);
    return fails([&] { AddressHandle(device, path); }, errc::invalid_argument, words);
  };
  EXPECT_TRUE(refused([](ibv_ah_attr& path) { path.grh.sgid_index = 1; },
                      "it is IPv4, and the source address 2001:db8::1 is IPv6"));
  EXPECT_TRUE(refused([](ibv_ah_attr& path) { path.grh.sgid_index = 2; }, "has 2 addresses"));
  EXPECT_TRUE(refused([](ibv_ah_attr& path) { path.is_global = 0; }, "is_global"));
  EXPECT_TRUE(refused([](ibv_ah_attr& path) { path.grh.flow_label = 1 << 20; }, "20 bits"));
  EXPECT_TRUE(fails([&] { AddressHandle(device, good); }, errc::host_unreachable, "MAC address"));

  const MacAddress mac = MacAddress::parse("02:00:00:00:00:09");
  device.add_neighbour(peer, mac);
  EXPECT_NO_THROW(AddressHandle(device, good));
  EXPECT_TRUE(fails([&] { device.add_neighbour(device.addresses()[0], mac); },
                    errc::invalid_argument, "this device's own"));
}

TEST_F(QueuePairs, ADatagramCanBeAnsweredFromItsHeader) {
  Loop loop(device, {.type = IBV_QPT_UD});
  loop.connect();
  const std::array room{loop.memory.sge(0, 64)};
  const auto header = loop.memory.bytes().first<kGrhBytes>();
  EXPECT_TRUE(fails([&] { AddressHandle::to_sender(device, header); }, errc::invalid_argument,
                    "no IP header"));
  for (const IpAddress& address : device.addresses()) {
    const AddressHandle there(device, address);
    ASSERT_TRUE(loop.b.post_recv({.wr_id = 1, .sges = room}));
    ASSERT_TRUE(loop.a.post_send({.to = there.to(loop.b.number(), kQkey)}));
    const std::uint32_t sender = slot.collect(loop.cq, 1).at(0).src_qp;

    const AddressHandle back = AddressHandle::to_sender(device, header);
    ASSERT_TRUE(loop.a.post_recv({.wr_id = 2, .sges = room}));
    ASSERT_TRUE(loop.b.post_send({.to = back.to(sender, kQkey)}));
    EXPECT_TRUE(came_in_order(slot.collect(loop.cq, 1), 2, 1, IBV_WC_SUCCESS));
    EXPECT_EQ(header[0] >> 4, std::byte(address.is_ipv4() ? 0 : 6));
  }
}

TEST_P(OnEachProfile, ResetDropsCompletionsThatWereNotPolled) {
  Loop loop(device, {.max_send_wr = 8, .max_recv_wr = 8, .sq_sig_all = true});
  CompletionQueue idle(loop.context, 1);
  const std::array buffer{loop.memory.sge(0, 8)};
  for (const bool fail_first : {false, true, false}) {
    loop.connect();
    ASSERT_EQ(fill_receives(loop.b, buffer), 8U);
    ASSERT_EQ(fill_receives(loop.a, buffer), 8U);
    ASSERT_EQ(fill_sends(loop.a, {.sges = buffer}), 8U);
    std::ignore = slot.collect(idle, 0);  // the adapter runs, and writes its CQEs
    if (fail_first) move_to(loop.a, IBV_QPS_ERR);
    move_to(loop.a, IBV_QPS_RESET);
    move_to(loop.b, IBV_QPS_RESET);

    // The new requests have the old ones' positions and PSNs.
    loop.connect();
    EXPECT_TRUE(carries_a_message(slot, loop));
    move_to(loop.a, IBV_QPS_RESET);
    move_to(loop.b, IBV_QPS_RESET);
  }
}

TEST_P(OnEachProfile, ErrFlushesFullQueuesExactlyOnce) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UD}) {
    SCOPED_TRACE(type);
    // 128 receives of one SGE fill their ring to the byte.
    Loop loop(device, {.type = type, .max_send_wr = 64, .max_recv_wr = 128});
    loop.connect();
    const std::array buffer{loop.memory.sge(0, 8)};
    ASSERT_EQ(fill_receives(loop.a, buffer), 128U);
    // The peer has no receive, so RC sends stay. A datagram would be gone at once.
    const std::uint32_t sends =
        type == IBV_QPT_RC ? fill_sends(loop.a, {.wr_id = 1000, .sges = buffer}) : 0;
    ASSERT_TRUE(slot.collect(loop.cq, 0).empty());

    move_to(loop.a, IBV_QPS_ERR);
    move_to(loop.a, IBV_QPS_ERR);
    auto done = slot.collect(loop.cq, 128 + sends);
    EXPECT_EQ(done.size(), 128 + sends);
    EXPECT_TRUE(came_in_order(done, 0, 128, IBV_WC_WR_FLUSH_ERR));
    EXPECT_TRUE(came_in_order(done, 1000, sends, IBV_WC_WR_FLUSH_ERR));

    ASSERT_TRUE(loop.a.post_send({.wr_id = 7}) && loop.a.post_recv({.wr_id = 8}));
    done = slot.collect(loop.cq, 2);
    EXPECT_EQ(done.size(), 2U);
    EXPECT_TRUE(came_in_order(done, 7, 2, IBV_WC_WR_FLUSH_ERR));
  }
}

TEST_P(OnEachProfile, AFailedSendEndsEveryRequestExactlyOnce) {
  Loop loop(device, {.max_send_wr = 8, .max_recv_wr = 8});
  loop.connect();
  const std::array good{loop.memory.sge(0, 8)};
  const std::array bad{loop.memory.sge(Loop::kBytes, 8)};
  ASSERT_EQ(fill_receives(loop.a, good), 8U);
  ASSERT_TRUE(loop.a.post_send({.wr_id = 100, .sges = bad}));
  ASSERT_EQ(fill_sends(loop.a, {.wr_id = 101, .sges = good}), 7U);

  const auto done = slot.collect(loop.cq, 16);
  EXPECT_EQ(done.size(), 16U);
  // With no error CQEs, the device says only that the queue pair has failed.
  const bool knows_why = GetParam() != Profile::minimal;
  EXPECT_TRUE(came_in_order(done, 100, 1, knows_why ? IBV_WC_LOC_PROT_ERR : IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(came_in_order(done, 101, 7, IBV_WC_WR_FLUSH_ERR));
  EXPECT_TRUE(came_in_order(done, 0, 8, IBV_WC_WR_FLUSH_ERR));
  EXPECT_EQ(loop.a.state(), IBV_QPS_ERR);

  for (QueuePair* qp : {&loop.a, &loop.b}) move_to(*qp, IBV_QPS_RESET);
  loop.connect();
  EXPECT_TRUE(carries_a_message(slot, loop));
}

TEST_F(QueuePairs, AFaultThatBelongsToNoRequestIsAnEvent) {
  ASSERT_EQ(device.next_event().value().type, IBV_EVENT_PORT_ERR) << "there is no port";
  Loop loop(device);
  loop.connect();
  const std::array buffer{loop.memory.sge(0, 8)};
  ASSERT_TRUE(loop.a.post_send(
      {.sges = buffer, .opcode = IBV_WR_RDMA_WRITE, .remote = loop.memory.remote(Loop::kBytes)}));
  EXPECT_TRUE(came_in_order(slot.collect(loop.cq, 1), 0, 1, IBV_WC_REM_ACCESS_ERR));
  const Event event = device.next_event().value();
  EXPECT_EQ(event.type, IBV_EVENT_QP_FATAL);
  EXPECT_EQ(event.qp_num, loop.b.number());
  EXPECT_EQ(loop.b.state(), IBV_QPS_ERR);
  EXPECT_FALSE(device.next_event());
}

TEST_P(OnEachProfile, AnOverflowEndsEveryRequestOnceAndSparesOtherQueues) {
  Loop loop(device, {.max_send_wr = 100, .max_recv_wr = 100}, 64);
  loop.connect();
  CompletionQueue idle(loop.context, 1);
  const std::array buffer{loop.memory.sge(0, 8)};
  ASSERT_EQ(fill_receives(loop.b, buffer), 100U);
  ASSERT_EQ(fill_sends(loop.a, {.wr_id = 1000, .sges = buffer}), 100U);
  std::ignore = slot.collect(idle, 0);

  const auto done = slot.collect(loop.cq, 200);
  EXPECT_TRUE(loop.cq.overflowed());
  EXPECT_EQ(done.size(), 200U);
  EXPECT_TRUE(came_in_order(done, 0, 100, IBV_WC_FATAL_ERR));
  EXPECT_TRUE(came_in_order(done, 1000, 100, IBV_WC_FATAL_ERR));
  EXPECT_EQ(loop.a.state(), IBV_QPS_ERR);

  EXPECT_TRUE(fails([&] { QueuePair(loop.domain, loop.cq, idle); }, errc::value_too_large,
                    "has overflowed"));
  move_to(loop.a, IBV_QPS_RESET);
  EXPECT_TRUE(fails([&] { loop.connect(); }, errc::value_too_large, "has overflowed"));
  Loop other(device);
  other.connect();
  EXPECT_TRUE(carries_a_message(slot, other));
}

TEST_F(QueuePairs, ANumberIsListedOnceWhileItsLastHolderLeaves) {
  Loop loop(device);
  const std::vector<std::uint32_t> before = inspect::queue_pairs(device);
  const driver::QpRegistry::Entry next_holder(driver_of(device)->qp_registry(),
                                              object_of(loop.a)->queues(), {});
  EXPECT_EQ(inspect::queue_pairs(device), before);
}

}  // namespace
}  // namespace manaq::test
