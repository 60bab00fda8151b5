// Each test needs the settings that tests/verbs/programs/safety_test.cpp gives it.
#include <arpa/inet.h>
#include <rdma/rdma_cma.h>

#include <cerrno>
#include <iostream>
#include <vector>

#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

class Injected : public Verbs {
 protected:
  // Of five WRITEs that are posted at once.
  std::vector<ibv_wc_status> statuses() {
    make_ends();
    for (std::size_t i = 0; i < 5; ++i)
      EXPECT_EQ(post(a_, IBV_WR_RDMA_WRITE, sge(200, 1), address(i), mr_->rkey), 0);
    std::vector<ibv_wc_status> all(5);
    for (ibv_wc_status& status : all) status = next_completion(a_.cq).status;
    return all;
  }
};

constexpr ibv_wc_status kDone = IBV_WC_SUCCESS;
constexpr ibv_wc_status kFlushed = IBV_WC_WR_FLUSH_ERR;

TEST_F(Injected, ThirdRegistration) {
  for (const int call : {2, 3, 4}) {
    errno = 0;
    EXPECT_EQ(ibv_reg_mr(pd_, memory_.data(), 8, 0) == nullptr, call == 3);
    EXPECT_EQ(errno, call == 3 ? ENOMEM : 0);
  }
}

TEST_F(Injected, ThirdPost) {
  make_ends();
  for (const int call : {1, 2, 3, 4})
    EXPECT_EQ(post(a_, IBV_WR_RDMA_WRITE, sge(0, 1), address(1), mr_->rkey),
              call == 3 ? ENOMEM : 0);
}

TEST_F(Injected, QpAtThirdRequest) {
  EXPECT_EQ(statuses(), (std::vector{kDone, kDone, IBV_WC_RETRY_EXC_ERR, kFlushed, kFlushed}));
  EXPECT_EQ(std::vector(&memory_[0], &memory_[5]), (std::vector<std::uint8_t>{200, 200, 2, 3, 4}));
  EXPECT_EQ(statuses(), std::vector(5, kDone));
}

TEST_F(Injected, DeviceAtThirdRequest) {
  EXPECT_EQ(statuses(), (std::vector{kDone, kDone, kFlushed, kFlushed, kFlushed}));
  EXPECT_EQ(next_event(context_).event_type, IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(ibv_alloc_pd(context_), nullptr);
  TearDown();
  SetUp();
  EXPECT_EQ(statuses(), std::vector(5, kDone));
}

// It prints the calls that fail, and makes each again.
TEST_F(Injected, Connecting) {
  const auto call = [](const char* name, const auto& once) {
    if (once() == 0) return;
    EXPECT_EQ(errno, ENOMEM);
    std::cout << "failed: " << name << '\n';
    EXPECT_EQ(once(), 0);
  };
  rdma_event_channel* events = rdma_create_event_channel();
  const auto take = [&](rdma_cm_event_type type) {
    rdma_cm_event* event = nullptr;
    if (rdma_get_cm_event(events, &event) != 0) _exit(2);
    EXPECT_EQ(event->event, type);
    rdma_cm_id* id = event->id;
    rdma_ack_cm_event(event);
    return id;
  };
  sockaddr_in local{AF_INET, htons(7471), {htonl(INADDR_LOOPBACK)}, {}};
  auto* address = reinterpret_cast<sockaddr*>(&local);
  rdma_cm_id* server = nullptr;
  rdma_cm_id* client = nullptr;
  rdma_conn_param offer{};
  offer.qp_num = 100;
  for (rdma_cm_id** id : {&server, &client})
    call("rdma_create_id", [&] { return rdma_create_id(events, id, nullptr, RDMA_PS_TCP); });
  call("rdma_bind_addr", [&] { return rdma_bind_addr(server, address); });
  call("rdma_listen", [&] { return rdma_listen(server, 0); });
  call("rdma_resolve_addr", [&] { return rdma_resolve_addr(client, nullptr, address, 2000); });
  take(RDMA_CM_EVENT_ADDR_RESOLVED);
  call("rdma_resolve_route", [&] { return rdma_resolve_route(client, 2000); });
  take(RDMA_CM_EVENT_ROUTE_RESOLVED);
  call("rdma_connect", [&] { return rdma_connect(client, &offer); });
  rdma_cm_id* request = take(RDMA_CM_EVENT_CONNECT_REQUEST);
  ++offer.qp_num;
  call("rdma_accept", [&] { return rdma_accept(request, &offer); });
  take(RDMA_CM_EVENT_CONNECT_RESPONSE);
}

}  // namespace
}  // namespace manaq::test
