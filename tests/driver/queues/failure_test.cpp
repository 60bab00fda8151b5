#include <map>
#include <optional>
#include <thread>

#include "driver/queues/fixture.hpp"
#include "hw/extensions.hpp"
#include "manaq/completion_queue.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;

constexpr ibv_wc_status kFlushed = IBV_WC_WR_FLUSH_ERR;

Outcomes operator+(Outcomes first, const Outcomes& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

void wait_out_the_device(Rig& rig) {
  ASSERT_THAT(rig.poll(), IsEmpty());
  MemoryCq::now += queues::QueuePair::kWaitForErrorCqe;
}

// As rdma-core's provider maps them, but for 0x161, which follows the InfiniBand specification.
std::map<std::uint32_t, ibv_wc_status> reference_statuses() {
  const std::map<ibv_wc_status, std::vector<std::uint32_t>> codes{
      {IBV_WC_LOC_LEN_ERR, {0x005, 0x102, 0x10F}},
      {IBV_WC_LOC_QP_OP_ERR,
       {0x109, 0x201, 0x205, 0x209, 0x20A, 0x20B, 0x210, 0x211, 0x215, 0x216, 0x217}},
      {IBV_WC_LOC_PROT_ERR,
       {0x206, 0x207, 0x208, 0x202, 0x203, 0x204, 0x143, 0x1C3, 0x220, 0x221, 0x222, 0x223, 0x224,
        0x225, 0x226, 0x227}},
      {IBV_WC_LOC_ACCESS_ERR, {0x183, 0x10B}},
      {IBV_WC_REM_INV_REQ_ERR, {0x003, 0x161}},
      {IBV_WC_REM_ACCESS_ERR, {0x162, 0x043, 0x083, 0x0C3}},
      {IBV_WC_REM_OP_ERR, {0x163}},
      {IBV_WC_RNR_RETRY_EXC_ERR, {0x164}},
      {IBV_WC_RETRY_EXC_ERR, {0x1C6}},
      {IBV_WC_WR_FLUSH_ERR, {0x1C7}},
      {IBV_WC_FATAL_ERR,
       {0x108, 0x10A, 0x10C, 0x111, 0x145, 0x185, 0x1C5, 0x212, 0x213, 0x214, 0x218}},
      {IBV_WC_BAD_RESP_ERR, {raw(hw::extension::kBadResponse)}},  // ours
      {IBV_WC_MW_BIND_ERR, {raw(hw::extension::kBadBind)}},
  };
  std::map<std::uint32_t, ibv_wc_status> statuses;
  for (const auto& [status, list] : codes) {
    for (const std::uint32_t code : list) statuses[code] = status;
  }
  return statuses;
}

TEST(Failure, EveryDeviceCodeHasItsStatusAndIsKept) {
  const auto statuses = reference_statuses();
  for (std::uint32_t code = 1; code < 1024; ++code) {
    Rig rig;
    ASSERT_TRUE(rig.send_all({1}));
    rig.cq.append(MemoryQp::error(rig.qp.sq(), code));
    const ibv_wc completion = rig.poll().at(0);
    EXPECT_EQ(completion.status, statuses.contains(code) ? statuses.at(code) : IBV_WC_GENERAL_ERR)
        << code;
    EXPECT_EQ(completion.vendor_err, code);
  }
}

TEST(Failure, WithNoCodeIsNoSuccess) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1}));
  rig.cq.append(MemoryQp::error(rig.qp.sq(), 0));
  EXPECT_EQ(rig.drain(), all({1}, IBV_WC_GENERAL_ERR));
}

TEST(Failure, IsClassifiedByItsQueue) {
  const auto sq = [](std::uint32_t id) { return hw::from_send_queue(hw::QueueId{id}); };
  const std::map<hw::CqeSource, std::uint64_t> failing{{sq(0x40), 1},
                                                       {sq(0x41), 2},
                                                       {sq(0x42), 1},
                                                       {hw::CqeSource{0x80}, 2},
                                                       {hw::CqeSource{0x81}, 1}};
  for (const auto& [source, id] : failing) {
    Rig rig;
    ASSERT_TRUE(rig.send_all({1}) && rig.receive_all({2}));
    rig.cq.append(MemoryQp::error(source, 0x162));
    EXPECT_EQ(rig.drain(), all({id}, IBV_WC_REM_ACCESS_ERR));
  }
}

