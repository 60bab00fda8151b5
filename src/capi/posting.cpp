// The hot path. A C request has the layout of a C++ one, so no array is converted.
#include <cstddef>

#include "base/bytes.hpp"
#include "capi/handles.hpp"

namespace manaq::capi {
namespace {

// No constant expression can tell that a span has its pointer first. The tests do.
static_assert(sizeof(std::span<const ibv_sge>) == sizeof(const ibv_sge*) + sizeof(std::size_t));

static_assert(sizeof(manaq_recv_wr) == sizeof(RecvRequest) &&
              offsetof(manaq_recv_wr, wr_id) == offsetof(RecvRequest, wr_id) &&
              offsetof(manaq_recv_wr, sg_list) == offsetof(RecvRequest, sges));

static_assert(sizeof(manaq_send_wr) == sizeof(SendRequest) &&
              offsetof(manaq_send_wr, wr_id) == offsetof(SendRequest, wr_id) &&
              offsetof(manaq_send_wr, sg_list) == offsetof(SendRequest, sges) &&
              offsetof(manaq_send_wr, opcode) == offsetof(SendRequest, opcode) &&
              offsetof(manaq_send_wr, send_flags) == offsetof(SendRequest, flags) &&
              offsetof(manaq_send_wr, imm_data) == offsetof(SendRequest, imm_data) &&
              offsetof(manaq_send_wr, reserved) == offsetof(SendRequest, access) &&
              offsetof(manaq_send_wr, remote_addr) == offsetof(SendRequest, remote.address) &&
              offsetof(manaq_send_wr, rkey) == offsetof(SendRequest, remote.rkey) &&
              offsetof(manaq_send_wr, to.vector) == offsetof(SendRequest, to.vector) &&
              offsetof(manaq_send_wr, to.qpn) == offsetof(SendRequest, to.qpn) &&
              offsetof(manaq_send_wr, to.qkey) == offsetof(SendRequest, to.qkey) &&
              offsetof(manaq_send_wr, compare_add) == offsetof(SendRequest, compare_add) &&
              offsetof(manaq_send_wr, swap) == offsetof(SendRequest, swap));

static_assert(MANAQ_POST_OK == raw(PostStatus::ok) &&
              MANAQ_POST_QUEUE_FULL == raw(PostStatus::queue_full) &&
              MANAQ_POST_WRONG_STATE == raw(PostStatus::wrong_state) &&
              MANAQ_POST_BAD_OPCODE == raw(PostStatus::bad_opcode) &&
              MANAQ_POST_BAD_FLAGS == raw(PostStatus::bad_flags) &&
              MANAQ_POST_TOO_MANY_SGES == raw(PostStatus::too_many_sges) &&
              MANAQ_POST_MESSAGE_TOO_LONG == raw(PostStatus::message_too_long) &&
              MANAQ_POST_BAD_DESTINATION == raw(PostStatus::bad_destination) &&
              MANAQ_POST_BAD_LENGTH == raw(PostStatus::bad_length));

static_assert(MANAQ_GRH_BYTES == kGrhBytes && MANAQ_MULTICAST_QPN == kMulticastQpn);

manaq_posted posted_for_c(Posted posted) noexcept { return {posted.count, raw(posted.status)}; }

}  // namespace
}  // namespace manaq::capi

manaq_posted manaq_post_send(manaq_qp* qp, const manaq_send_wr* requests, size_t count) {
  const std::span batch(reinterpret_cast<const manaq::SendRequest*>(requests), count);
  return manaq::capi::posted_for_c(qp->queues.post_send(batch));
}

manaq_posted manaq_post_recv(manaq_qp* qp, const manaq_recv_wr* requests, size_t count) {
  const std::span batch(reinterpret_cast<const manaq::RecvRequest*>(requests), count);
  return manaq::capi::posted_for_c(qp->queues.post_recv(batch));
}

manaq_posted manaq_post_srq_recv(manaq_srq* srq, const manaq_recv_wr* requests, size_t count) {
  const std::span batch(reinterpret_cast<const manaq::RecvRequest*>(requests), count);
  return manaq::capi::posted_for_c(srq->queue.post_recv(batch));
}

size_t manaq_poll(manaq_cq* cq, ibv_wc* completions, size_t capacity) {
  return cq->queue.poll({completions, capacity});
}
