#include <pthread.h>

#include <array>
#include <atomic>
#include <chrono>
#include <ctime>
#include <functional>
#include <future>
#include <thread>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;

class VerbsEvents : public Verbs {
 protected:
  void SetUp() override {
    Verbs::SetUp();
    make_ends();
  }

  // When it returns, `b_` has the completion.
  void deliver_one() const {
    post_receive(b_, sge(100, 8));
    ASSERT_EQ(run(IBV_WR_SEND, sge(0, 8), 0, 0), IBV_WC_SUCCESS);
  }

  [[nodiscard]] ibv_cq* take_event() const {
    ibv_cq* cq = nullptr;
    void* given = nullptr;
    EXPECT_TRUE(becomes_readable(channel_->fd));
    make_non_blocking(channel_->fd);
    EXPECT_EQ(ibv_get_cq_event(channel_, &cq, &given), 0);
    EXPECT_EQ(given, static_cast<const Verbs*>(this));
    return cq;
  }
};

TEST_F(VerbsEvents, ArmingFiresOnceAndOnlyForTheNextCompletion) {
  deliver_one();
  ASSERT_EQ(ibv_req_notify_cq(b_.cq, 0), 0);
  EXPECT_FALSE(readable(channel_->fd, 50));
  deliver_one();
  EXPECT_EQ(take_event(), b_.cq);
  deliver_one();
  EXPECT_FALSE(readable(channel_->fd, 50));
  std::array<ibv_wc, 4> completions{};
  EXPECT_EQ(ibv_poll_cq(b_.cq, 4, completions.data()), 3);
}

TEST_F(VerbsEvents, ArmingDoesNotKeepTheCompletionsOfAQpThatEnds) {
  for (const bool destroys : {false, true}) {
    make_ends();
    deliver_one();
    ASSERT_EQ(ibv_req_notify_cq(b_.cq, 0), 0);
    ASSERT_EQ(destroys ? ibv_destroy_qp(b_.qp) : move_to(b_.qp, IBV_QPS_RESET), 0);
    ibv_wc stale{};
    EXPECT_EQ(ibv_poll_cq(b_.cq, 1, &stale), 0);
  }
}

TEST_F(VerbsEvents, APollThatFindsTheCompletionFirstStillFires) {
  ASSERT_EQ(ibv_req_notify_cq(a_.cq, 0), 0);
  deliver_one();
  EXPECT_TRUE(readable(channel_->fd, 0));
}

TEST_F(VerbsEvents, ArmingThenPollingLosesNothingInARace) {
  constexpr std::uint64_t kMessages = 200;
  std::atomic<std::uint64_t> received = 0;
  std::thread sender([&] {
    for (std::uint64_t i = 0; i < kMessages; ++i) {
      post_receive(b_, sge(100, 8), i);
      ASSERT_EQ(run(IBV_WR_SEND, sge(0, 8), 0, 0), IBV_WC_SUCCESS);
      while (received <= i && !HasFailure()) std::this_thread::yield();
    }
  });
  while (received < kMessages && !HasFailure()) {
    EXPECT_EQ(ibv_req_notify_cq(b_.cq, 0), 0);
    if (ibv_wc completion{}; ibv_poll_cq(b_.cq, 1, &completion) == 1) {
      EXPECT_EQ(completion.wr_id, received++);
    } else {
      ibv_ack_cq_events(b_.cq, take_event() == b_.cq ? 1 : 0);
    }
  }
  sender.join();
}

TEST_F(VerbsEvents, ANonBlockingChannelSaysTryAgain) {
  make_non_blocking(channel_->fd);
  make_non_blocking(context_->async_fd);
  ibv_cq* cq = nullptr;
  void* given = nullptr;
  EXPECT_EQ(ibv_get_cq_event(channel_, &cq, &given), -1);
  EXPECT_EQ(errno, EAGAIN);
  ibv_async_event event{};
  errno = 0;
  EXPECT_EQ(ibv_get_async_event(context_, &event), -1);
  EXPECT_EQ(errno, EAGAIN);
}

TEST_F(VerbsEvents, ACancelledThreadEndsWhereItWouldBlockAndNoEarlier) {
  bool got_through = false;
  std::function<void()> body = [&] {
    pthread_cancel(pthread_self());
    ibv_req_notify_cq(a_.cq, 0);
    deliver_one();
    ibv_dealloc_pd(ibv_alloc_pd(context_));
    got_through = true;
    ibv_cq* cq = nullptr;
    for (void* given = nullptr;;) ibv_get_cq_event(channel_, &cq, &given);
  };
  const auto start = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread{};
  void* result = nullptr;
  ASSERT_EQ(pthread_create(&thread, nullptr, start, &body), 0);
  ASSERT_EQ(pthread_join(thread, &result), 0);
  EXPECT_EQ(result, PTHREAD_CANCELED);
  EXPECT_TRUE(got_through);
  deliver_one();
}

