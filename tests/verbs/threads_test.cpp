// Queues in several shards.
#include <array>
#include <future>
#include <mutex>
#include <thread>
#include <vector>

#include "verbs/completion_queue.hpp"
#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

class VerbsThreads : public Verbs {
 protected:
  ibv_cq* new_cq() const { return ibv_create_cq(context_, 64, nullptr, nullptr, 0); }

  // A QP that is connected to itself.
  End loop(ibv_cq* sends, ibv_cq* receives) const {
    ibv_qp_init_attr wanted{nullptr, sends, receives, nullptr, {8, 8, 1, 1, 0}, IBV_QPT_RC, 0};
    ibv_qp* qp = ibv_create_qp(pd_, &wanted);
    bring_up(qp, way_to_self(), qp->qp_num);
    return {sends, qp};
  }
  End loop() const {
    ibv_cq* cq = new_cq();
    return loop(cq, cq);
  }

  void copy(const End& end, std::size_t at, std::uint8_t value) {
    memory_[at] = value;
    ASSERT_EQ(post(end, IBV_WR_RDMA_WRITE, sge(at, 1), address(at + 64), mr_->rkey), 0);
    ASSERT_EQ(next_completion(end.cq).status, IBV_WC_SUCCESS);
    ASSERT_EQ(memory_[at + 64], value);
  }
};

void earn_bias(verbs::Lock& lock) {
  for (std::uint32_t i = 0; i <= verbs::Lock::kTurnsBeforeBias; ++i)
    const std::scoped_lock held(lock);
}

TEST(VerbsLock, KeepsOthersAndItselfOutWhileAThreadHoldsItByItsBias) {
  verbs::Lock lock;
  const auto is_free_for_another = [&] {
    return std::async(std::launch::async,
                      [&] { return std::unique_lock(lock, std::try_to_lock).owns_lock(); })
        .get();
  };
  earn_bias(lock);
  lock.lock();
  EXPECT_FALSE(is_free_for_another());
  EXPECT_FALSE(is_free_for_another());
  lock.unlock();
  EXPECT_TRUE(is_free_for_another());

  earn_bias(lock);
  const std::scoped_lock held(lock);
  EXPECT_FALSE(lock.try_lock());
}

// The others come so seldom that the bias is earned between them, by each thread in its turn.
TEST(VerbsLock, LosesNoUpdateAsItsBiasComesAndGoes) {
  constexpr std::uint64_t kRuns = 12;
  constexpr std::uint64_t kRun = std::uint64_t{3} * verbs::Lock::kTurnsBeforeBias;
  constexpr std::uint64_t kThreads = 3;
  verbs::Lock lock;
  std::uint64_t count = 0;
  std::vector<std::jthread> threads(kThreads);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (std::uint64_t i = 1; i <= kRuns * kRun; ++i) {
        if (i % kRun == 0) std::this_thread::sleep_for(std::chrono::microseconds(200));
        const std::scoped_lock held(lock);
        ++count;
      }
    });
  }
  threads.clear();
  EXPECT_EQ(count, kThreads * kRuns * kRun);
}

TEST_F(VerbsThreads, OneThatIsHeldUpInItsQueuesHoldsUpNoOther) {
  const std::array ends{loop(), loop(), loop()};
  const std::scoped_lock first(verbs::Cq::of(ends[0].cq).group());
  std::thread([&] {
    const std::scoped_lock second(verbs::Cq::of(ends[1].cq).group());
    std::thread([&] { copy(ends[2], 0, 7); }).join();
  }).join();
}

TEST_F(VerbsThreads, AQpMayJoinTheCqsOfThreadsThatAreBusyWithThem) {
  std::array<End, 6> ends;
  for (End& end : ends) end = loop();
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (std::size_t i = 0; i < 3; ++i) {
    threads.emplace_back([&, i](const std::stop_token& stop) {
      for (std::uint8_t value = 0; !stop.stop_requested() && !HasFailure(); ++value) {
        copy(ends[i], 1024 * (i + 1), value);
        std::this_thread::yield();
      }
    });
  }
  for (std::size_t i = 0; i < 3; ++i) {
    const End joining = loop(ends[3 + i].cq, ends[i].cq);
    copy(joining, 0, 1);
    const End other = loop(ends[5 - i].cq, ends[3 + i].cq);
    post_receive(other, sge(200, 8), i);
    ASSERT_EQ(post(other, IBV_WR_SEND, sge(0, 8)), 0);
    for (ibv_cq* cq : {other.qp->send_cq, other.qp->recv_cq})
      EXPECT_EQ(next_completion(cq).qp_num, other.qp->qp_num);
  }
}

}  // namespace
}  // namespace manaq::test
