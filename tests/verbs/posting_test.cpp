#include <algorithm>
#include <array>
#include <cstring>
#include <thread>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

using VerbsPosting = Verbs;

// Signalled WRITEs, numbered from 0.
std::vector<ibv_send_wr> write_list(std::size_t count, ibv_sge* from, std::uint64_t to,
                                    std::uint32_t rkey) {
  std::vector<ibv_send_wr> list(count);
  for (std::size_t i = 0; i < count; ++i) {
    list[i].wr_id = i;
    list[i].next = i + 1 < count ? &list[i + 1] : nullptr;
    list[i].sg_list = from;
    list[i].num_sge = 1;
    list[i].opcode = IBV_WR_RDMA_WRITE;
    list[i].send_flags = IBV_SEND_SIGNALED;
    list[i].wr.rdma = {to, rkey};
  }
  return list;
}

void expect_completions(ibv_cq* cq, std::uint64_t count) {
  for (std::uint64_t i = 0; i < count; ++i) {
    const ibv_wc completion = next_completion(cq);
    ASSERT_EQ(completion.status, IBV_WC_SUCCESS);
    ASSERT_EQ(completion.wr_id, i);
  }
  ibv_wc surplus{};
  for (int i = 0; i < 100; ++i) ASSERT_EQ(ibv_poll_cq(cq, 1, &surplus), 0);
}

TEST_F(VerbsPosting, AListIsPostedUpToTheFirstRequestThatDoesNotFit) {
  make_ends({.depth = 200, .cqe = 400});
  ibv_sge from = sge(0, 8);
  std::vector<ibv_send_wr> list = write_list(300, &from, address(100), mr_->rkey);
  ibv_send_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_send(a_.qp, list.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &list[200]);
  expect_completions(a_.cq, 200);
}

TEST_F(VerbsPosting, AListIsPostedUpToTheFirstBadRequest) {
  make_ends();
  ibv_sge from = sge(0, 8);
  const std::array<void (*)(ibv_send_wr&), 5> faults{
      [](ibv_send_wr& request) { request.opcode = IBV_WR_DRIVER1; },
      [](ibv_send_wr& request) { request.num_sge = 3; },
      [](ibv_send_wr& request) { request.num_sge = -1; },
      [](ibv_send_wr& request) { request.send_flags |= IBV_SEND_IP_CSUM; },
      [](ibv_send_wr& request) { request.send_flags |= IBV_SEND_INLINE; }};
  for (const auto spoil : faults) {
    std::vector<ibv_send_wr> list = write_list(4, &from, address(100), mr_->rkey);
    spoil(list[2]);
    ibv_send_wr* bad = nullptr;
    EXPECT_EQ(ibv_post_send(a_.qp, list.data(), &bad), EINVAL);
    EXPECT_EQ(bad, &list[2]);
    expect_completions(a_.cq, 2);
  }
}

TEST_F(VerbsPosting, ReceivesNeedInitAndRoom) {
  make_ends({.depth = 2});
  std::array<ibv_recv_wr, 3> list{};
  list[0].next = &list[1];
  list[1].next = &list[2];
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_recv(make_end().qp, list.data(), &bad), EINVAL);
  EXPECT_EQ(bad, list.data());
  EXPECT_EQ(ibv_post_recv(a_.qp, list.data(), &bad), ENOMEM);
  EXPECT_EQ(bad, &list[2]);
}

// The device takes the smaller size itself; the larger goes through the bounce ring.
TEST_F(VerbsPosting, InlineDataIsCopiedByThePostAndNeedsNoKey) {
  for (const std::uint32_t size : {64U, 1024U}) {
    make_ends({.depth = 4, .inline_bytes = size});
    std::vector<std::uint8_t> data(size + 1);
    std::array<ibv_sge, 2> parts{{{reinterpret_cast<std::uintptr_t>(data.data()), 1, 0},
                                  {reinterpret_cast<std::uintptr_t>(&data[1]), size - 1, 0}}};
    ibv_send_wr request = write_list(1, parts.data(), 0, 0)[0];
    request.opcode = IBV_WR_SEND;
    request.num_sge = 2;
    request.send_flags |= IBV_SEND_INLINE;
    ibv_send_wr* bad = nullptr;
    // With no receive yet, the device must read each message again after its buffer has changed.
    for (std::uint8_t first = 0; first < 200; first += 4) {
      for (std::uint8_t i = 0; i < 5; ++i) {
        std::ranges::fill(data, first + i);
        ASSERT_EQ(ibv_post_send(a_.qp, &request, &bad), i < 4 ? 0 : ENOMEM);
      }
      for (std::uint8_t i = 0; i < 4; ++i) {
        post_receive(b_, sge(0, 2000));
        ASSERT_EQ(next_completion(b_.cq).byte_len, size);
        ASSERT_EQ(std::count(memory_.begin(), memory_.begin() + size, first + i), size);
        ASSERT_EQ(next_completion(a_.cq).status, IBV_WC_SUCCESS);
      }
    }
    ++parts[1].length;
    EXPECT_EQ(ibv_post_send(a_.qp, &request, &bad), EINVAL);
  }
}

