#include "manaq/queue_pair.hpp"

#include <algorithm>
#include <tuple>

#include "base/fail.hpp"
#include "driver/control/attributes.hpp"
#include "driver/control/queue_pair.hpp"

namespace manaq {
namespace {

// Goes from RESET or INIT to RTS. Each step is checked before the first is taken, so a bad
// attribute leaves the queue pair as it was.
void bring_up(driver::QueuePair& qp, ibv_qp_type type, ibv_qp_attr attributes) {
  const hw::QpKind kind = type == IBV_QPT_RC ? hw::QpKind::rc : hw::QpKind::ud;
  if (qp.options().type != type) {
    fail_invalid({.action = fmt::format("bring up QP {}", qp.queues().number()),
                  .cause = "RC takes connect(), and UD takes activate()"});
  }
  attributes.port_num = 1;
  const ibv_qp_state start = qp.current_state();
  for (const bool for_real : {false, true}) {
    ibv_qp_state from = start;
    ibv_qp_state usual = IBV_QPS_RESET;
    for (const ibv_qp_state to : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS}) {
      attributes.qp_state = to;
      const unsigned mask =
          IBV_QP_STATE | hw::transition(kind, usual, to).value_or(hw::Transition{}).required;
      if (for_real) {
        qp.modify(attributes, mask);
      } else {
        std::ignore =
            driver::command_for({qp.queues().number(), kind, from, attributes, mask}, qp.device());
      }
      from = usual = to;
    }
  }
}

}  // namespace

QueuePair::QueuePair(const ProtectionDomain& domain, const CompletionQueue& send_cq,
                     const CompletionQueue& recv_cq, const QueuePairOptions& options)
    : Handle(std::make_shared<driver::QueuePair>(object_of(domain), object_of(send_cq),
                                                 object_of(recv_cq), options)) {}

void QueuePair::connect(const Peer& peer, const ConnectOptions& options) {
  driver::Device& device = object().device();
  const Limits& limits = device.limits();
  ibv_qp_attr attributes{};
  attributes.qp_access_flags = options.access;
  attributes.ah_attr = device.routing().attributes_for(peer.address);
  attributes.path_mtu = options.path_mtu.value_or(limits.active_mtu);
  attributes.dest_qp_num = peer.qpn;
  attributes.rq_psn = peer.psn;
  attributes.sq_psn = options.psn;
  attributes.max_rd_atomic = attributes.max_dest_rd_atomic =
      options.max_rd_atomic.value_or(std::min(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom));
  attributes.timeout = options.timeout;
  attributes.retry_cnt = options.retry_cnt;
  attributes.rnr_retry = options.rnr_retry;
  attributes.min_rnr_timer = options.min_rnr_timer;
  bring_up(object(), IBV_QPT_RC, attributes);
}

void QueuePair::connect(const ibv_qp_attr& attributes) {
  bring_up(object(), IBV_QPT_RC, attributes);
}

void QueuePair::activate(std::uint32_t qkey) {
  ibv_qp_attr attributes{};
  attributes.qkey = qkey;
  bring_up(object(), IBV_QPT_UD, attributes);
}

void QueuePair::modify(const ibv_qp_attr& attributes, unsigned mask) {
  object().modify(attributes, mask);
}

Posted QueuePair::post_send(std::span<const SendRequest> requests) noexcept {
  return object().queues().post_send(requests);
}

Posted QueuePair::post_recv(std::span<const RecvRequest> requests) noexcept {
  return object().queues().post_recv(requests);
}

std::uint32_t QueuePair::number() const noexcept { return object().queues().number(); }

ibv_qp_state QueuePair::state() const noexcept { return object().queues().state(); }

const QueuePairOptions& QueuePair::options() const noexcept { return object().options(); }

QueuePairCounters QueuePair::counters() const noexcept { return object().queues().counters(); }

}  // namespace manaq
