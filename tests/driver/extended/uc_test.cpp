// UC, and what a queue pair with `detailed_events` says.
#include <gmock/gmock.h>

#include <array>

#include "driver/extended/pair.hpp"
#include "driver/objects/device.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;

constexpr QueuePairOptions kUc{.type = IBV_QPT_UC, .max_send_sge = 2, .max_inline_data = 64};

void post_receives(End& end, std::uint32_t count, std::uint32_t length = 1000) {
  for (std::uint32_t i = 0; i < count; ++i) {
    const std::array sges{end.memory.sge(std::size_t{i} * 1000, length)};
    ASSERT_TRUE(end.qp.post_recv({i, sges}));
  }
}

std::vector<ibv_event_type> events_of(End& end) {
  driver_of(end.host.device)->monitor().catch_up();
  std::vector<ibv_event_type> all;
  while (const std::optional<Event> event = end.host.device.next_event()) {
    if (event->qp_num == end.qp.number()) all.push_back(event->type);
  }
  return all;
}

TEST(Uc, SendsAndWritesHaveTheirOwnOpcodesAndGetNoAnswer) {
  constexpr std::size_t kOpcodeAt = 42;
  Pair pair(kUc);
  post_receives(pair.b, 3);
  std::vector<int> opcodes;
  pair.rig.meddler = [&](const Host&, const Frame& frame) {
    opcodes.push_back(static_cast<int>(frame[kOpcodeAt]));
    return std::vector<Frame>(1, frame);
  };
  const std::array three{pair.a.memory.sge(0, 100), pair.a.memory.sge(100, 500)};
  const std::array one{pair.a.memory.sge(0, 60)};
  const RemoteMemory far = pair.b.memory.remote(5000);
  EXPECT_EQ(
      pair.run(
          pair.a,
          {{.sges = three},
           {.sges = one, .opcode = IBV_WR_SEND_WITH_IMM, .flags = IBV_SEND_INLINE, .imm_data = 5},
           {.sges = three, .opcode = IBV_WR_RDMA_WRITE_WITH_IMM, .imm_data = 6, .remote = far},
           {.opcode = IBV_WR_RDMA_WRITE}}),
      Statuses(4, kGood));
  pair.rig.meddler = nullptr;
  EXPECT_THAT(opcodes, ElementsAre(0x20, 0x21, 0x22, 0x25, 0x26, 0x27, 0x29, 0x2A));
  const std::vector<ibv_wc> got = pair.b.completions();
  ASSERT_EQ(got.size(), 3);
  EXPECT_EQ(got[0].byte_len, 600);
  EXPECT_EQ(got[1].imm_data, 5);
  EXPECT_EQ(got[2].opcode, IBV_WC_RECV_RDMA_WITH_IMM);
  EXPECT_EQ(got[2].imm_data, 6);
  for (const auto& [offset, length] : {std::pair(0, 600), {1000, 60}, {5000, 600}})
    EXPECT_TRUE(
        same(pair.b.memory.bytes().subspan(offset, length), pair.a.memory.bytes().first(length)));
}

TEST(Uc, AMessageThatLosesAnyPacketIsDroppedAndTheNextTakesItsReceive) {
  for (const int lost : {0, 1, 2}) {
    Pair pair(kUc);
    post_receives(pair.b, 2);
    int frames = 0;
    pair.rig.meddler = [&](const Host&, const Frame& frame) {
      return std::vector<Frame>(frames++ == lost ? 0 : 1, frame);
    };
    const std::array first{pair.a.memory.sge(0, 600)};
    const std::array second{pair.a.memory.sge(700, 300)};
    EXPECT_EQ(pair.run(pair.a, {{.sges = first}, {.sges = second}}), Statuses(2, kGood));
    pair.rig.meddler = nullptr;
    const std::vector<ibv_wc> got = pair.b.completions();
    ASSERT_EQ(got.size(), 1);
    EXPECT_EQ(got[0].wr_id, 0);
    EXPECT_TRUE(same(pair.b.memory.bytes().first(got[0].byte_len),
                     pair.a.memory.bytes().subspan(700, 300)));
  }
}

