// Shared receive queues: on the device with `full`, and lent by the driver with `azure`.
#include <gmock/gmock.h>

#include <array>
#include <deque>
#include <map>
#include <random>
#include <set>

#include "driver/extended/pair.hpp"
#include "driver/objects/device.hpp"
#include "manaq/address_handle.hpp"
#include "manaq/shared_receive_queue.hpp"

namespace manaq::test {
namespace {

class SharedReceives : public testing::TestWithParam<Profile> {
 protected:
  static constexpr std::uint32_t kDepth = 200;
  static constexpr std::uint32_t kBufferBytes = 1000;  // four packets
  static constexpr std::uint32_t kQkey = 7;

  // Host 1 sends, and host 2 receives.
  struct Connection {
    End sender;
    QueuePair receiver;
  };

  Connection& add(ibv_qp_type type = IBV_QPT_RC) {
    Connection& made = connections_.emplace_back(Connection{
        End(rig_.a, {.type = type}), QueuePair(rig_.b.domain, cq_, cq_, shared_, {.type = type})});
    if (type == IBV_QPT_UD) {
      made.sender.qp.activate(kQkey);
      made.receiver.activate(kQkey);
    } else {
      made.sender.qp.connect({address_of(2), made.receiver.number()}, {.path_mtu = IBV_MTU_256});
      made.receiver.connect({address_of(1), made.sender.qp.number()}, {.path_mtu = IBV_MTU_256});
    }
    return made;
  }

  PostStatus post(std::uint64_t buffer) {
    const std::array sges{memory_.sge(buffer * kBufferBytes, kBufferBytes)};
    return shared_.post_recv({buffer, sges}).status;
  }
  void post_all() {
    for (std::uint32_t buffer = 0; buffer < kDepth; ++buffer)
      ASSERT_EQ(post(buffer), PostStatus::ok);
  }

  // `length` bytes of one value, which stay as they are until the value is used again.
  void send(Connection& on, std::uint8_t value, std::uint32_t length = 8) {
    const std::size_t offset = std::size_t{value} % 32 * 2000;
    std::ranges::fill(on.sender.memory.bytes().subspan(offset, length), std::byte{value});
    const std::array sges{on.sender.memory.sge(offset, length)};
    ASSERT_TRUE(on.sender.qp.post_send(
        {.sges = sges, .flags = IBV_SEND_SIGNALED, .to = peer_.to(on.receiver.number(), kQkey)}));
  }

  std::vector<ibv_wc> received() {
    std::vector<ibv_wc> all;
    for (int quiet = 0; quiet < 8; ++quiet) {
      rig_.now += std::chrono::microseconds(20);  // past an RNR NAK's delay
      rig_.settle();
      std::array<ibv_wc, 3> batch{};
      const std::size_t count = cq_.poll(batch);
      all.insert(all.end(), batch.data(), batch.data() + count);
      if (count != 0) quiet = 0;
    }
    return all;
  }

  // Of the receiving host, with a QP's or the queue's number.
  std::multiset<std::pair<ibv_event_type, std::uint32_t>> events() {
    driver_of(rig_.b.device)->monitor().catch_up();
    std::multiset<std::pair<ibv_event_type, std::uint32_t>> all;
    while (const std::optional<Event> event = rig_.b.device.next_event())
      all.emplace(event->type, event->qp_num + event->srq_num);
    return all;
  }

  static void move(QueuePair& qp, ibv_qp_state state) {
    ibv_qp_attr attributes{};
    attributes.qp_state = state;
    qp.modify(attributes, IBV_QP_STATE);
  }

