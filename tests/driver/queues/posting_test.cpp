#include "driver/queues/fixture.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

Doorbell sq_bell(std::uint64_t tail) { return {0x000, tail << 32 | 0x40}; }
Doorbell rq_bell(std::uint64_t count, std::uint64_t tail) {
  return {0x400, tail << 32 | count << 24 | 0x80};
}
Doorbell rrq_bell(std::uint64_t count, std::uint64_t tail) {
  return {0x400, tail << 32 | count << 24 | 0x81};
}

template <class T>
T at(const std::vector<std::byte>& ring, std::size_t position) {
  return load<T>(&ring[position % ring.size()]);
}

std::vector<ibv_sge> distinct_sges(std::uint32_t count, std::uint32_t salt = 0) {
  std::vector<ibv_sge> sges;
  for (std::uint32_t i = 0; i < count; ++i) {
    sges.push_back({0xA000'0000'0000U + (salt << 8) + i, 1 + i, 0xB000'0000 + (salt << 8) + i});
  }
  return sges;
}

void expect_list(const std::vector<std::byte>& ring, std::size_t position,
                 std::span<const ibv_sge> sges) {
  for (const ibv_sge& sge : sges) {
    const auto written = at<hw::Sge>(ring, position);
    ASSERT_EQ(std::tuple(written.address, written.key, written.length),
              std::tuple(sge.addr, sge.lkey, sge.length))
        << "at " << position;
    position += 16;
  }
}

// All that a post can change, as the device and the caller see it.
auto trace(const Rig& rig) {
  const QueuePairCounters counters = rig.qp.driver.counters();
  return std::tuple(rig.qp.send, rig.qp.receive, rig.qp.read, rig.qp.rollback.right,
                    rig.doorbells.rung, counters.sends, counters.receives, rig.qp.driver.state());
}

TEST(Posting, RequestWithNoSgeGetsTheDummyAndCompletesWithNoBytes) {
  Rig rig;
  ASSERT_TRUE(rig.send({with_sges(request(1), {}), with_sges(request(2, IBV_WR_RDMA_READ), {})}));
  ASSERT_TRUE(rig.receive_all({3}, {}));
  const std::vector<ibv_sge> dummy{{.addr = 1, .length = 0, .lkey = 0}};
  expect_list(rig.qp.send, 32, dummy);
  expect_list(rig.qp.read, 16, dummy);
  expect_list(rig.qp.receive, 16, dummy);

  rig.acknowledge(1);
  rig.cq.append(rig.qp.received(0, 0));
  const auto empty = testing::Field(&ibv_wc::byte_len, 0);
  EXPECT_THAT(rig.poll(), ElementsAre(empty, empty, empty));
}

TEST(Posting, EmptyDatagramHasOnlyItsAddressVector) {
  Rig rig(kUd);
  ASSERT_TRUE(rig.send({with_sges(request(1), {})}));
  EXPECT_EQ(raw(rig.qp.send[4]), 1);
  EXPECT_EQ(at<hw::Sge>(rig.qp.send, 32).address, raw(kPeer.vector));
}

// An odd number of units in each WQE takes it through every offset of the ring.
TEST(Posting, EverySgeIsWrittenFromEveryRingOffset) {
  struct Case {
    ibv_wr_opcode opcode;
    std::uint32_t sges, list_offset, wqe_bytes;
  };
  for (const Case& c :
       {Case{IBV_WR_SEND, 28, 32, 480}, Case{IBV_WR_RDMA_WRITE, 3, 32, 96},
        Case{IBV_WR_RDMA_WRITE_WITH_IMM, 27, 48, 480}, Case{IBV_WR_RDMA_READ, 13, 16, 224}}) {
    Rig rig({.max_send_sge = 29});
    for (std::uint32_t i = 0; i < 128; ++i) {
      const auto sges = distinct_sges(c.sges, i);
      ASSERT_TRUE(rig.send({with_sges(request(i, c.opcode), sges)}));
      expect_list(c.opcode == IBV_WR_RDMA_READ ? rig.qp.read : rig.qp.send,
                  i * c.wqe_bytes + c.list_offset, sges);
      rig.acknowledge(i);
      ASSERT_EQ(rig.drain(), all({i}, IBV_WC_SUCCESS));
    }
  }
}

TEST(Posting, EveryReceiveAndDatagramSgeIsWrittenFromEveryRingOffset) {
  Rig rig({.transport = queues::Transport::ud, .max_send_sge = 29, .max_recv_sge = 15});
  for (std::uint32_t i = 0; i < 128; ++i) {
    const auto gather = distinct_sges(27, i);
    const auto scatter = distinct_sges(13, i);
    ASSERT_TRUE(rig.send({with_sges(request(1), gather)}));
    ASSERT_TRUE(rig.receive_all({2}, scatter));
    expect_list(rig.qp.send, i * 480 + 48, gather);
    expect_list(rig.qp.receive, i * 224 + 16, scatter);
    rig.cq.append(rig.qp.datagram_sent(i * 480));
    rig.cq.append(rig.qp.received(i * 224));
    ASSERT_EQ(rig.drain(), all({1, 2}, IBV_WC_SUCCESS));
  }
}

TEST(Posting, ReceiveBatchRingsOnceForEvery255) {
  const std::vector<std::pair<std::uint32_t, std::vector<Doorbell>>> cases{
      {32, {rq_bell(32, 1024)}},
      {255, {rq_bell(255, 8160)}},
      {256, {rq_bell(255, 8160), rq_bell(1, 8192)}},
      {257, {rq_bell(255, 8160), rq_bell(2, 8224)}},
      {512, {rq_bell(255, 8160), rq_bell(255, 16320), rq_bell(2, 16384)}},
  };
  for (const auto& [count, doorbells] : cases) {
    Rig rig({.receive_bytes = 16384, .max_recv_wr = 512}, 512);
    EXPECT_EQ(rig.receive_all(ids_from(0, count)), (Posted{count}));
    EXPECT_EQ(rig.rung(), doorbells);
    EXPECT_EQ(rig.qp.driver.counters().receive_doorbells, doorbells.size());
    for (std::uint32_t i = 0; i < count; ++i) rig.cq.append(rig.qp.received(32 * i));
    EXPECT_EQ(rig.drain(), all(ids_from(0, count), IBV_WC_SUCCESS));
  }
}

TEST(Posting, LargeReceiveBatchStopsWhereTheQueueIsFull) {
  Rig rig({.receive_bytes = 16384, .max_recv_wr = 300});
  EXPECT_EQ(rig.receive_all(ids_from(0, 600)), (Posted{300, PostStatus::queue_full}));
  EXPECT_THAT(rig.rung(), ElementsAre(rq_bell(255, 8160), rq_bell(45, 9600)));
}

TEST(Posting, UdBatchRingsOnceAndCountsNothing) {
  Rig rig({.transport = queues::Transport::ud, .receive_bytes = 16384, .max_recv_wr = 512});
  ASSERT_TRUE(rig.receive_all(ids_from(0, 512)));
  ASSERT_TRUE(rig.send_all({1, 2, 3}));
  EXPECT_THAT(rig.rung(), ElementsAre(rq_bell(0, 16384), sq_bell(192)));
}

TEST(Posting, EmptyBatchRingsNothingInAnyState) {
  Rig rig;
  for (const ibv_qp_state state : {IBV_QPS_RTS, IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_INIT}) {
    rig.qp.driver.moved_to(state);
    EXPECT_EQ(rig.send({}), Posted{});
    EXPECT_EQ(rig.receive_all({}), Posted{});
  }
  EXPECT_THAT(rig.rung(), IsEmpty());
}

TEST(Posting, RefusedSendLeavesNoTrace) {
  const auto three = distinct_sges(3);
  const auto sixteen = distinct_sges(16);
  const auto thirty = distinct_sges(30);
  const std::vector<ibv_sge> too_long{{0, (16U << 20) + 1, 0}};
  const std::vector<ibv_sge> wraps_to_zero{{0, 1U << 31, 0}, {0, 1U << 31, 0}};
  const std::vector<ibv_sge> over_mtu{{0, 1025, 0}};
  const QpShape wide{.max_send_sge = 30};
  struct Case {
    QpShape shape;
    SendRequest bad;
    PostStatus status;
  };
  using enum PostStatus;
  const std::vector<Case> cases{
      {{}, request(9, IBV_WR_ATOMIC_FETCH_AND_ADD), bad_opcode},
      {{}, request(9, IBV_WR_SEND_WITH_INV), bad_opcode},
      {{}, request(9, IBV_WR_SEND, IBV_SEND_INLINE), bad_flags},
      {{}, with_sges(request(9), three), too_many_sges},
      {wide, with_sges(request(9, IBV_WR_RDMA_READ), sixteen), too_many_sges},
      {wide, with_sges(request(9, IBV_WR_RDMA_WRITE_WITH_IMM), thirty), too_many_sges},
      {{}, with_sges(request(9, IBV_WR_RDMA_READ), too_long), message_too_long},
      {{}, with_sges(request(9), wraps_to_zero), message_too_long},
      {{.max_send_wr = 2}, request(9, IBV_WR_RDMA_READ), queue_full},
      {kUd, request(9, IBV_WR_RDMA_WRITE), bad_opcode},
      {kUd, with_sges(request(9), over_mtu), message_too_long},
      {kUd, {.wr_id = 9}, bad_destination},
      {kUd, {.wr_id = 9, .to = {kPeer.vector, 1U << 24, 0}}, bad_destination},
  };
  for (const Case& c : cases) {
    SCOPED_TRACE(&c - cases.data());
    Rig rig(c.shape);
    Rig twin(c.shape);
    EXPECT_EQ(rig.send({request(1), request(2), c.bad, request(3)}), (Posted{2, c.status}));
    EXPECT_EQ(rig.send({c.bad}), (Posted{0, c.status}));
    ASSERT_TRUE(twin.send_all({1, 2}));
    // The next request shows that no sequence number was taken.
    for (Rig* each : {&rig, &twin}) {
      each->cq.append(c.shape.is_rc() ? rig.qp.acknowledged(Psn(1)) : rig.qp.datagram_sent(64));
      EXPECT_EQ(each->drain(), all({1, 2}, IBV_WC_SUCCESS));
      EXPECT_TRUE(each->send_all({4}));
    }
    EXPECT_EQ(trace(rig), trace(twin));
  }
}

TEST(Posting, RefusedReceiveLeavesNoTrace) {
  const auto three = distinct_sges(3);
  Rig rig;
  Rig twin;
  const std::vector<RecvRequest> batch{{1, {&kBuffer, 1}}, {2, three}, {3, {&kBuffer, 1}}};
  EXPECT_EQ(rig.qp.driver.post_recv(batch), (Posted{1, PostStatus::too_many_sges}));
  ASSERT_TRUE(twin.receive_all({1}));
  EXPECT_EQ(trace(rig), trace(twin));
}

TEST(Posting, NeedsTheRightState) {
  Rig rig;
  rig.qp.driver.moved_to(IBV_QPS_RESET);
  EXPECT_EQ(rig.receive_all({1}), (Posted{0, PostStatus::wrong_state}));
  for (const ibv_qp_state state : {IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR}) {
    rig.qp.driver.moved_to(state);
    EXPECT_EQ(rig.send_all({1}), (Posted{0, PostStatus::wrong_state}));
  }
  EXPECT_THAT(rig.rung(), IsEmpty());
}

TEST(Posting, FullRingNeverOverwritesAWqe) {
  for (const auto transport : {queues::Transport::rc, queues::Transport::ud}) {
    Rig rig({.transport = transport, .max_send_wr = 256, .max_recv_wr = 256});
    EXPECT_EQ(rig.send_all(ids_from(0, 100)), (Posted{64, PostStatus::queue_full}));
    EXPECT_EQ(rig.receive_all(ids_from(0, 200)), (Posted{128, PostStatus::queue_full}));
    rig.cq.append(rig.qp.received(0));
    ASSERT_EQ(rig.poll().size(), 1U);
    EXPECT_EQ(rig.receive_all({1, 2}), (Posted{1, PostStatus::queue_full}));
  }
}

TEST(Posting, QueueHoldsExactlyItsDepth) {
  for (const std::uint32_t depth : {0, 1, 3, 5, 16}) {
    Rig rig({.max_send_wr = depth, .max_recv_wr = depth});
    EXPECT_EQ(rig.send_all(ids_from(0, 20)), (Posted{depth, PostStatus::queue_full}));
    EXPECT_EQ(rig.receive_all(ids_from(0, 20)), (Posted{depth, PostStatus::queue_full}));
  }
}

TEST(Posting, ReceivesAndPsnsSurviveEveryMoveButReset) {
  Rig rig;
  rig.qp.driver.moved_to(IBV_QPS_RESET);
  rig.qp.driver.moved_to(IBV_QPS_INIT);
  ASSERT_TRUE(rig.receive_all({1}));
  rig.qp.bring_up(Psn(100));
  rig.qp.driver.moved_to(IBV_QPS_RTS, Psn(7));
  ASSERT_TRUE(rig.send_all({2}));
  EXPECT_EQ(at<hw::SendWqe>(rig.qp.send, 0).control >> 8, 100U);
  rig.cq.append(rig.qp.received(0));
  rig.acknowledge(100);
  EXPECT_EQ(rig.drain(), all({1, 2}, IBV_WC_SUCCESS));
}

TEST(Reads, RingEachQueueOnceWithTheScatterListsFirst) {
  Rig rig;
  ASSERT_TRUE(rig.send({request(1, IBV_WR_RDMA_READ), request(2), request(3, IBV_WR_RDMA_READ)}));
  EXPECT_THAT(rig.rung(), ElementsAre(rrq_bell(2, 64), sq_bell(192)));
  ASSERT_TRUE(rig.send_all({4}));
  EXPECT_THAT(rig.rung(), ElementsAre(sq_bell(256)));
  const QueuePairCounters counters = rig.qp.driver.counters();
  EXPECT_EQ(std::tuple(counters.sends, counters.send_doorbells, counters.read_doorbells),
            std::tuple(4U, 2U, 1U));
}

TEST(Reads, FillTheWholeDepth) {
  Rig rig({.send_bytes = 32768, .read_bytes = 16384, .max_send_wr = 512});
  ASSERT_TRUE(rig.send_all(ids_from(0, 512), IBV_WR_RDMA_READ));
  EXPECT_THAT(rig.rung(), ElementsAre(rrq_bell(255, 8160), rrq_bell(255, 16320), rrq_bell(2, 16384),
                                      sq_bell(32768)));
  rig.acknowledge(511);
  const ibv_wc first = rig.poll(1).at(0);
  EXPECT_EQ(std::tuple(first.opcode, first.byte_len), std::tuple(IBV_WC_RDMA_READ, 64U));
  EXPECT_EQ(rig.drain(), all(ids_from(1, 511), IBV_WC_SUCCESS));
  EXPECT_TRUE(rig.send_all(ids_from(0, 512), IBV_WR_RDMA_READ));
}

TEST(Reads, LeaveNothingInOneRingWhenTheOtherIsFull) {
  for (const auto& [send_bytes, fit] : {std::pair(4096U, 64U), std::pair(16384U, 128U)}) {
    Rig rig({.send_bytes = send_bytes, .max_send_wr = 256});
    ASSERT_TRUE(rig.send_all(ids_from(0, fit), IBV_WR_RDMA_READ));
    const auto before = trace(rig);
    EXPECT_EQ(rig.send_all({9}, IBV_WR_RDMA_READ), (Posted{0, PostStatus::queue_full}));
    EXPECT_EQ(trace(rig), before);
  }
}

TEST(Posting, KeepsFewerThanHalfThePsnSpaceInFlight) {
  Rig rig({.send_bytes = 16384, .max_send_wr = 256, .mtu = IBV_MTU_256});
  const ibv_sge longest{0, 16U << 20, 0};  // 2^16 packets
  const std::vector<SendRequest> requests(200, with_sges(request(1), {&longest, 1}));
  EXPECT_EQ(rig.send(requests), (Posted{127, PostStatus::queue_full}));
  for (std::uint32_t done = 1; done < 600; ++done) {
    rig.acknowledge((done << 16) - 1);
    ASSERT_EQ(rig.drain().size(), 1U);
    ASSERT_EQ(rig.send(requests), (Posted{1, PostStatus::queue_full}));
  }
}

}  // namespace
}  // namespace manaq::test
