// Each field of a C request must reach the wire: the library reads the struct as a C++ one.
#include <poll.h>
#include <rte_mbuf.h>

#include <array>

#include "capi/fixture.hpp"

namespace manaq::test::from_c {
namespace {

class Traffic : public testing::Test {
 protected:
  void connect(const manaq_qp_options& options = {}, const manaq_connect_options& terms = {}) {
    from = one.qp(options);
    to = other.qp(options);
    join(terms);
  }
  void join(manaq_connect_options terms = {}) {
    check(manaq_qp_connect(from.get(), host.address(), manaq_qp_number(to.get()), &terms));
    std::swap(terms.psn, terms.peer_psn);
    check(manaq_qp_connect(to.get(), host.address(), manaq_qp_number(from.get()), &terms));
  }
  [[nodiscard]] manaq_send_wr remote(ibv_wr_opcode opcode, std::size_t offset) const {
    return {.opcode = opcode,
            .remote_addr = other.address(offset),
            .rkey = manaq_mr_rkey(other.mr.get())};
  }

  Host host;
  Lcore one{host};
  Lcore other{host};
  Owned<manaq_qp> from{nullptr, manaq_qp_destroy};
  Owned<manaq_qp> to{nullptr, manaq_qp_destroy};
};

TEST_F(Traffic, ABatchOfListsGoesWithOneDoorbellOnRcAndUc) {
  for (const ibv_qp_type type : {IBV_QPT_RC, IBV_QPT_UC}) {
    connect({.type = type, .max_send_sge = 2, .max_recv_sge = 2}, {.psn = 5, .peer_psn = 900});
    std::strcpy(one.text(), "abcdefgh");
    std::memset(other.text(), 0, 512);
    std::array<std::array<ibv_sge, 2>, 3> sources{};
    std::array<std::array<ibv_sge, 2>, 3> sinks{};
    std::array<manaq_send_wr, 3> sends{};
    std::array<manaq_recv_wr, 3> receives{};
    for (std::uint32_t i = 0; i < 3; ++i) {
      sources[i] = {manaq_mr_sge(one.mr.get(), i, 1), manaq_mr_sge(one.mr.get(), i + 4, 2)};
      sinks[i] = {manaq_mr_sge(other.mr.get(), i * 2, 2), manaq_mr_sge(other.mr.get(), i + 6, 1)};
      receives[i] = {.wr_id = 10 + i, .sg_list = sinks[i].data(), .num_sge = 2};
      sends[i] = {.wr_id = 20 + i,
                  .sg_list = sources[i].data(),
                  .num_sge = 2,
                  .opcode = IBV_WR_SEND_WITH_IMM,
                  .send_flags = i == 2 ? unsigned{IBV_SEND_SIGNALED} : 0,
                  .imm_data = 30 + i};
    }
    ASSERT_EQ(manaq_post_recv(to.get(), receives.data(), 3).count, 3);
    ASSERT_EQ(manaq_post_send(from.get(), sends.data(), 3).count, 3);
    EXPECT_EQ(one.completion().wr_id, 22);
    for (std::uint32_t i = 0; i < 3; ++i) {
      const ibv_wc done = other.completion();
      EXPECT_EQ(std::pair(done.wr_id, done.imm_data), std::pair(std::uint64_t{10 + i}, 30 + i));
    }
    EXPECT_STREQ(other.text(), "aebfcgfgh");
    const manaq_qp_counters counters = manaq_qp_get_counters(from.get());
    EXPECT_EQ(counters.sends, 3);
    EXPECT_EQ(counters.send_doorbells, 1);
  }
}

TEST_F(Traffic, WritesReadsAndAtomicsReachThePeersMemory) {
  connect({.max_inline_data = 16});
  const std::uint64_t first = 40;
  const ibv_sge unregistered{reinterpret_cast<std::uintptr_t>(&first), sizeof first, 0};
  manaq_send_wr write = remote(IBV_WR_RDMA_WRITE, 128);
  write.sg_list = &unregistered;
  write.num_sge = 1;
  write.send_flags = IBV_SEND_INLINE;
  ASSERT_EQ(manaq_post_send(from.get(), &write, 1).count, 1);
  manaq_send_wr exchange = remote(IBV_WR_ATOMIC_CMP_AND_SWP, 128);
  exchange.compare_add = 40;
  exchange.swap = 77;
  one.post(from.get(), exchange, 0, 8);
  one.post(from.get(), remote(IBV_WR_RDMA_READ, 128), 8, 8);
  EXPECT_EQ(one.completion().opcode, IBV_WC_COMP_SWAP);
  EXPECT_EQ(one.completion().opcode, IBV_WC_RDMA_READ);
  std::array<std::uint64_t, 2> seen{};
  std::memcpy(seen.data(), one.text(), sizeof seen);
  EXPECT_THAT(seen, testing::ElementsAre(40, 77));
}

TEST_F(Traffic, ARefusalSaysHowManyWentAndWhy) {
  from = one.qp({.max_recv_wr = 4});
  EXPECT_EQ(manaq_qp_state(from.get()), IBV_QPS_INIT);
  const std::uint32_t depth = manaq_qp_get_options(from.get()).max_recv_wr;
  const std::vector<manaq_recv_wr> receives(depth + 2);
  const manaq_posted posted = manaq_post_recv(from.get(), receives.data(), receives.size());
  EXPECT_EQ(posted.count, depth);
  EXPECT_EQ(posted.status, MANAQ_POST_QUEUE_FULL);
  const manaq_send_wr send{.opcode = IBV_WR_SEND};
  EXPECT_EQ(manaq_post_send(from.get(), &send, 1).status, MANAQ_POST_WRONG_STATE);
  EXPECT_EQ(manaq_post_send(from.get(), nullptr, 0).status, MANAQ_POST_OK);

  const ibv_qp_attr error{.qp_state = IBV_QPS_ERR};
  check(manaq_qp_modify(from.get(), &error, IBV_QP_STATE));
  EXPECT_EQ(one.completion().status, IBV_WC_WR_FLUSH_ERR);
}

TEST_F(Traffic, AnOptionCanBeATrueZero) {
  connect({}, {.rnr_retry = MANAQ_ZERO});
  one.send(from.get(), "nobody receives");
  const ibv_wc unreceived = one.completion();
  EXPECT_EQ(unreceived.status, IBV_WC_RNR_RETRY_EXC_ERR);
  EXPECT_THAT(manaq_wc_str(&unreceived), testing::HasSubstr("RNR retry counter exceeded (device"));

  connect({}, {.access = MANAQ_ZERO});
  one.post(from.get(), remote(IBV_WR_RDMA_WRITE, 0), 0, 8);
  EXPECT_NE(one.completion().status, IBV_WC_SUCCESS);
}

TEST_F(Traffic, EceAgreesOnOutOfOrderDelivery) {
  from = one.qp({.out_of_order = MANAQ_WANT_PREFERRED});
  to = other.qp({.out_of_order = MANAQ_WANT_PREFERRED});
  const ibv_ece offer = manaq_qp_ece(from.get());
  check(manaq_qp_set_ece(to.get(), &offer));
  const ibv_ece answer = manaq_qp_ece(to.get());
  check(manaq_qp_set_ece(from.get(), &answer));
  join();
  EXPECT_EQ(manaq_qp_get_options(from.get()).out_of_order, MANAQ_WANT_REQUIRED);
}

TEST_F(Traffic, ADatagramIsAnsweredToItsSenderAndAnotherReachesAGroup) {
  from = one.qp({.type = IBV_QPT_UD});
  to = other.qp({.type = IBV_QPT_UD});
  one.receive(from.get(), 1024);
  other.receive(to.get(), 1024);
  check(manaq_qp_activate(from.get(), 11, 0));
  check(manaq_qp_activate(to.get(), 22, 0));
  const auto there = make(manaq_ah_destroy, manaq_ah_create, host.device.get(), host.address());
  one.send(from.get(), "ping", manaq_ah_to(there.get(), manaq_qp_number(to.get()), 22));
  EXPECT_EQ(one.completion().opcode, IBV_WC_SEND);
  const ibv_wc ping = other.completion();
  EXPECT_STREQ(other.text(1024 + MANAQ_GRH_BYTES), "ping");

  const auto back =
      make(manaq_ah_destroy, manaq_ah_create_to_sender, host.device.get(), other.text(1024));
  other.send(to.get(), "pong", manaq_ah_to(back.get(), ping.src_qp, 11));
  EXPECT_EQ(other.completion().opcode, IBV_WC_SEND);
  EXPECT_EQ(one.completion().byte_len, MANAQ_GRH_BYTES + 4);
  EXPECT_STREQ(one.text(1024 + MANAQ_GRH_BYTES), "pong");

  other.receive(to.get(), 2048);
  check(manaq_qp_attach_to_group(to.get(), "239.1.2.3"));
  const auto group = make(manaq_ah_destroy, manaq_ah_create, host.device.get(), "239.1.2.3");
  one.send(from.get(), "all", manaq_ah_to(group.get(), MANAQ_MULTICAST_QPN, 22));
  EXPECT_EQ(other.completion().wr_id, 2048);
  EXPECT_EQ(manaq_qp_detach_from_group(to.get(), "239.1.2.3"), 0);
  EXPECT_EQ(manaq_qp_detach_from_group(to.get(), "239.1.2.3"), -EINVAL);
}

TEST_F(Traffic, AnMbufGoesIntoAnotherThroughASharedReceiveQueue) {
  const Owned<rte_mempool> pool(rte_pktmbuf_pool_create("capi", 7, 0, 0, 512, SOCKET_ID_ANY),
                                rte_mempool_free);
  const auto registered =
      make(manaq_mempool_destroy, manaq_mempool_register, host.pd.get(), pool.get());
  const auto srq =
      make(manaq_srq_destroy, manaq_srq_create, host.pd.get(), other.context.get(), 16, 1);
  from = one.qp();
  to = other.qp({.srq = srq.get()});
  join();
  rte_mbuf* sent = rte_pktmbuf_alloc(pool.get());
  rte_mbuf* received = rte_pktmbuf_alloc(pool.get());
  std::strcpy(rte_pktmbuf_append(sent, 5), "mbuf");
  const ibv_sge room = manaq_mempool_tailroom(registered.get(), received);
  const ibv_sge data = manaq_mempool_data(registered.get(), sent);
  const manaq_recv_wr receive{.sg_list = &room, .num_sge = 1};
  const manaq_send_wr send{
      .sg_list = &data, .num_sge = 1, .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_SIGNALED};
  ASSERT_EQ(manaq_post_srq_recv(srq.get(), &receive, 1).count, 1);
  check(manaq_srq_set_limit(srq.get(), 1));
  ASSERT_EQ(manaq_post_send(from.get(), &send, 1).count, 1);
  EXPECT_EQ(one.completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(other.completion().byte_len, 5);
  EXPECT_STREQ(rte_pktmbuf_mtod(received, char*), "mbuf");

  manaq_event event{};
  await([&] {
    return manaq_device_next_event(host.device.get(), &event) &&
           event.type == IBV_EVENT_SRQ_LIMIT_REACHED;
  });
  EXPECT_EQ(event.srq_num, manaq_srq_number(srq.get()));
}

TEST_F(Traffic, AnArmedQueueMakesItsContextsDescriptorReadable) {
  connect();
  std::array<char, 8> own{};
  const auto mr = make(manaq_mr_destroy, manaq_mr_register, host.pd.get(), own.data(), own.size(),
                       IBV_ACCESS_LOCAL_WRITE);
  const ibv_sge sge{reinterpret_cast<std::uintptr_t>(own.data()), 8, manaq_mr_lkey(mr.get())};
  const manaq_recv_wr receive{.sg_list = &sge, .num_sge = 1};
  ASSERT_EQ(manaq_post_recv(to.get(), &receive, 1).count, 1);
  await([&] {  // a context may be woken for nothing
    manaq_cq_arm(other.cq.get());
    return !manaq_context_wait(other.context.get(), 1);
  });

  one.send(from.get(), "wake");
  EXPECT_EQ(one.completion().status, IBV_WC_SUCCESS);
  pollfd watched{manaq_context_event_fd(other.context.get()), POLLIN, 0};
  ASSERT_EQ(poll(&watched, 1, 60'000), 1);
  EXPECT_TRUE(manaq_context_wait(other.context.get(), 0));
  EXPECT_EQ(other.completion().byte_len, 4);
  EXPECT_STREQ(own.data(), "wake");
  EXPECT_GE(manaq_cq_entries(other.cq.get()), 1024);
  EXPECT_FALSE(manaq_cq_overflowed(other.cq.get()));
}

}  // namespace
}  // namespace manaq::test::from_c