TEST_F(VerbsPosting, ADraftIsPostedWholeOrNotAtAll) {
  make_ends({.depth = 4, .inline_bytes = 16, .operations = IBV_QP_EX_WITH_RDMA_WRITE});
  ibv_qp_ex* qp = ibv_qp_to_qp_ex(a_.qp);
  const auto draft = [&](std::uint8_t first, std::uint8_t count) {
    ibv_wr_start(qp);
    for (std::uint8_t i = first; i < first + count; ++i) {
      qp->wr_id = i;
      qp->wr_flags = IBV_SEND_SIGNALED;
      ibv_wr_rdma_write(qp, mr_->rkey, address(100 + i));
      ibv_wr_set_inline_data(qp, &i, 1);
    }
  };
  draft(10, 2);
  ibv_wr_abort(qp);
  draft(10, 5);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  draft(10, 2);
  ibv_wr_send(qp);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  draft(10, 2);
  ibv_wr_set_inline_data(qp, memory_.data(), 17);
  EXPECT_EQ(ibv_wr_complete(qp), EINVAL);
  draft(0, 3);
  EXPECT_EQ(ibv_wr_complete(qp), 0);
  draft(10, 2);
  EXPECT_EQ(ibv_wr_complete(qp), ENOMEM);
  expect_completions(a_.cq, 3);
  EXPECT_EQ(memory_[102], 2);
  EXPECT_EQ(memory_[110], 110);
  EXPECT_EQ(ibv_qp_to_qp_ex(make_end().qp), nullptr);
}

TEST_F(VerbsPosting, UnsignalledDatagramsTakeNoRoomInTheCq) {
  make_ends({.type = IBV_QPT_UD, .depth = 2000, .cqe = 1});
  ibv_ah_attr way = way_to_self();
  ibv_sge from = sge(0, 8);
  std::vector<ibv_send_wr> list = write_list(2000, &from, 0, 0);
  ibv_ah* handle = ibv_create_ah(pd_, &way);
  for (ibv_send_wr& request : list) {
    request.wr_id = 0;
    request.opcode = IBV_WR_SEND;
    request.send_flags = request.next == nullptr ? IBV_SEND_SIGNALED : 0;
    request.wr.ud = {handle, b_.qp->qp_num, kTestQkey};
  }
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_send(a_.qp, list.data(), &bad), 0);
  std::this_thread::sleep_for(std::chrono::milliseconds(50));  // the adapter goes on by itself
  expect_completions(a_.cq, 1);
}

TEST_F(VerbsPosting, ADatagramTellsTheWayBack) {
  make_ends({.type = IBV_QPT_UD});
  for (std::uint8_t gid_index = 0; gid_index < 2; ++gid_index) {
    ibv_ah_attr way = way_to_self(gid_index);
    way.grh.flow_label = ~0U;
    ibv_send_wr request{};
    request.opcode = IBV_WR_SEND;
    request.wr.ud = {ibv_create_ah(pd_, &way), b_.qp->qp_num, kTestQkey};
    ibv_send_wr* bad = nullptr;
    post_receive(b_, sge(0, 40));
    ASSERT_EQ(ibv_post_send(a_.qp, &request, &bad), 0);
    ibv_wc got = next_completion(b_.cq);
    EXPECT_EQ(got.src_qp, a_.qp->qp_num);
    ibv_ah_attr back{};
    ASSERT_EQ(
        ibv_init_ah_from_wc(context_, 1, &got, reinterpret_cast<ibv_grh*>(memory_.data()), &back),
        0);
    EXPECT_EQ(back.grh.sgid_index, gid_index);
    EXPECT_EQ(std::memcmp(&back.grh.dgid, &way.grh.dgid, sizeof(ibv_gid)), 0);
  }
}

