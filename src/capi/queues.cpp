// Completion queues, shared receive queues and queue pairs.
#include "base/bytes.hpp"
#include "capi/calls.hpp"
#include "capi/handles.hpp"

namespace manaq::capi {
namespace {

static_assert(MANAQ_WANT_NO == raw(Want::no) && MANAQ_WANT_PREFERRED == raw(Want::preferred) &&
              MANAQ_WANT_REQUIRED == raw(Want::required));

Want want_from(const Call& call, const manaq_want& want, std::string_view name) {
  const auto number = number_in(want);
  if (number < MANAQ_WANT_NO || number > MANAQ_WANT_REQUIRED)
    call.refuse(fmt::format("`{}` is {}, which is no manaq_want", name, number));
  return static_cast<Want>(number);
}

QueuePairOptions options_from(const Call& call, const manaq_qp_options& given) {
  QueuePairOptions options{.sq_sig_all = given.sq_sig_all,
                           .max_inline_data = given.max_inline_data,
                           .fixed_wqes = want_from(call, given.fixed_wqes, "fixed_wqes"),
                           .out_of_order = want_from(call, given.out_of_order, "out_of_order"),
                           .detailed_events = given.detailed_events};
  if (given.type != 0) options.type = given.type;
  if (given.max_send_wr != 0) options.max_send_wr = given.max_send_wr;
  if (given.max_recv_wr != 0) options.max_recv_wr = given.max_recv_wr;
  if (given.max_send_sge != 0) options.max_send_sge = given.max_send_sge;
  if (given.max_recv_sge != 0) options.max_recv_sge = given.max_recv_sge;
  return options;
}

ConnectOptions options_from(const Call& call, const manaq_connect_options& given) {
  const ConnectOptions usual;
  const auto code = [&](int value, std::string_view name) {
    return call.option<std::uint8_t>(value, name);
  };
  return {.psn = given.psn,
          .access = call.option<unsigned>(given.access, "access").value_or(usual.access),
          .path_mtu = call.path_mtu(given.path_mtu),
          .max_rd_atomic = code(given.max_rd_atomic, "max_rd_atomic"),
          .timeout = code(given.timeout, "timeout").value_or(usual.timeout),
          .retry_cnt = code(given.retry_cnt, "retry_cnt").value_or(usual.retry_cnt),
          .rnr_retry = code(given.rnr_retry, "rnr_retry").value_or(usual.rnr_retry),
          .min_rnr_timer = code(given.min_rnr_timer, "min_rnr_timer").value_or(usual.min_rnr_timer),
          .pkey_index = given.pkey_index};
}

// Connecting or activating it gives these attributes their values.
void move_to_init(QueuePair& queues) {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_INIT;
  attributes.port_num = 1;
  queues.modify(attributes,
                IBV_QP_STATE | IBV_QP_PORT | IBV_QP_PKEY_INDEX |
                    (queues.options().type == IBV_QPT_UD ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS));
}

}  // namespace
}  // namespace manaq::capi

using manaq::capi::attempt;
using manaq::capi::Call;
using manaq::capi::create;

int manaq_cq_create(manaq_context* context, uint32_t min_entries, manaq_cq** cq) {
  return create("create a completion queue", cq, [&](const Call& call) {
    const auto& shared = call.given(context, "context").shared;
    return manaq_cq{{shared->context, min_entries}, shared};
  });
}

void manaq_cq_destroy(manaq_cq* cq) { manaq::capi::destroy(cq); }

void manaq_cq_arm(manaq_cq* cq) { cq->queue.arm(); }

uint32_t manaq_cq_entries(const manaq_cq* cq) { return cq->queue.entries(); }

bool manaq_cq_overflowed(const manaq_cq* cq) { return cq->queue.overflowed(); }

int manaq_srq_create(manaq_pd* pd, manaq_context* context, uint32_t max_wr, uint32_t max_sge,
                     manaq_srq** srq) {
  return create("create a shared receive queue", srq, [&](const Call& call) {
    return manaq_srq{{call.given(pd, "pd").domain,
                      call.given(context, "context").shared->context,
                      {.max_wr = max_wr, .max_sge = max_sge}}};
  });
}

void manaq_srq_destroy(manaq_srq* srq) { manaq::capi::destroy(srq); }

uint32_t manaq_srq_number(const manaq_srq* srq) { return srq->queue.number(); }

int manaq_srq_set_limit(manaq_srq* srq, uint32_t limit) {
  return attempt("set the limit of a shared receive queue",
                 [&](const Call& call) { call.given(srq, "srq").queue.set_limit(limit); });
}