TEST(Failure, CompletesEveryRequestOnceInArraysOfEverySize) {
  for (std::size_t size = 1; size <= 24; ++size) {
    Rig rig;
    ASSERT_TRUE(rig.send_all({0, 1}) && rig.send_all({2, 3, 4}, IBV_WR_RDMA_READ, 0) &&
                rig.send_all({5}) && rig.receive_all(ids_from(10, 16)));
    rig.cq.append(rig.qp.received(0));
    rig.cq.append(MemoryQp::error(rig.qp.rrq(), 0x1C6, Psn(3)));
    rig.cq.append(MemoryQp::error(rig.qp.rq(), 0x1C7));
    // A device should write none of these.
    rig.cq.append(MemoryQp::error(rig.qp.sq(), 0x1C7, Psn(4)));
    rig.cq.append(MemoryQp::error(rig.qp.rq(), 0x1C7));
    rig.acknowledge(5);
    rig.cq.append(rig.qp.received(32));
    EXPECT_EQ(rig.drain(size), all({10, 0, 1}, IBV_WC_SUCCESS) + all({3}, IBV_WC_RETRY_EXC_ERR) +
                                   all({11, 4, 5}, kFlushed) + all(ids_from(12, 14), kFlushed));
    EXPECT_EQ(rig.qp.driver.state(), IBV_QPS_ERR);
    EXPECT_THAT(rig.cq.stopped, ElementsAre(0x80));
  }
}

TEST(Failure, StopsTheDeviceOnceEvenWithNothingToFlush) {
  Rig of_send;
  ASSERT_TRUE(of_send.send_all({1}));
  of_send.cq.append(MemoryQp::error(of_send.qp.sq(), 0x208));
  Rig of_receive;
  ASSERT_TRUE(of_receive.receive_all({1}));
  of_receive.cq.append(MemoryQp::error(of_receive.qp.rq(), 0x102));
  Rig of_no_request;
  of_no_request.qp.driver.report_failure();
  for (Rig* rig : {&of_send, &of_receive, &of_no_request}) {
    EXPECT_EQ(rig->poll(1).size(), rig == &of_no_request ? 0U : 1U);
    EXPECT_THAT(rig->cq.stopped, ElementsAre(0x80));
    rig->qp.driver.report_failure();
    EXPECT_THAT(rig->drain(), IsEmpty());
    EXPECT_THAT(rig->cq.stopped, ElementsAre(0x80));
  }
}

TEST(Failure, LeavesOtherQueuePairsOfTheCqAlone) {
  Rig rig;
  MemoryQp other(rig.page(), {.send_id = 0x44, .receive_id = 0x84}, rig.cq, rig.cq);
  other.bring_up();
  const std::array<RecvRequest, 2> receives{{{.wr_id = 2}, {.wr_id = 3}}};
  ASSERT_TRUE(rig.send_all({1}) && other.driver.post_recv(receives));
  rig.cq.append(MemoryQp::error(rig.qp.sq(), 0x208));
  rig.cq.append(other.received(0));
  EXPECT_EQ(rig.drain(), all({1}, IBV_WC_LOC_PROT_ERR) + all({2}, IBV_WC_SUCCESS));
  EXPECT_EQ(other.driver.state(), IBV_QPS_RTS);
}

TEST(Failure, ThatBelongsToNoRequestIsLeftToTheEvent) {
  Rig rig;
  rig.cq.append(MemoryQp::error(rig.qp.rq(), 0x043));
  rig.cq.append(MemoryQp::error(rig.qp.sq(), 0x1C7));
  EXPECT_THAT(rig.poll(), IsEmpty());
  EXPECT_EQ(rig.qp.driver.state(), IBV_QPS_RTS);

  ASSERT_TRUE(rig.receive_all({1}));
  std::jthread([&] { rig.qp.driver.report_failure(); }).join();
  EXPECT_EQ(rig.qp.driver.state(), IBV_QPS_ERR);
  wait_out_the_device(rig);
  EXPECT_EQ(rig.drain(), all({1}, kFlushed));
}

TEST(Failure, OfADatagramStopsTheDeviceBeforeBuffersComeBack) {
  Rig rig(kUd);
  ASSERT_TRUE(rig.send_all({1}) && rig.send_all({2, 3}, IBV_WR_SEND, 0) && rig.receive_all({4}));
  rig.cq.append(rig.qp.datagram_sent(64, 0x183));
  EXPECT_EQ(rig.drain(1),
            all({1}, IBV_WC_SUCCESS) + all({2}, IBV_WC_LOC_ACCESS_ERR) + all({3, 4}, kFlushed));
  EXPECT_THAT(rig.cq.stopped, ElementsAre(0x80));
}