TEST_F(VerbsPosting, ThreadsShareAQpWhileAnotherMakesObjects) {
  constexpr std::uint64_t kEach = 300;
  make_ends();
  std::memset(memory_.data(), 0, sizeof(std::uint64_t));
  const auto add = [&](std::size_t place) {
    ibv_sge into = sge(place, 8);
    ibv_send_wr request = write_list(1, &into, 0, 0)[0];
    request.opcode = IBV_WR_ATOMIC_FETCH_AND_ADD;
    request.wr.atomic = {address(0), 1, 0, mr_->rkey};
    for (std::uint64_t i = 0; i < kEach; ++i) {
      ibv_send_wr* bad = nullptr;
      ASSERT_EQ(ibv_post_send(a_.qp, &request, &bad), 0);
      ASSERT_EQ(next_completion(a_.cq).status, IBV_WC_SUCCESS);
    }
  };
  {
    const std::array threads{std::jthread(add, 8), std::jthread(add, 16), std::jthread(add, 24)};
    for (int i = 0; i < 10; ++i) {
      const End end = make_end();
      EXPECT_EQ(ibv_dereg_mr(ibv_reg_mr(pd_, memory_.data(), 64, 0)), 0);
      EXPECT_EQ(ibv_destroy_qp(end.qp) | ibv_destroy_cq(end.cq), 0);
    }
  }
  std::uint64_t sum = 0;
  std::memcpy(&sum, memory_.data(), sizeof sum);
  EXPECT_EQ(sum, 3 * kEach);
}

TEST_F(VerbsPosting, AQpTellsItsAttributesAndKeepsThemAfterARefusal) {
  make_ends({.inline_bytes = 500});
  EXPECT_EQ(move_to(a_.qp, IBV_QPS_RTR), EINVAL);
  EXPECT_EQ(move_to(a_.qp, IBV_QPS_SQD), EOPNOTSUPP);
  ibv_qp_attr now{};
  ibv_qp_init_attr initial{};
  ASSERT_EQ(ibv_query_qp(a_.qp, &now, ~0, &initial), 0);
  EXPECT_EQ(now.qp_state, IBV_QPS_RTS);
  EXPECT_EQ(now.dest_qp_num, b_.qp->qp_num);
  EXPECT_EQ(now.sq_psn, 0x12'3456);
  EXPECT_EQ(initial.cap.max_inline_data, 500);
  EXPECT_EQ(initial.send_cq, a_.cq);
}

TEST_F(VerbsPosting, OnlyQpsThatBothAskAgreeOnOutOfOrderDelivery) {
  constexpr std::uint32_t kAsk = 0x4D51'1400;
  constexpr std::uint32_t kAccepted = 0x4D51'1200;  // and the window, in four bits
  for (const unsigned asking : {0b00U, 0b01U, 0b10U, 0b11U}) {
    const std::array qps{make_end().qp, make_end().qp};
    for (const unsigned i : {0U, 1U}) {
      ibv_ece ask{.vendor_id = 0x02'4D51, .options = kAsk, .comp_mask = 0};
      if ((asking >> i & 1) == 0) continue;
      ASSERT_EQ(ibv_set_ece(qps[i], &ask), 0);
      EXPECT_NE(ask.options, kAsk);
    }
    // Each passes on what it gets, unread.
    for (const unsigned i : {0U, 1U}) {
      ibv_ece word{};
      ASSERT_EQ(ibv_query_ece(qps[i], &word), 0);
      ASSERT_EQ(ibv_set_ece(qps[1 - i], &word), 0);
      EXPECT_EQ(word.options & ~0xFU, asking == 0b11 ? kAccepted : 0) << asking;
    }
  }
  ibv_ece word{};
  ASSERT_EQ(ibv_query_ece(make_end({.type = IBV_QPT_UD}).qp, &word), 0);
  EXPECT_EQ(word.options, 0);
}

TEST_F(VerbsPosting, AnEmptyInlineMessageNeedsNoInlineRoom) {
  make_ends();
  ibv_sge part{.addr = 0, .length = 0, .lkey = 0};
  ibv_send_wr request = write_list(1, &part, 0, 0)[0];
  request.opcode = IBV_WR_SEND;
  request.send_flags |= IBV_SEND_INLINE;
  ibv_send_wr* bad = nullptr;
  for (const int parts : {0, 1}) {
    request.num_sge = parts;
    post_receive(b_, sge(0, 8));
    ASSERT_EQ(ibv_post_send(a_.qp, &request, &bad), 0);
    EXPECT_EQ(next_completion(a_.cq).status, IBV_WC_SUCCESS);
    EXPECT_EQ(next_completion(b_.cq).byte_len, 0);
  }
  part = sge(0, 1);
  EXPECT_EQ(ibv_post_send(a_.qp, &request, &bad), EINVAL);
}

}  // namespace
}  // namespace manaq::test