int manaq_qp_create(manaq_pd* pd, manaq_cq* send_cq, manaq_cq* recv_cq,
                    const manaq_qp_options* options, manaq_qp** qp) {
  return create("create a queue pair", qp, [&](const Call& call) {
    const manaq::ProtectionDomain& domain = call.given(pd, "pd").domain;
    const manaq::CompletionQueue& sends = call.given(send_cq, "send_cq").queue;
    const manaq::CompletionQueue& receives = call.given(recv_cq, "recv_cq").queue;
    const manaq_qp_options given = manaq::capi::or_defaults(options);
    const manaq::QueuePairOptions wanted = manaq::capi::options_from(call, given);
    manaq_qp made{given.srq != nullptr
                      ? manaq::QueuePair(domain, sends, receives, given.srq->queue, wanted)
                      : manaq::QueuePair(domain, sends, receives, wanted),
                  send_cq->context, given.srq};
    manaq::capi::move_to_init(made.queues);
    return made;
  });
}

void manaq_qp_destroy(manaq_qp* qp) {
  if (qp != nullptr) manaq::capi::end_connection(*qp);
  manaq::capi::destroy(qp);
}

int manaq_qp_connect(manaq_qp* qp, const char* peer_address, uint32_t peer_qpn,
                     const manaq_connect_options* options) {
  return attempt("connect a queue pair", [&](const Call& call) {
    const manaq_connect_options given = manaq::capi::or_defaults(options);
    const manaq::Peer peer{
        .address = manaq::IpAddress::parse(call.text(peer_address, "peer_address")),
        .qpn = peer_qpn,
        .psn = given.peer_psn};
    call.given(qp, "qp").queues.connect(peer, manaq::capi::options_from(call, given));
  });
}

int manaq_qp_activate(manaq_qp* qp, uint32_t qkey, uint16_t pkey_index) {
  return attempt("activate a queue pair",
                 [&](const Call& call) { call.given(qp, "qp").queues.activate(qkey, pkey_index); });
}

int manaq_qp_modify(manaq_qp* qp, const ibv_qp_attr* attributes, unsigned mask) {
  return attempt("modify a queue pair", [&](const Call& call) {
    call.given(qp, "qp").queues.modify(call.given(attributes, "attributes"), mask);
  });
}

ibv_ece manaq_qp_ece(const manaq_qp* qp) { return qp->queues.ece(); }

int manaq_qp_set_ece(manaq_qp* qp, const ibv_ece* peer) {
  return attempt("set a queue pair's ECE options", [&](const Call& call) {
    call.given(qp, "qp").queues.set_ece(call.given(peer, "peer"));
  });
}

int manaq_qp_attach_to_group(manaq_qp* qp, const char* group) {
  return attempt("attach to a multicast group", [&](const Call& call) {
    call.given(qp, "qp").queues.attach_to_group(manaq::IpAddress::parse(call.text(group, "group")));
  });
}

int manaq_qp_detach_from_group(manaq_qp* qp, const char* group) {
  return attempt("detach from a multicast group", [&](const Call& call) {
    const auto address = manaq::IpAddress::parse(call.text(group, "group"));
    call.given(qp, "qp").queues.detach_from_group(address);
  });
}

uint32_t manaq_qp_number(const manaq_qp* qp) { return qp->queues.number(); }

ibv_qp_state manaq_qp_state(const manaq_qp* qp) { return qp->queues.state(); }

manaq_qp_options manaq_qp_get_options(const manaq_qp* qp) {
  const manaq::QueuePairOptions& options = qp->queues.options();
  return {.type = options.type,
          .max_send_wr = options.max_send_wr,
          .max_recv_wr = options.max_recv_wr,
          .max_send_sge = options.max_send_sge,
          .max_recv_sge = options.max_recv_sge,
          .max_inline_data = options.max_inline_data,
          .fixed_wqes = static_cast<manaq_want>(options.fixed_wqes),
          .out_of_order = static_cast<manaq_want>(options.out_of_order),
          .sq_sig_all = options.sq_sig_all,
          .detailed_events = options.detailed_events,
          .srq = qp->srq};
}

manaq_qp_counters manaq_qp_get_counters(const manaq_qp* qp) {
  const manaq::QueuePairCounters counters = qp->queues.counters();
  return {.sends = counters.sends,
          .send_doorbells = counters.send_doorbells,
          .read_doorbells = counters.read_doorbells,
          .receives = counters.receives,
          .receive_doorbells = counters.receive_doorbells};
}