TEST(Flush, CompletesWhatIsPostedInErrBehindTheRestAndTellsNoDevice) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1, 2}));
  rig.qp.driver.moved_to(IBV_QPS_ERR);
  rig.rung();
  const auto ring = rig.qp.send;
  EXPECT_EQ(rig.send_all(ids_from(3, 20), IBV_WR_SEND, 0), (Posted{14, PostStatus::queue_full}));
  EXPECT_THAT(rig.poll(), IsEmpty());
  rig.cq.append(MemoryQp::error(rig.qp.sq(), 0x1C7, Psn(1)));
  EXPECT_EQ(rig.drain(), all({1}, IBV_WC_SUCCESS) + all(ids_from(2, 15), kFlushed));

  ASSERT_TRUE(rig.send_all({30}) && rig.receive_all({31}));
  EXPECT_EQ(rig.drain(), all({30, 31}, kFlushed));
  EXPECT_THAT(rig.rung(), IsEmpty());
  EXPECT_EQ(rig.qp.send, ring);
}

TEST(Flush, IsNotBlamedOnAFailureAlone) {
  ibv_wc flushed{};
  flushed.status = IBV_WC_WR_FLUSH_ERR;
  flushed.vendor_err = 0x1C7;
  EXPECT_THAT(describe(flushed), testing::HasSubstr("on request or after an earlier failure"));
}

TEST(Flush, NeedsNoErrorCqe) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1}) && rig.receive_all({2}));
  rig.qp.driver.moved_to(IBV_QPS_ERR);
  wait_out_the_device(rig);
  EXPECT_EQ(rig.drain(), all({1, 2}, kFlushed));
  rig.cq.append(MemoryQp::error(rig.qp.sq(), 0x1C7));
  EXPECT_THAT(rig.poll(), IsEmpty());
  EXPECT_THAT(rig.cq.stopped, IsEmpty());
}

TEST(Flush, WaitsForAnErrorCqeByTheClockAndNotByPolls) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1, 2}));
  rig.qp.driver.report_failure();
  for (int i = 0; i < 10'000; ++i) ASSERT_THAT(rig.poll(), IsEmpty());
  rig.cq.append(MemoryQp::error(rig.qp.sq(), 0x162, Psn(1)));
  EXPECT_EQ(rig.drain(), all({1}, IBV_WC_SUCCESS) + all({2}, IBV_WC_REM_ACCESS_ERR));
}

TEST(Flush, StopsADeviceThatEndsOnlyOneSide) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1}) && rig.receive_all({2, 3}));
  rig.cq.append(MemoryQp::error(rig.qp.sq(), 0x1C6));
  ASSERT_EQ(rig.poll().size(), 1U);
  EXPECT_THAT(rig.cq.stopped, ElementsAre(0x80));
  wait_out_the_device(rig);
  rig.cq.append(rig.qp.received(0));  // just before it stopped
  EXPECT_EQ(rig.drain(), all({2}, IBV_WC_SUCCESS) + all({3}, kFlushed));
}

TEST(Flush, DoesNotWaitForADeviceThatWritesNoErrorCqes) {
  for (const QpShape& shape : {kUd, QpShape{.error_cqes = false}}) {
    Rig rig(shape);
    ASSERT_TRUE(rig.send_all({1}) && rig.receive_all({2, 3}));
    rig.cq.append(rig.qp.received(0));
    rig.qp.driver.moved_to(IBV_QPS_ERR);
    EXPECT_EQ(rig.drain(), all({2}, IBV_WC_SUCCESS) + all({1, 3}, kFlushed));
  }
}

TEST(Flush, FollowsTheLossOfTheDeviceAtOnce) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1, 2}) && rig.receive_all({3}));
  rig.acknowledge(0);
  std::jthread([&] { rig.qp.driver.report_device_lost(); }).join();
  EXPECT_EQ(rig.qp.driver.state(), IBV_QPS_ERR);
  ASSERT_TRUE(rig.send_all({4}));
  EXPECT_EQ(rig.drain(), all({1}, IBV_WC_SUCCESS) + all({2, 4, 3}, kFlushed));
  EXPECT_THAT(rig.cq.stopped, IsEmpty());
}

