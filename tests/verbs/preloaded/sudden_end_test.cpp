// These fork, most before the device is open, so each needs a process of its own.
#include <rdma/rdma_cma.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <string_view>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

pid_t in_child(bool (*succeeds)()) {
  const pid_t child = fork();
  if (child == 0) _exit(succeeds() ? 0 : 1);
  return child;
}

int status_of(pid_t child) {
  int status = -1;
  EXPECT_EQ(waitpid(child, &status, 0), child);
  return status;
}

rdma_cm_id* endpoint(int flags) {
  rdma_addrinfo hints{};
  hints.ai_flags = flags;
  hints.ai_port_space = RDMA_PS_TCP;
  rdma_addrinfo* found = nullptr;
  rdma_cm_id* id = nullptr;
  if (rdma_getaddrinfo("127.0.0.1", "7471", &hints, &found) != 0 ||
      rdma_create_ep(&id, found, nullptr, nullptr) != 0)
    _exit(2);
  return id;
}

class SuddenEnd : public Verbs {
 protected:
  void SetUp() override {
    std::array<int, 2> ends{};
    ASSERT_EQ(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends.data()), 0);
    child_ = fork();
    line_ = ends[child_ == 0 ? 0 : 1];
    close(ends[child_ == 0 ? 1 : 0]);
    Verbs::SetUp();
    a_ = make_end();
    const auto [way, qp_num] = exchange(Address{way_to_self(), a_.qp->qp_num});
    bring_up(a_.qp, way, qp_num);
    post_receive(a_, sge(100, 8));
    exchange('r');
  }

  pid_t child_ = -1;

 private:
  struct Address {
    ibv_ah_attr way;
    std::uint32_t qp_num;
  };

  template <class Value>
  Value exchange(Value value) const {
    EXPECT_EQ(write(line_, &value, sizeof value), sizeof value);
    EXPECT_EQ(read(line_, &value, sizeof value), sizeof value);
    return value;
  }

  int line_ = -1;
};

// The receiver has just sent, so an adapter that saves packets would expect it to send again.
TEST_F(SuddenEnd, AReceiverMayExitRightAfterItsPoll) {
  if (child_ == 0) {
    ibv_wc completion{};
    post(a_, IBV_WR_SEND, sge(0, 8));
    do {
      completion = next_completion(a_.cq);
    } while (completion.status == IBV_WC_SUCCESS && completion.opcode != IBV_WC_RECV);
    _exit(completion.status);
  }
  ASSERT_EQ(next_completion(a_.cq).status, IBV_WC_SUCCESS);
  EXPECT_EQ(run(IBV_WR_SEND, sge(0, 8), 0, 0), IBV_WC_SUCCESS);
  EXPECT_EQ(status_of(child_), 0);
}

using Forked = Verbs;

// Each generation has the device of its parent open, and unmaps memory that it has registered.
TEST_F(Forked, EachGenerationHasItsOwnDeviceAndAddress) {
  for (int generation = 0; generation < 3; ++generation) {
    make_ends();
    void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    const ibv_mr* region = ibv_reg_mr(pd_, page, 4096, kAllAccess);
    ASSERT_EQ(munmap(page, 4096), 0);
    const auto write = [&] {
      return run(IBV_WR_RDMA_WRITE, sge(0, 8), reinterpret_cast<std::uintptr_t>(page),
                 region->rkey);
    };
    EXPECT_EQ(write(), IBV_WC_SUCCESS);
    EXPECT_EQ(way_to_self().grh.dgid.raw[15], generation + 1);
    const pid_t child = generation < 2 ? fork() : -1;
    if (child == 0) {
      EXPECT_EQ(ibv_alloc_pd(context_), nullptr);
      SetUp();
      continue;
    }
    if (child > 0) {
      EXPECT_EQ(status_of(child), 0);
    }
    EXPECT_EQ(write(), IBV_WC_SUCCESS);
    if (generation == 0) return;
    _exit(HasFailure() ? 1 : 0);
  }
}

// Each end is a new process, since only the first message to a peer has to wait for anything.
TEST(SuddenRejection, AListenerMayExitRightAfterItRejects) {
  cpu_set_t one{};
  CPU_SET(sched_getcpu(), &one);
  ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
  for (int round = 0; round < 8; ++round) {
    const pid_t server = in_child([] {
      rdma_cm_id* listener = endpoint(RAI_PASSIVE);
      rdma_cm_id* request = nullptr;
      return rdma_listen(listener, 1) == 0 && rdma_get_request(listener, &request) == 0 &&
             rdma_reject(request, "no", 3) == 0;
    });
    const pid_t client = in_child([] {
      constexpr int kNoListener = 8;
      for (;;) {
        rdma_cm_id* id = endpoint(0);
        rdma_conn_param offer{};
        offer.qp_num = 2;
        if (rdma_connect(id, &offer) == 0 || id->event->event != RDMA_CM_EVENT_REJECTED)
          return false;
        if (id->event->status != kNoListener)
          return std::string_view(static_cast<const char*>(id->event->param.conn.private_data)) ==
                 "no";
      }
    });
    EXPECT_EQ(status_of(server), 0);
    EXPECT_EQ(status_of(client), 0);
  }
}

}  // namespace
}  // namespace manaq::test