TEST(Uc, WhatTheReceiverCannotTakeHarmsNeitherEnd) {
  Pair pair(kUc);
  const std::array sges{pair.a.memory.sge(0, 16)};
  EXPECT_EQ(pair.run(pair.a, {{.sges = sges}}), Statuses{kGood});
  post_receives(pair.b, 1, 8);
  EXPECT_EQ(pair.run(pair.a, {{.sges = sges}}), Statuses{kGood});
  EXPECT_EQ(pair.write({pair.b.memory.remote().address, 0x123}), kGood);
  EXPECT_TRUE(pair.b.completions().empty());
  EXPECT_THAT(pair.b.memory.bytes().first(16), testing::Each(std::byte{}));
  EXPECT_EQ(pair.run(pair.a, {{}}), Statuses{kGood});
  EXPECT_THAT(pair.b.completions(), ElementsAre(testing::Field(&ibv_wc::status, kGood)));
}

TEST(Uc, OnlySignalledRequestsCompleteAndABadOneFlushesTheRest) {
  Pair pair({.type = IBV_QPT_UC, .max_send_wr = 4});
  const std::array good{pair.a.memory.sge(0, 600)};
  const std::array bad{ibv_sge{good[0].addr, 8, 0x123}};
  const SendRequest write{
      .sges = good, .opcode = IBV_WR_RDMA_WRITE, .remote = pair.b.memory.remote()};
  for (std::uint64_t i = 1; i <= 300; ++i) {
    SendRequest request = write;
    request.wr_id = i;
    request.flags = i % 2 == 0 ? IBV_SEND_SIGNALED : 0;
    ASSERT_TRUE(pair.a.qp.post_send(request));
    if (i % 4 != 0) continue;
    pair.rig.settle();
    ASSERT_THAT(pair.a.completions(), ElementsAre(testing::Field(&ibv_wc::wr_id, i - 2),
                                                  testing::Field(&ibv_wc::wr_id, i)));
  }
  for (const ibv_wr_opcode opcode :
       {IBV_WR_RDMA_READ, IBV_WR_ATOMIC_FETCH_AND_ADD, IBV_WR_SEND_WITH_INV})
    EXPECT_EQ(pair.a.qp.post_send({.sges = good, .opcode = opcode}).status, PostStatus::bad_opcode);
  EXPECT_EQ(pair.run(pair.a, {write, {.sges = bad}, write}),
            (Statuses{kGood, IBV_WC_LOC_PROT_ERR, kFlush}));
}

TEST(DetailedEvents, NameTheCauseBeforeTheFailureAndOnlyIfAskedFor) {
  Pair plain({});
  EXPECT_EQ(plain.write({0, 0x123}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_THAT(events_of(plain.b), ElementsAre(IBV_EVENT_QP_FATAL));

  Pair denied({.detailed_events = true});
  EXPECT_EQ(denied.write({0, 0x123}), IBV_WC_REM_ACCESS_ERR);
  EXPECT_THAT(events_of(denied.b), ElementsAre(IBV_EVENT_QP_ACCESS_ERR, IBV_EVENT_QP_FATAL));

  Pair invalid({.detailed_events = true});
  const std::array sges{invalid.a.memory.sge(0, 8)};
  EXPECT_EQ(invalid.run(invalid.a, {{.sges = sges,
                                     .opcode = IBV_WR_ATOMIC_FETCH_AND_ADD,
                                     .remote = invalid.b.memory.remote(1)}}),
            Statuses{IBV_WC_REM_INV_REQ_ERR});
  EXPECT_THAT(events_of(invalid.b), ElementsAre(IBV_EVENT_QP_REQ_ERR, IBV_EVENT_QP_FATAL));
}

TEST(DetailedEvents, SolicitedMessagesAreCounted) {
  for (const QueuePairOptions& options :
       {QueuePairOptions{}, {.out_of_order = Want::required}, kUc}) {
    QueuePairOptions detailed = options;
    detailed.detailed_events = true;
    Pair pair(detailed);
    post_receives(pair.b, 3);
    const std::array sges{pair.a.memory.sge(0, 600)};
    EXPECT_EQ(pair.run(pair.a, {{}, {.sges = sges, .flags = IBV_SEND_SOLICITED}, {}}),
              Statuses(3, kGood));
    EXPECT_THAT(pair.b.completions(),
                testing::AllOf(testing::SizeIs(3),
                               testing::Each(testing::Field(&ibv_wc::opcode, IBV_WC_RECV))));
    EXPECT_EQ(pair.b.cq.solicited(), 1);
  }
}

}  // namespace
}  // namespace manaq::test
