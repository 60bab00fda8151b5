#include <deque>
#include <thread>

#include "driver/queues/fixture.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Property;

auto arms_psn(std::uint32_t psn) { return ElementsAre(Property(&Doorbell::tail, psn)); }
auto arms_index(std::uint32_t index) {
  return ElementsAre(Doorbell{0x800, 1ULL << 63 | std::uint64_t{index} << 32 | 5});
}

// CQEs that complete nothing.
void read_entries(Rig& rig, std::uint32_t count) {
  for (; count != 0; --count) {
    rig.cq.append({});
    ASSERT_THAT(rig.poll(), IsEmpty());
  }
}

TEST(Completions, OneCqeServesArraysOfEverySizeAndIsArmedForOnce) {
  for (std::size_t size = 1; size <= 13; ++size) {
    Rig rig;
    ASSERT_TRUE(rig.send_all(ids_from(0, 16)));
    rig.acknowledge(11);
    EXPECT_THAT(rig.poll(0), IsEmpty());
    EXPECT_EQ(rig.drain(size), all(ids_from(0, 12), IBV_WC_SUCCESS));
    EXPECT_THAT(rig.rung(hw::kPsnDoorbell), arms_psn(12));
  }
}

TEST(Completions, EveryQueuePairOfAPollIsArmedAgain) {
  Rig rig;
  MemoryQp other(rig.page(), {.send_id = 0x44, .receive_id = 0x84}, rig.cq, rig.cq);
  other.bring_up(Psn(50));
  const SendRequest third = request(3);
  ASSERT_TRUE(rig.send_all({1, 2}));
  ASSERT_TRUE(other.driver.post_send({&third, 1}));
  rig.rung();
  rig.acknowledge(0);
  rig.acknowledge(1);
  rig.cq.append(other.acknowledged(Psn(50)));
  EXPECT_EQ(rig.poll().size(), 3U);
  EXPECT_THAT(rig.rung(), ElementsAre(Doorbell{0x408, 0x00000002'01000081},
                                      Doorbell{0x408, 0x00000033'01000085}));
}

TEST(Completions, UnsignalledRequestsFreeTheirSpace) {
  Rig rig;
  ASSERT_TRUE(rig.send_all(ids_from(0, 16), IBV_WR_SEND, 0));
  rig.acknowledge(9);
  EXPECT_THAT(rig.poll(), IsEmpty());
  EXPECT_EQ(rig.qp.rollback.left, 20U);
  EXPECT_THAT(rig.rung(hw::kPsnDoorbell), arms_psn(10));
  EXPECT_EQ(rig.send_all(ids_from(0, 16)).count, 10U);
}

TEST(Completions, NakOrPsnThatWasNeverPostedCompletesNothing) {
  Rig rig;
  ASSERT_TRUE(rig.send_all({1, 2}));
  hw::Cqe nak = rig.qp.acknowledged(Psn(1));
  nak.value = 0x6000'0000;
  for (const hw::Cqe& cqe : {nak, rig.qp.acknowledged(Psn(2)), rig.qp.acknowledged(Psn(0x80'0001)),
                             rig.qp.acknowledged(Psn(0xFF'FFF0))}) {
    rig.cq.append(cqe);
    EXPECT_THAT(rig.poll(), IsEmpty());
    EXPECT_THAT(rig.rung(hw::kPsnDoorbell), arms_psn(0));
  }
}

TEST(Completions, PollMovesPastEveryUnknownType) {
  Rig rig({}, 1024);
  ASSERT_TRUE(rig.send_all({1}));
  ASSERT_TRUE(rig.receive_all({2}));
  for (std::uint32_t type = 0; type < 256; ++type) {
    if (type == 34) continue;
    if (type != 7) rig.cq.append({type, 0, 0, 0, 0, {}, raw(rig.qp.rrq())});
    const std::uint32_t plain = type & ~hw::extension::kSolicitedCqe;
    if (plain < 3 || plain > 6) rig.cq.append({type, 0, 0, 0, 0, {}, raw(rig.qp.rq())});
  }
  EXPECT_THAT(rig.poll(), IsEmpty());
  rig.acknowledge(0);
  rig.cq.append(rig.qp.received(0));
  EXPECT_EQ(rig.drain(), all({1, 2}, IBV_WC_SUCCESS));
}

TEST(Completions, ReceiveCqeWithNothingPostedIsDropped) {
  Rig rig;
  rig.cq.append(rig.qp.received(0));
  EXPECT_THAT(rig.poll(), IsEmpty());
}

TEST(Completions, ImmediateIsInNetworkOrderAndInvalidatedKeyInHostOrder) {
  Rig rig;
  ASSERT_TRUE(rig.receive_all({1, 2}));
  rig.cq.append({4, 8, 0, 0x0102'0304, 0, {}, raw(rig.qp.rq())});
  rig.cq.append({5, 8, 0, 0x0102'0304, 32, {}, raw(rig.qp.rq())});
  const auto completions = rig.poll();
  EXPECT_EQ(completions.at(0).imm_data, 0x0403'0201U);
  EXPECT_EQ(completions.at(1).invalidated_rkey, 0x0102'0304U);
}

TEST(Completions, DatagramsRetireByPositionWithOrWithoutACqeEach) {
  Rig rig(kUd);
  ASSERT_TRUE(rig.send({request(1, IBV_WR_SEND, 0), request(2), request(3, IBV_WR_SEND, 0),
                        request(4), request(5)}));
  rig.rung();
  rig.cq.append(rig.qp.datagram_sent(0));
  rig.cq.append(rig.qp.datagram_sent(96));  // the start of no WQE
  EXPECT_THAT(rig.poll(), IsEmpty());
  rig.cq.append(rig.qp.datagram_sent(192));
  EXPECT_EQ(rig.drain(1), all({2, 4}, IBV_WC_SUCCESS));
  EXPECT_THAT(rig.rung(), IsEmpty());
}

TEST(Completions, EachOfAThousandQueuePairsGetsItsOwn) {
  Rig rig({}, 1024);
  std::deque<MemoryQp> qps;
  for (std::uint32_t i = 0; i < 1000; ++i) {
    const QpShape shape{.send_id = 0x100 + 4 * i, .receive_id = 0x100 + 4 * i};
    MemoryQp& qp = qps.emplace_back(rig.page(), shape, rig.cq, rig.cq);
    qp.bring_up();
    const RecvRequest receive{.wr_id = i};
    ASSERT_TRUE(qp.driver.post_recv({&receive, 1}));
  }
  for (const MemoryQp& qp : qps) rig.cq.append(qp.received(0));
  EXPECT_EQ(rig.drain(), all(ids_from(0, 1000), IBV_WC_SUCCESS));
}

TEST(Completions, CqesThatAnotherThreadWritesAreReadWhole) {
  constexpr std::uint32_t kCount = 4096;
  Rig rig({.receive_bytes = 32 * kCount, .max_recv_wr = kCount}, kCount);
  ASSERT_TRUE(rig.receive_all(ids_from(0, kCount)));
  const std::jthread device([&] {
    for (std::uint32_t i = 0; i < kCount; ++i) rig.cq.append(rig.qp.received(32 * i, i));
  });
  for (std::uint32_t seen = 0; seen < kCount; std::this_thread::yield()) {
    for (const ibv_wc& completion : rig.poll()) {
      ASSERT_EQ(completion.wr_id, seen);
      ASSERT_EQ(completion.byte_len, seen++);
    }
  }
}

TEST(EventQueue, IsReadOneEntryAtATimeThroughEveryLap) {
  RecordingPage page;
  std::array<hw::Eqe, 4> slots{};
  queues::EqReader reader({std::as_writable_bytes(std::span(slots))}, bus::DoorbellPage(page));
  for (std::uint32_t i = 4; i < 80; ++i) {
    ASSERT_EQ(reader.peek(), nullptr);
    slots[i % 4] = {i, {}, i / 4 << 29};
    ASSERT_FALSE(reader.empty() || reader.overflowed());
    EXPECT_EQ(reader.peek()->value, i);
    reader.pop();
  }
}

TEST(Arming, TwiceNeverNamesAnEntryBeyondTheNext) {
  Rig rig;
  const auto arm = [&] {
    rig.cq.driver.arm();
    return rig.rung();
  };
  EXPECT_THAT(arm(), arms_index(64));
  EXPECT_THAT(arm(), arms_index(64));
  rig.cq.append({});  // answers that arm
  EXPECT_THAT(arm(), arms_index(65));
  EXPECT_THAT(arm(), arms_index(65));
  ASSERT_THAT(rig.poll(), IsEmpty());
  EXPECT_THAT(arm(), arms_index(65));
}

TEST(Arming, AtTheSameIndexEightLapsLaterFollowsOtherDoorbells) {
  Rig rig;
  rig.cq.driver.arm();
  for (int half = 0; half < 2; ++half) {
    rig.rung();
    read_entries(rig, 4 * 64);
    EXPECT_THAT(rig.rung(), testing::Contains(Property(&Doorbell::arms, false)));
  }
  rig.cq.driver.arm();
  EXPECT_THAT(rig.rung(), arms_index(64));
}

TEST(Arming, IsNotUndoneByAReportOfTheIndex) {
  Rig rig;
  read_entries(rig, 127);
  rig.cq.driver.arm();
  rig.cq.append({});
  rig.cq.driver.arm();  // for the first entry of the next lap
  rig.rung();
  ASSERT_THAT(rig.poll(), IsEmpty());
  EXPECT_THAT(rig.rung(), arms_index(192));
}

}  // namespace
}  // namespace manaq::test
