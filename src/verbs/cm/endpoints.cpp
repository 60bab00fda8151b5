// An id's own QP, and the endpoint calls, which are shorthands for the others.
#include <rdma/rdma_verbs.h>

#include <algorithm>

#include "base/fail.hpp"
#include "verbs/cm/id.hpp"
#include "verbs/cm/ucma_bridge.hpp"
#include "verbs/queue_pair.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateIdQp = "create an id's QP";

void add_cq(Id& id, std::uint32_t entries, ibv_comp_channel*& channel, ibv_cq*& cq) {
  channel = ibv_create_comp_channel(id.verbs);
  if (channel != nullptr)
    cq = ibv_create_cq(id.verbs, static_cast<int>(std::max(entries, 1U)), &id, channel, 0);
  if (cq == nullptr) fail_with_errno(kCreateIdQp);
}

void add_qp(Id& id, ibv_qp_init_attr_ex& wanted) {
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) == 0 || wanted.pd == nullptr) wanted.pd = id.pd;
  wanted.comp_mask |= IBV_QP_INIT_ATTR_PD;
  require(wanted.pd->context == id.verbs, kCreateIdQp, "the PD belongs to another context");
  if (wanted.srq == nullptr) wanted.srq = id.srq;
  const std::uint32_t receives = wanted.srq != nullptr
                                     ? Srq::of(wanted.srq).native().options().max_wr
                                     : wanted.cap.max_recv_wr;
  if (wanted.recv_cq == nullptr) add_cq(id, receives, id.recv_cq_channel, id.recv_cq);
  if (wanted.send_cq == nullptr) add_cq(id, wanted.cap.max_send_wr, id.send_cq_channel, id.send_cq);
  if (wanted.recv_cq == nullptr) wanted.recv_cq = id.recv_cq;
  if (wanted.send_cq == nullptr) wanted.send_cq = id.send_cq;
  id.qp = ibv_create_qp_ex(id.verbs, &wanted);
  if (id.qp == nullptr) fail_with_errno(kCreateIdQp);
  move_qp(id, *id.qp, IBV_QPS_INIT);
  if (id.is_datagram()) {
    move_qp(id, *id.qp, IBV_QPS_RTR);
    move_qp(id, *id.qp, IBV_QPS_RTS);
  }
  id.pd = wanted.pd;
}

int prepare_passive(Id& id, const rdma_addrinfo& info, ibv_pd* pd, const ibv_qp_init_attr* wanted) {
  if (rdma_bind_addr(&id, info.ai_src_addr) != 0) return -1;
  if (pd != nullptr) id.pd = pd;
  if (wanted == nullptr) return 0;
  id.qp_for_requests = *wanted;
  id.qp_for_requests->qp_type = id.qp_type;
  return 0;
}

int prepare_active(Id& id, const rdma_addrinfo& info, ibv_pd* pd, ibv_qp_init_attr* wanted) {
  if (rdma_resolve_addr(&id, info.ai_src_addr, info.ai_dst_addr, 0) != 0) return -1;
  if (rdma_resolve_route(&id, 0) != 0) return -1;
  if (wanted == nullptr) return 0;
  wanted->qp_type = id.qp_type;
  return rdma_create_qp(&id, pd, wanted);
}

}  // namespace