  Rig rig_{{.adapter = {.profile = GetParam()}}};
  CompletionQueue cq_{rig_.b.context, 1024};
  MemoryRegion memory_ =
      MemoryRegion::allocate(rig_.b.domain, std::size_t{kDepth} * kBufferBytes, kAllAccess);
  SharedReceiveQueue shared_{rig_.b.domain, rig_.b.context, {.max_wr = kDepth}};
  AddressHandle peer_{rig_.a.device, address_of(2)};
  std::deque<Connection> connections_;
};

TEST_P(SharedReceives, EveryMessageArrivesOnceWhileThePacketsOfThreeConnectionsMix) {
  EXPECT_EQ(rig_.b.device.limits().srq_on_device, GetParam() == Profile::full);
  for (int i = 0; i < 3; ++i) add();
  post_all();
  std::mt19937 random(1);
  // A loss leaves one message half placed while others pass it.
  rig_.meddler = [&](const Host& sender, const Frame& frame) {
    if (sender.number == 2) return std::vector<Frame>(1, frame);
    return std::vector<Frame>(random() % 16 != 0 ? 1 : 0, frame);
  };
  for (int round = 0; round < 20; ++round) {
    std::map<std::uint32_t, std::deque<std::pair<std::uint8_t, std::uint32_t>>> expected;
    for (std::uint8_t value = 1; value <= 30; ++value) {
      Connection& on = connections_[random() % 3];
      const auto length = static_cast<std::uint32_t>(random() % kBufferBytes + 1);
      expected[on.receiver.number()].emplace_back(value, length);
      send(on, value, length);
    }
    std::size_t arrived = 0;
    std::size_t completed = 0;
    for (int turn = 0; arrived + completed != 60;
         ++turn, rig_.now += std::chrono::milliseconds(20)) {
      ASSERT_LT(turn, 1000);
      for (const ibv_wc& got : received()) {
        ASSERT_EQ(got.status, kGood);
        ASSERT_FALSE(expected[got.qp_num].empty());
        const auto [value, length] = expected[got.qp_num].front();
        expected[got.qp_num].pop_front();
        ASSERT_EQ(got.byte_len, length);
        ASSERT_THAT(memory_.bytes().subspan(got.wr_id * kBufferBytes, length),
                    testing::Each(std::byte{value}));
        ASSERT_EQ(post(got.wr_id), PostStatus::ok);
        ++arrived;
      }
      for (Connection& each : connections_) completed += each.sender.completions().size();
    }
  }
}

TEST_P(SharedReceives, OneQueuePairCanUseThemAllAndThenWaits) {
  Connection& only = add();
  post_all();
  EXPECT_EQ(post(0), PostStatus::queue_full);
  std::set<std::uint64_t> used;
  for (std::uint32_t i = 0; i <= kDepth; ++i) {
    send(only, 1);
    for (const ibv_wc& got : received()) used.insert(got.wr_id);
    EXPECT_EQ(only.sender.completions().size(), i < kDepth ? 1 : 0);
  }
  EXPECT_EQ(used.size(), kDepth);
  ASSERT_EQ(post(5), PostStatus::ok);
  EXPECT_THAT(received(), testing::ElementsAre(testing::Field(&ibv_wc::wr_id, 5)));
}

TEST_P(SharedReceives, IdleQueuePairsLeaveSomeForThoseThatComeLater) {
  post_all();
  for (int i = 0; i < 40; ++i) add();
  send(connections_.back(), 1);
  EXPECT_EQ(received().size(), 1);
}

TEST_P(SharedReceives, AllThreeTransportsShareOne) {
  post_all();
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}) {
    Connection& on = add(type);
    EXPECT_EQ(on.receiver.post_recv(RecvRequest{}).status, PostStatus::bad_opcode);
    send(on, 9);
    const std::vector<ibv_wc> got = received();
    ASSERT_EQ(got.size(), 1);
    EXPECT_EQ(got[0].qp_num, on.receiver.number());
    EXPECT_EQ(memory_.bytes()[got[0].wr_id * kBufferBytes + got[0].byte_len - 1], std::byte{9});
  }
}

TEST_P(SharedReceives, TheLimitRaisesOneEvent) {
  Connection& on = add();
  post_all();
  EXPECT_THROW(shared_.set_limit(kDepth + 1), Error);
  shared_.set_limit(kDepth - 2);
  for (int sent = 1; sent <= 4; ++sent) {
    EXPECT_EQ(shared_.limit(), sent <= 3 ? kDepth - 2 : 0);
    send(on, 1);
    ASSERT_EQ(received().size(), 1);
    EXPECT_EQ(events().count({IBV_EVENT_SRQ_LIMIT_REACHED, shared_.number()}), sent == 3 ? 1 : 0);
  }
}

TEST_P(SharedReceives, TheLimitIsReachedBeforeABusyQueuePairStallsBesideIdleOnes) {
  post_all();
  for (int idle = 0; idle < 3; ++idle) add();
  Connection& busy = add();
  shared_.set_limit(8);
  for (send(busy, 1); !received().empty(); send(busy, 1)) std::ignore = busy.sender.completions();
  EXPECT_EQ(events().count({IBV_EVENT_SRQ_LIMIT_REACHED, shared_.number()}), 1);
}

TEST_P(SharedReceives, ADatagramThatIsTooLongUsesUpNone) {
  post_all();
  Connection& dropping = add(IBV_QPT_UD);
  send(dropping, 1, kBufferBytes);
  EXPECT_TRUE(received().empty());
  connections_.pop_back();
  Connection& other = add();
  for (std::uint32_t i = 0; i < kDepth; ++i) {
    send(other, 1);
    ASSERT_EQ(received().size(), 1) << i;
    std::ignore = other.sender.completions();
  }
}

