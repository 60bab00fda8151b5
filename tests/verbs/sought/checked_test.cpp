// A verbs program for ASan, TSan and valgrind to check. Only the tests of `Faulty` have a fault.
#include <netinet/in.h>
#include <rdma/rdma_cma.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <thread>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

// Orders two threads in a way that ThreadSanitizer does not count.
class Turn {
 public:
  void pass() { is_passed_.store(true, std::memory_order_relaxed); }
  void await() const {
    while (!is_passed_.load(std::memory_order_relaxed)) std::this_thread::yield();
  }

 private:
  std::atomic<bool> is_passed_ = false;
};

class Sound : public Verbs {
 protected:
  static void send(const End& from, ibv_sge message, const End& to, ibv_sge into) {
    post_receive(to, into);
    ASSERT_EQ(post(from, IBV_WR_SEND, message), 0);
    ASSERT_EQ(next_completion(to.cq).status, IBV_WC_SUCCESS);
    ASSERT_EQ(next_completion(from.cq).status, IBV_WC_SUCCESS);
  }
};
using Forking = Sound;
using Faulty = Sound;

TEST_F(Sound, ThreadsUseQueuesOfTheirOwn) {
  const auto work = [&](std::size_t offset) {
    const std::array ends{make_end(), make_end()};
    bring_up(ends[0].qp, way_to_self(), ends[1].qp->qp_num);
    bring_up(ends[1].qp, way_to_self(), ends[0].qp->qp_num);
    for (int round = 0; round < 100; ++round) {
      std::memset(&memory_[offset], round, 3000);
      send(ends[0], sge(offset, 3000), ends[1], sge(offset + 4096, 3000));
      ASSERT_EQ(std::memcmp(&memory_[offset], &memory_[offset + 4096], 3000), 0);
    }
    for (const End& end : ends) EXPECT_EQ(ibv_destroy_qp(end.qp), 0);
  };
  const std::jthread other(work, 8192);
  work(0);
}

TEST_F(Sound, APostHandsDataToTheThreadThatPolls) {
  make_ends();
  post_receive(b_, sge(64, 64));
  long handed = 0;
  const std::jthread sender([&] {
    handed = 7;
    EXPECT_EQ(post(a_, IBV_WR_SEND, sge(0, 64)), 0);
  });
  ASSERT_EQ(next_completion(b_.cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(handed, 7);
  EXPECT_EQ(std::memcmp(memory_.data(), &memory_[64], 64), 0);
}

TEST_F(Sound, ACallHandsDataToTheThreadThatGetsItsEvent) {
  rdma_event_channel* channel = rdma_create_event_channel();
  rdma_cm_id* id = nullptr;
  ASSERT_EQ(rdma_create_id(channel, &id, nullptr, RDMA_PS_TCP), 0);
  long handed = 0;
  std::jthread resolver([&] {
    sockaddr_in peer{AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}, {}};
    handed = 7;
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, reinterpret_cast<sockaddr*>(&peer), 2000), 0);
  });
  rdma_cm_event* event = nullptr;
  ASSERT_EQ(rdma_get_cm_event(channel, &event), 0);
  EXPECT_EQ(handed, 7);
  resolver.join();
  EXPECT_EQ(rdma_ack_cm_event(event), 0);
  EXPECT_EQ(rdma_destroy_id(id), 0);
  rdma_destroy_event_channel(channel);
}

TEST_F(Sound, AChannelMayBeKeptToTheEnd) {
  static const rdma_event_channel* const kKept = rdma_create_event_channel();
  EXPECT_NE(kKept, nullptr);
}

TEST_F(Sound, OneSidedRequests) {
  make_ends();
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ})
    EXPECT_EQ(run(opcode, sge(0, 3000), address(4096), mr_->rkey), IBV_WC_SUCCESS);
}

TEST_F(Sound, BytesThatWereNeverSetMayBeSent) {
  constexpr std::uint32_t kBytes = 3000;
  const auto unset = std::make_unique_for_overwrite<std::array<char, kBytes>>();
  ibv_mr* region = ibv_reg_mr(pd_, unset.get(), kBytes, kAllAccess);
  const ibv_sge all{reinterpret_cast<std::uintptr_t>(unset.get()), kBytes, region->lkey};
  make_ends();
  send(a_, all, b_, sge(4096, kBytes));
  send(a_, sge(0, kBytes), b_, all);
  EXPECT_EQ(std::memcmp(unset.get(), memory_.data(), kBytes), 0);
  EXPECT_EQ(ibv_dereg_mr(region), 0);
}

TEST_F(Sound, MemoryMayBeGivenBackBeforeItIsDeregistered) {
  void* pages = mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  void* block = std::malloc(100);
  std::array regions{ibv_reg_mr(pd_, pages, 8192, kAllAccess),
                     ibv_reg_mr(pd_, block, 100, kAllAccess), static_cast<ibv_mr*>(nullptr)};
  std::thread([&] {
    std::array<char, 100> on_stack{};
    regions[2] = ibv_reg_mr(pd_, on_stack.data(), on_stack.size(), kAllAccess);
  }).join();
  EXPECT_EQ(munmap(pages, 8192), 0);
  std::free(block);
  for (ibv_mr* region : regions) EXPECT_EQ(ibv_dereg_mr(region), 0);
}

TEST_F(Forking, AChildMayStartAThreadAndExit) {
  std::fflush(nullptr);
  const pid_t child = fork();
  if (child == 0) {
    std::thread([] {}).join();
    std::exit(0);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

TEST_F(Faulty, RaceAfterAPost) {
  make_ends();
  post_receive(b_, sge(64, 64));
  long raced = 0;
  Turn written;
  const std::jthread sender([&] {
    EXPECT_EQ(post(a_, IBV_WR_SEND, sge(0, 64)), 0);
    raced = 7;
    written.pass();
  });
  written.await();
  ASSERT_EQ(next_completion(b_.cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(raced, 7);
}

TEST_F(Faulty, RaceAcrossEmptyPolls) {
  make_ends();
  ibv_wc completion{};
  long raced = 0;
  Turn polled;
  const std::jthread writer([&] {
    ibv_wc none{};
    raced = 7;
    EXPECT_EQ(ibv_poll_cq(a_.cq, 1, &none), 0);
    polled.pass();
  });
  polled.await();
  EXPECT_EQ(ibv_poll_cq(b_.cq, 1, &completion), 0);
  EXPECT_EQ(raced, 7);
}

TEST_F(Faulty, LongSendOfFreedMemory) {
  constexpr std::uint32_t kBytes = 3000;
  make_ends();
  auto message = std::make_unique<std::array<char, kBytes>>();
  const ibv_sge all{reinterpret_cast<std::uintptr_t>(message.get()), kBytes,
                    ibv_reg_mr(pd_, message.get(), kBytes, kAllAccess)->lkey};
  message.reset();
  send(a_, all, b_, sge(4096, kBytes));
}

// On a thread that ends, so that no stale copy of the pointer is left on a stack.
TEST_F(Faulty, Leak) {
  std::thread([] { EXPECT_NE(std::malloc(4321), nullptr); }).join();  // NOLINT(*-unix.Malloc)
}

}  // namespace
}  // namespace manaq::test