TEST_F(VerbsEvents, DestroyingACqDropsUndeliveredEventsAndAwaitsTheOthers) {
  for (int i = 0; i < 2; ++i) {
    ASSERT_EQ(ibv_req_notify_cq(a_.cq, 0), 0);
    deliver_one();
  }
  ASSERT_EQ(take_event(), a_.cq);
  EXPECT_EQ(ibv_destroy_cq(a_.cq), EBUSY);
  ASSERT_EQ(ibv_destroy_qp(a_.qp), 0);
  auto destroyed = std::async(std::launch::async, ibv_destroy_cq, a_.cq);
  EXPECT_EQ(destroyed.wait_for(50ms), std::future_status::timeout);
  ibv_ack_cq_events(a_.cq, 1);
  EXPECT_EQ(destroyed.get(), 0);
  EXPECT_FALSE(readable(channel_->fd, 0));
  EXPECT_EQ(ibv_destroy_comp_channel(channel_), EBUSY);
}

TEST_F(VerbsEvents, APeersBadRequestIsAnEventOfItsQpInItsContextAlone) {
  ibv_context* other = open_verbs();
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(0, 8), address(8), mr_->rkey + 1), IBV_WC_REM_ACCESS_ERR);
  const ibv_async_event event = next_event(context_);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_ACCESS_ERR);
  EXPECT_EQ(event.element.qp, b_.qp);
  EXPECT_FALSE(readable(context_->async_fd, 50));
  ibv_qp_attr now{};
  ibv_qp_init_attr initial{};
  ASSERT_EQ(ibv_query_qp(b_.qp, &now, IBV_QP_STATE, &initial), 0);
  EXPECT_EQ(now.qp_state, IBV_QPS_ERR);
  EXPECT_FALSE(readable(other->async_fd, 0));
  EXPECT_EQ(ibv_destroy_qp(b_.qp), 0);
  EXPECT_EQ(ibv_close_device(other), 0);
}

TEST_F(VerbsEvents, TheFirstPacketInRtrEstablishesTheConnection) {
  a_ = make_end();
  b_ = make_end();
  bring_up(a_.qp, way_to_self(), b_.qp->qp_num);
  bring_up(b_.qp, way_to_self(), a_.qp->qp_num, IBV_QPS_RTR);
  deliver_one();
  deliver_one();
  const ibv_async_event event = next_event(context_);
  EXPECT_EQ(event.event_type, IBV_EVENT_COMM_EST);
  EXPECT_EQ(event.element.qp, b_.qp);
  EXPECT_FALSE(readable(context_->async_fd, 50));
}

TEST_F(VerbsEvents, SolicitedOnlyFiresForSuchAMessageOrAnError) {
  ASSERT_EQ(ibv_req_notify_cq(a_.cq, 1), 0);
  ASSERT_EQ(ibv_req_notify_cq(b_.cq, 1), 0);
  deliver_one();
  EXPECT_FALSE(readable(channel_->fd, 50));
  post_receive(b_, sge(100, 8));
  ibv_send_wr request{};
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SOLICITED;
  ibv_send_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_send(a_.qp, &request, &bad), 0);
  EXPECT_EQ(take_event(), b_.cq);
  ASSERT_EQ(post(a_, IBV_WR_SEND, {address(0), 8, 0}), 0);
  EXPECT_EQ(take_event(), a_.cq);
}

TEST_F(VerbsEvents, ACompletionIsStampedWhenItComesAndNotWhenItIsPolled) {
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = 8;
  wanted.channel = channel_;
  wanted.cq_context = static_cast<Verbs*>(this);
  wanted.wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP;
  ibv_cq_ex* cq = ibv_create_cq_ex(context_, &wanted);
  ASSERT_NE(cq, nullptr);
  make_ends({.cq = ibv_cq_ex_to_cq(cq)});
  const auto clock = [this] {
    ibv_values_ex values{.comp_mask = IBV_VALUES_MASK_RAW_CLOCK, .raw_clock = {}};
    EXPECT_EQ(ibv_query_rt_values_ex(context_, &values), 0);
    return static_cast<std::uint64_t>(values.raw_clock.tv_nsec);
  };
  const std::uint64_t posted = clock();
  ASSERT_EQ(ibv_req_notify_cq(a_.cq, 0), 0);
  ASSERT_EQ(post(a_, IBV_WR_RDMA_WRITE, sge(0, 8), address(8), mr_->rkey), 0);
  ASSERT_EQ(take_event(), a_.cq);
  ASSERT_EQ(ibv_req_notify_cq(a_.cq, 0), 0);  // waits for the thread that fired
  const std::uint64_t known = clock();
  ibv_poll_cq_attr none{};
  ASSERT_EQ(ibv_start_poll(cq, &none), 0);
  EXPECT_GT(ibv_wc_read_completion_ts(cq), posted);
  EXPECT_LT(ibv_wc_read_completion_ts(cq), known);
  ibv_end_poll(cq);
}

