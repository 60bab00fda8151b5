#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdlib>
#include <thread>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

using VerbsProcess = Verbs;

TEST_F(VerbsProcess, ChildrenNeitherUseNorDisturbTheDevice) {
  make_ends();
  std::atomic<unsigned> rounds = 0;
  const std::jthread traffic([&](const std::stop_token& stop) {
    for (; !stop.stop_requested(); ++rounds) {
      std::fill_n(&memory_[10'000], 5000, 0);
      ASSERT_EQ(run(IBV_WR_RDMA_READ, sge(10'000, 5000), address(0), mr_->rkey), IBV_WC_SUCCESS);
      ASSERT_TRUE(std::equal(&memory_[10'000], &memory_[15'000], memory_.begin()));
    }
  });
  const auto await_traffic = [&] {
    for (const unsigned before = rounds; rounds < before + 3 && !HasFailure();)
      std::this_thread::yield();
  };
  await_traffic();
  const pid_t child = fork();
  if (child == 0) {
    ibv_wc completion{};
    const bool refused = post(a_, IBV_WR_SEND, sge(0, 1)) == EIO &&
                         ibv_poll_cq(a_.cq, 1, &completion) < 0 && ibv_destroy_qp(a_.qp) == EIO &&
                         ibv_close_device(context_) == -1;
    _exit(refused ? 0 : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
  EXPECT_EQ(std::system("exit 0"), 0);
  await_traffic();
}

TEST_F(VerbsProcess, ContextsShareNoObjectsAndCloseAlone) {
  make_ends();
  ibv_context* other = open_verbs();
  ibv_pd* domain = ibv_alloc_pd(other);
  ibv_qp_init_attr mixed{};
  mixed.send_cq = mixed.recv_cq = a_.cq;
  mixed.qp_type = IBV_QPT_RC;
  EXPECT_EQ(ibv_create_qp(domain, &mixed), nullptr);
  EXPECT_EQ(errno, EINVAL);
  EXPECT_EQ(ibv_close_device(other), 0);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, sge(0, 8), address(8), mr_->rkey), IBV_WC_SUCCESS);
}

}  // namespace
}  // namespace manaq::test