TEST(Reset, DropsAllThatWasStillToBeReported) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1, 2, 3}) && rig.receive_all({4, 5}));
  rig.acknowledge(1);
  rig.acknowledge(2);
  rig.cq.append(rig.qp.received(0));
  rig.cq.append(MemoryQp::error(rig.qp.rq(), 0x102));
  ASSERT_EQ(rig.poll(1).size(), 1U);
  rig.qp.driver.moved_to(IBV_QPS_ERR);
  rig.qp.driver.moved_to(IBV_QPS_RESET);
  rig.qp.bring_up();
  rig.rung();

  ASSERT_TRUE(rig.send_all({6, 7, 8}) && rig.receive_all({9}));
  wait_out_the_device(rig);
  EXPECT_THAT(rig.rung(hw::kPsnDoorbell), IsEmpty());
  rig.acknowledge(0);
  EXPECT_EQ(rig.drain(), all({6}, IBV_WC_SUCCESS));
  EXPECT_EQ(rig.qp.driver.state(), IBV_QPS_RTS);
}

TEST(Reset, CqesOfADestroyedQueuePairDoNotReachTheNextWithItsIds) {
  Rig rig;
  const QpShape shape{.send_id = 0x44, .receive_id = 0x84};
  const RecvRequest receive{.wr_id = 1};
  std::optional<MemoryQp> qp;
  for (const bool first : {true, false}) {
    qp.emplace(rig.page(), shape, rig.cq, rig.cq).bring_up();
    ASSERT_TRUE(qp->driver.post_recv({&receive, 1}));
    if (first) rig.cq.append(qp->received(0));
    if (first) qp->driver.moved_to(IBV_QPS_ERR);
  }
  ASSERT_TRUE(rig.receive_all({2}));
  rig.cq.append(rig.qp.received(0));
  EXPECT_EQ(rig.drain(), all({2}, IBV_WC_SUCCESS));
}

TEST(Overflow, StopsEveryQueuePairAndFailsEveryRequestOnce) {
  Rig rig({.max_recv_wr = 128});
  MemoryCq other_cq(rig.page(), 6, 64);
  MemoryQp other(rig.page(), {.send_id = 0x44, .receive_id = 0x84}, other_cq, rig.cq);
  other.bring_up();
  const SendRequest elsewhere = request(500);
  ASSERT_TRUE(rig.send_all({0}) && rig.receive_all(ids_from(1, 100)) &&
              other.driver.post_send({&elsewhere, 1}));
  for (std::uint32_t i = 0; i < 65; ++i) rig.cq.append(rig.qp.received(32 * i));

  EXPECT_THAT(describe(rig.poll(1).at(0)), testing::HasSubstr("overflowed"));
  EXPECT_TRUE(rig.cq.driver.overflowed());
  EXPECT_THAT(rig.cq.stopped, testing::UnorderedElementsAre(0x80, 0x84));
  EXPECT_EQ(rig.drain(7), all(ids_from(1, 100), IBV_WC_FATAL_ERR));
  std::array<ibv_wc, 2> completions{};
  ASSERT_EQ(other_cq.driver.poll(completions), 1U);
  EXPECT_EQ(Outcome(completions[0].wr_id, completions[0].status), Outcome(500, kFlushed));
}

TEST(Overflow, FailsAQueuePairThatLeavesResetLater) {
  Rig rig;
  rig.qp.driver.moved_to(IBV_QPS_RESET);
  for (int i = 0; i < 65; ++i) rig.cq.append({});
  EXPECT_THAT(rig.poll(), IsEmpty());
  rig.qp.driver.moved_to(IBV_QPS_INIT);
  ASSERT_TRUE(rig.receive_all({1}));
  EXPECT_EQ(rig.drain(), all({1}, IBV_WC_FATAL_ERR));
}

TEST(Overflow, IsNotACompletelyFullRing) {
  Rig rig({.max_recv_wr = 64});
  ASSERT_TRUE(rig.receive_all(ids_from(0, 64)));
  for (std::uint32_t i = 0; i < 64; ++i) rig.cq.append(rig.qp.received(32 * i));
  EXPECT_EQ(rig.drain(), all(ids_from(0, 64), IBV_WC_SUCCESS));
  EXPECT_FALSE(rig.cq.driver.overflowed());
}

}  // namespace
}  // namespace manaq::test
