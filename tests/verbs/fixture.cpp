#include "verbs/fixture.hpp"

#include <fcntl.h>
#include <poll.h>

#include <chrono>
#include <cstdlib>
#include <stdexcept>
#include <system_error>

namespace manaq::test {
namespace {

constexpr int kEventPatienceMs = 20'000;

const bool kIsConfigured =
    setenv("MANAQ_PORT_KIND", "none", 1) == 0 && setenv("MANAQ_LOG_LEVEL", "error", 1) == 0;

}  // namespace

void bring_up(ibv_qp* qp, const ibv_ah_attr& way, std::uint32_t peer, ibv_qp_state last) {
  const bool rc = qp->qp_type == IBV_QPT_RC;
  const bool ud = qp->qp_type == IBV_QPT_UD;
  ibv_qp_attr wanted{};
  wanted.port_num = 1;
  wanted.qp_access_flags = kAllAccess;
  wanted.qkey = kTestQkey;
  wanted.ah_attr = way;
  wanted.path_mtu = IBV_MTU_1024;
  wanted.dest_qp_num = peer;
  wanted.rq_psn = wanted.sq_psn = 0x7F12'3456;  // of which 24 bits count
  wanted.max_rd_atomic = wanted.max_dest_rd_atomic = 4;
  wanted.min_rnr_timer = 1;
  wanted.timeout = 18;
  wanted.retry_cnt = wanted.rnr_retry = 7;
  const auto step = [&](ibv_qp_state state, int mask) {
    wanted.qp_state = state;
    ASSERT_EQ(ibv_modify_qp(qp, &wanted, IBV_QP_STATE | mask), 0);
    ASSERT_EQ(qp->state, state);
  };
  step(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | (ud ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
  step(IBV_QPS_RTR, (ud ? 0 : IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN) |
                        (rc ? IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER : 0));
  if (last == IBV_QPS_RTR) return;
  step(IBV_QPS_RTS, IBV_QP_SQ_PSN | (rc ? IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                              IBV_QP_MAX_QP_RD_ATOMIC
                                        : 0));
}

ibv_context* open_verbs() {
  ibv_device** devices = ibv_get_device_list(nullptr);
  ibv_context* context = devices[0] != nullptr ? ibv_open_device(devices[0]) : nullptr;
  ibv_free_device_list(devices);
  return context;
}

bool readable(int fd, int milliseconds) {
  pollfd watched{.fd = fd, .events = POLLIN, .revents = 0};
  return poll(&watched, 1, milliseconds) == 1;
}

bool becomes_readable(int fd) { return readable(fd, kEventPatienceMs); }

void make_non_blocking(int fd) { ASSERT_EQ(fcntl(fd, F_SETFL, O_NONBLOCK), 0); }

ibv_wc next_completion(ibv_cq* cq) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::milliseconds(kEventPatienceMs);
  for (ibv_wc completion{}; std::chrono::steady_clock::now() < limit;) {
    if (ibv_poll_cq(cq, 1, &completion) == 1) return completion;
  }
  throw std::runtime_error("no completion came");
}

ibv_async_event next_event(ibv_context* context) {
  ibv_async_event event{};
  if (!becomes_readable(context->async_fd) || ibv_get_async_event(context, &event) != 0)
    throw std::runtime_error("no event came");
  ibv_ack_async_event(&event);
  return event;
}

int move_to(ibv_qp* qp, ibv_qp_state state) {
  ibv_qp_attr wanted{};
  wanted.qp_state = state;
  return ibv_modify_qp(qp, &wanted, IBV_QP_STATE);
}

void Verbs::SetUp() {
  ASSERT_TRUE(kIsConfigured);
  for (std::size_t i = 0; i < memory_.size(); ++i) memory_[i] = static_cast<std::uint8_t>(i % 251);
  ASSERT_NE(context_ = open_verbs(), nullptr);
  ASSERT_NE(pd_ = ibv_alloc_pd(context_), nullptr);
  ASSERT_NE(mr_ = ibv_reg_mr(pd_, memory_.data(), memory_.size(), kAllAccess), nullptr);
  ASSERT_NE(channel_ = ibv_create_comp_channel(context_), nullptr);
}

void Verbs::TearDown() { EXPECT_EQ(ibv_close_device(context_), 0); }

End Verbs::make_end(const Shape& shape) {
  ibv_cq* cq =
      shape.cq != nullptr ? shape.cq : ibv_create_cq(context_, shape.cqe, this, channel_, 0);
  ibv_qp_init_attr_ex wanted{};
  wanted.send_cq = wanted.recv_cq = cq;
  ibv_device_attr device{};
  EXPECT_EQ(ibv_query_device(context_, &device), 0);
  const std::uint32_t sges = device.max_sge > 1 ? 2 : 1;
  wanted.cap = {shape.depth, shape.depth, sges, 1, shape.inline_bytes};
  wanted.qp_type = shape.type;
  wanted.srq = shape.srq;
  wanted.pd = pd_;
  wanted.send_ops_flags = shape.operations;
  wanted.comp_mask =
      IBV_QP_INIT_ATTR_PD | (shape.operations != 0 ? IBV_QP_INIT_ATTR_SEND_OPS_FLAGS : 0);
  ibv_qp* qp = ibv_create_qp_ex(context_, &wanted);
  if (qp == nullptr) throw std::system_error(errno, std::generic_category(), "ibv_create_qp_ex");
  return {cq, qp};
}

void Verbs::make_ends(const Shape& shape) {
  a_ = make_end(shape);
  Shape other = shape;
  other.cq = nullptr;
  b_ = make_end(other);
  bring_up(a_.qp, way_to_self(), b_.qp->qp_num);
  bring_up(b_.qp, way_to_self(), a_.qp->qp_num);
}

ibv_ah_attr Verbs::way_to_self(std::uint8_t gid_index) const {
  ibv_ah_attr way{};
  EXPECT_EQ(ibv_query_gid(context_, 1, gid_index, &way.grh.dgid), 0);
  way.grh.sgid_index = gid_index;
  way.grh.hop_limit = way.is_global = way.port_num = 1;
  return way;
}

std::uint64_t Verbs::address(std::size_t offset) const {
  return reinterpret_cast<std::uintptr_t>(&memory_.at(offset));
}

ibv_sge Verbs::sge(std::size_t offset, std::uint32_t length) const {
  return {address(offset), length, mr_->lkey};
}

void Verbs::post_receive(const End& end, ibv_sge into, std::uint64_t wr_id) {
  ibv_recv_wr request{wr_id, nullptr, &into, 1};
  ibv_recv_wr* bad = nullptr;
  ASSERT_EQ(ibv_post_recv(end.qp, &request, &bad), 0);
}

int Verbs::post(const End& end, ibv_wr_opcode opcode, ibv_sge local, std::uint64_t remote,
                std::uint32_t rkey) {
  ibv_send_wr request{};
  request.sg_list = &local;
  request.num_sge = 1;
  request.opcode = opcode;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.rdma = {remote, rkey};
  ibv_send_wr* bad = nullptr;
  return ibv_post_send(end.qp, &request, &bad);
}

ibv_wc_status Verbs::run(ibv_wr_opcode opcode, ibv_sge local, std::uint64_t remote,
                         std::uint32_t rkey) const {
  EXPECT_EQ(post(a_, opcode, local, remote, rkey), 0);
  return next_completion(a_.cq).status;
}

}  // namespace manaq::test