TEST_P(SharedReceives, AQueuePairThatStopsSaysSoAndLeavesThemToTheOthers) {
  post_all();
  for (const ibv_qp_state state : {IBV_QPS_ERR, IBV_QPS_RESET, IBV_QPS_RTS}) {
    const std::uint32_t number = add().receiver.number();
    if (state != IBV_QPS_RTS) move(connections_.back().receiver, state);
    EXPECT_EQ(events().count({IBV_EVENT_QP_LAST_WQE_REACHED, number}),
              state == IBV_QPS_ERR ? 1 : 0);
    EXPECT_TRUE(received().empty());
    if (state == IBV_QPS_RTS) connections_.pop_back();
  }
  Connection& last = add();
  std::set<std::uint64_t> used;
  for (std::uint32_t i = 0; i < kDepth; ++i) {
    send(last, 1);
    for (const ibv_wc& got : received()) used.insert(got.wr_id);
    std::ignore = last.sender.completions();
  }
  EXPECT_EQ(used.size(), kDepth);
}

TEST_P(SharedReceives, AMessageThatIsTooLongFailsOnlyItsOwnReceive) {
  post_all();
  Connection& failing = add();
  Connection& other = add();
  send(failing, 1, kBufferBytes + 1);
  const std::vector<ibv_wc> got = received();
  ASSERT_EQ(got.size(), 1);
  EXPECT_EQ(got[0].status, IBV_WC_LOC_LEN_ERR);
  EXPECT_EQ(got[0].qp_num, failing.receiver.number());
  EXPECT_EQ(events().count({IBV_EVENT_QP_LAST_WQE_REACHED, failing.receiver.number()}), 1);
  EXPECT_EQ(post(got[0].wr_id), PostStatus::ok);
  EXPECT_EQ(post(0), PostStatus::queue_full);
  send(other, 2);
  EXPECT_THAT(received(), testing::ElementsAre(testing::Field(&ibv_wc::status, kGood)));
}

// On the device it ends with a flush, or frees its place unseen. A lent one is simply posted still.
TEST_P(SharedReceives, AReceiveThatIsHalfFilledIsNotLost) {
  post_all();
  const bool on_device = rig_.b.device.limits().srq_on_device;
  for (const bool destroys : {false, true}) {
    Connection& on = add();
    int frames = 0;
    rig_.meddler = [&](const Host&, const Frame& frame) {
      return std::vector<Frame>(++frames == 1 ? 1 : 0, frame);
    };
    send(on, 1, kBufferBytes);
    rig_.settle();
    destroys ? connections_.pop_back() : move(on.receiver, IBV_QPS_ERR);
    const std::vector<ibv_wc> got = received();
    ASSERT_EQ(got.size(), on_device && !destroys ? 1 : 0);
    for (const ibv_wc& flushed : got) EXPECT_EQ(flushed.status, kFlush);
    EXPECT_EQ(post(0), on_device ? PostStatus::ok : PostStatus::queue_full);
    EXPECT_EQ(post(0), PostStatus::queue_full);
  }
}

TEST_P(SharedReceives, WhatCannotWorkIsRefused) {
  const Limits& limits = rig_.b.device.limits();
  EXPECT_THROW(SharedReceiveQueue(rig_.b.domain, rig_.b.context, {limits.max_srq_wr + 1, 1}),
               Error);
  EXPECT_THROW(SharedReceiveQueue(rig_.b.domain, rig_.b.context, {1, limits.max_recv_sge + 1}),
               Error);
  EXPECT_THROW(QueuePair(ProtectionDomain(rig_.b.device), cq_, cq_, shared_, {}), Error);
  const CompletionQueue elsewhere(Context(rig_.b.device), 8);
  EXPECT_THROW(QueuePair(rig_.b.domain, elsewhere, elsewhere, shared_, {}), Error);
  EXPECT_THROW(QueuePair(rig_.b.domain, cq_, cq_, shared_, {.out_of_order = Want::required}),
               Error);
  const std::array two{memory_.sge(0, 1), memory_.sge(1, 1)};
  EXPECT_EQ(shared_.post_recv({0, two}).status, PostStatus::too_many_sges);
}

INSTANTIATE_TEST_SUITE_P(Profiles, SharedReceives, testing::Values(Profile::full, Profile::azure));

}  // namespace
}  // namespace manaq::test