TEST_F(VerbsEvents, AnSrqTellsOfItsLimitAndOfAQpThatIsDoneWithIt) {
  ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {4, 1, 0}};
  ibv_srq* srq = ibv_create_srq(pd_, &wanted);
  ASSERT_NE(srq, nullptr);
  make_ends({.srq = srq});
  ibv_sge into = sge(100, 8);
  ibv_recv_wr request{7, nullptr, &into, 1};
  ibv_recv_wr* bad = nullptr;
  EXPECT_EQ(ibv_post_recv(b_.qp, &request, &bad), EINVAL);
  for (int i = 0; i < 5; ++i) EXPECT_EQ(ibv_post_srq_recv(srq, &request, &bad), i < 4 ? 0 : ENOMEM);
  ibv_srq_attr attributes{.max_wr = 8, .max_sge = 0, .srq_limit = 4};
  EXPECT_EQ(ibv_modify_srq(srq, &attributes, IBV_SRQ_MAX_WR), EINVAL);
  ASSERT_EQ(ibv_modify_srq(srq, &attributes, IBV_SRQ_LIMIT), 0);
  ASSERT_EQ(run(IBV_WR_SEND, sge(0, 8), 0, 0), IBV_WC_SUCCESS);
  ibv_async_event event = next_event(context_);
  EXPECT_EQ(event.event_type, IBV_EVENT_SRQ_LIMIT_REACHED);
  EXPECT_EQ(event.element.srq, srq);
  ASSERT_EQ(ibv_query_srq(srq, &attributes), 0);
  EXPECT_EQ(attributes.max_wr, 4);
  EXPECT_EQ(attributes.srq_limit, 0);
  EXPECT_EQ(next_completion(b_.cq).wr_id, 7);

  ASSERT_EQ(move_to(b_.qp, IBV_QPS_ERR), 0);
  event = next_event(context_);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_EQ(event.element.qp, b_.qp);
  ASSERT_EQ(ibv_destroy_qp(b_.qp), 0);
  EXPECT_EQ(ibv_destroy_srq(srq), EBUSY);
  ASSERT_EQ(ibv_destroy_qp(a_.qp), 0);
  EXPECT_EQ(ibv_destroy_srq(srq), 0);
}

TEST_F(VerbsEvents, AChannelHearsOfEachOfThreeSrqs) {
  for (int i = 0; i < 3; ++i) {
    ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {4, 1, 0}};
    ibv_srq* srq = ibv_create_srq(pd_, &wanted);
    make_ends({.srq = srq});
    ibv_sge into = sge(100, 8);
    ibv_recv_wr request{7, nullptr, &into, 1};
    ibv_recv_wr* bad = nullptr;
    ASSERT_EQ(ibv_post_srq_recv(srq, &request, &bad), 0);
    ASSERT_EQ(ibv_req_notify_cq(b_.cq, 0), 0);
    std::this_thread::sleep_for(20ms);  // for the library's thread to go to sleep
    ASSERT_EQ(run(IBV_WR_SEND, sge(0, 8), 0, 0), IBV_WC_SUCCESS);
    ASSERT_EQ(take_event(), b_.cq);
    ibv_ack_cq_events(b_.cq, 1);
  }
}

TEST_F(VerbsEvents, AQpThatFailsIsDoneWithItsSrqBeforeAnyPoll) {
  ibv_srq_init_attr wanted{.srq_context = nullptr, .attr = {4, 1, 0}};
  make_ends({.srq = ibv_create_srq(pd_, &wanted)});
  ASSERT_EQ(post(a_, IBV_WR_SEND, {address(0), 8, mr_->lkey + 1}), 0);
  const ibv_async_event event = next_event(context_);
  EXPECT_EQ(event.event_type, IBV_EVENT_QP_LAST_WQE_REACHED);
  EXPECT_EQ(event.element.qp, a_.qp);
  EXPECT_EQ(next_completion(a_.cq).status, IBV_WC_LOC_PROT_ERR);
  EXPECT_FALSE(readable(context_->async_fd, 0));
}

TEST_F(VerbsEvents, ASleepingProgramUsesLittleCpu) {
  ASSERT_EQ(ibv_req_notify_cq(b_.cq, 0), 0);
  const std::clock_t before = std::clock();
  const auto start = std::chrono::steady_clock::now();
  EXPECT_FALSE(readable(channel_->fd, 500));
  const std::chrono::duration<double> slept = std::chrono::steady_clock::now() - start;
  EXPECT_LT(static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC, slept.count() / 5);
}

}  // namespace
}  // namespace manaq::test