// A call that succeeds leaves `errno` alone, so cleaning up after a failure keeps its cause.
extern "C" {

int rdma_create_qp_ex(rdma_cm_id* id, ibv_qp_init_attr_ex* qp_init_attr) {
  const auto check = [&] {
    require(id->verbs != nullptr, kCreateIdQp, "the id has no address yet");
    require(id->qp == nullptr, kCreateIdQp, "it has one");
  };
  if (minus_one_on_error(check) != 0) return -1;

  ibv_qp_init_attr_ex wanted = *qp_init_attr;
  const int result = minus_one_on_error([&] { add_qp(Id::of(id), wanted); });
  if (result == 0) *qp_init_attr = wanted;
  if (result != 0) rdma_destroy_qp(id);
  return result;
}

int rdma_create_qp(rdma_cm_id* id, ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  ibv_qp_init_attr_ex wanted = extended(*qp_init_attr, pd);
  if (rdma_create_qp_ex(id, &wanted) != 0) return -1;
  qp_init_attr->send_cq = wanted.send_cq;
  qp_init_attr->recv_cq = wanted.recv_cq;
  qp_init_attr->cap = wanted.cap;
  return 0;
}

void rdma_destroy_qp(rdma_cm_id* id) {
  if (id->qp != nullptr) ibv_destroy_qp(std::exchange(id->qp, nullptr));
  for (ibv_cq** cq : {&id->recv_cq, &id->send_cq}) {
    if (*cq != nullptr) ibv_destroy_cq(std::exchange(*cq, nullptr));
  }
  for (ibv_comp_channel** channel : {&id->recv_cq_channel, &id->send_cq_channel}) {
    if (*channel != nullptr) ibv_destroy_comp_channel(std::exchange(*channel, nullptr));
  }
}

int rdma_create_srq_ex(rdma_cm_id* id, ibv_srq_init_attr_ex* attr) {
  constexpr const char* kAction = "create an id's SRQ";
  return minus_one_on_error([&] {
    require(id->verbs != nullptr && id->srq == nullptr, kAction, "it has one, or no address yet");
    if ((attr->comp_mask & IBV_SRQ_INIT_ATTR_PD) == 0 || attr->pd == nullptr) attr->pd = id->pd;
    attr->comp_mask |= IBV_SRQ_INIT_ATTR_PD;
    id->srq = ibv_create_srq_ex(id->verbs, attr);
    if (id->srq == nullptr) fail_with_errno(kAction);
    id->pd = attr->pd;
  });
}

int rdma_create_srq(rdma_cm_id* id, ibv_pd* pd, ibv_srq_init_attr* attr) {
  ibv_srq_init_attr_ex wanted{};
  wanted.srq_context = attr->srq_context;
  wanted.attr = attr->attr;
  wanted.comp_mask = IBV_SRQ_INIT_ATTR_PD;
  wanted.pd = pd;
  const int result = rdma_create_srq_ex(id, &wanted);
  attr->attr = wanted.attr;
  return result;
}

void rdma_destroy_srq(rdma_cm_id* id) {
  if (id->srq != nullptr) ibv_destroy_srq(std::exchange(id->srq, nullptr));
}

int rdma_create_ep(rdma_cm_id** id, rdma_addrinfo* res, ibv_pd* pd,
                   ibv_qp_init_attr* qp_init_attr) {
  rdma_cm_id* made = nullptr;
  if (rdma_create_id(nullptr, &made, nullptr, static_cast<rdma_port_space>(res->ai_port_space)) !=
      0)
    return -1;
  const int result = (res->ai_flags & RAI_PASSIVE) != 0
                         ? prepare_passive(Id::of(made), *res, pd, qp_init_attr)
                         : prepare_active(Id::of(made), *res, pd, qp_init_attr);
  if (result == 0) *id = made;
  if (result != 0) rdma_destroy_ep(made);
  return result;
}

void rdma_destroy_ep(rdma_cm_id* id) {
  rdma_destroy_qp(id);
  rdma_destroy_srq(id);
  rdma_destroy_id(id);
}

int rdma_get_request(rdma_cm_id* listen, rdma_cm_id** id) {
  Id& listener = Id::of(listen);
  const auto check = [&] {
    require(listener.is_synchronous() && listener.step == Id::Step::listening, "get a request",
            "the id is not a synchronous listener");
  };
  if (minus_one_on_error(check) != 0 || complete(listener) != 0) return -1;
  if (listener.event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
    errno = ENODEV;
    return -1;
  }
  rdma_cm_id* requested = listener.event->id;
  requested->event = std::exchange(listener.event, nullptr);
  if (std::optional<ibv_qp_init_attr> wanted = listener.qp_for_requests;
      wanted && rdma_create_qp(requested, listener.pd, &*wanted) != 0) {
    rdma_destroy_id(requested);
    return -1;
  }
  *id = requested;
  return 0;
}

}  // extern "C"
}  // namespace manaq::verbs
