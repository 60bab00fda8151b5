#include "manaq/queue_pair.hpp"

#include <algorithm>

#include "api/renewable.hpp"
#include "base/fail.hpp"
#include "driver/objects/queue_pair.hpp"
#include "hw/transitions.hpp"
#include "manaq/shared_receive_queue.hpp"

namespace manaq {
namespace {

void bring_up(driver::QueuePair& qp, bool connects, const ibv_qp_attr& attributes) {
  if ((qp.options().type != IBV_QPT_UD) != connects) {
    fail_invalid({.action = fmt::format("bring up QP {}", qp.number()),
                  .cause = "RC and UC take connect(), and UD takes activate()"});
  }
  qp.bring_up(attributes);
}

}  // namespace

QueuePair::QueuePair(const ProtectionDomain& domain, const CompletionQueue& send_cq,
                     const CompletionQueue& recv_cq, const QueuePairOptions& options)
    : Handle(std::make_shared<driver::QueuePair>(object_of(domain)->current(), object_of(send_cq),
                                                 object_of(recv_cq), options)) {}

QueuePair::QueuePair(const ProtectionDomain& domain, const CompletionQueue& send_cq,
                     const CompletionQueue& recv_cq, const SharedReceiveQueue& shared,
                     const QueuePairOptions& options)
    : Handle(std::make_shared<driver::QueuePair>(
          object_of(domain)->current(), object_of(send_cq), object_of(recv_cq), options,
          driver::QueuePair::Role::ordinary, object_of(shared))) {}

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
  attributes.pkey_index = options.pkey_index;
  // The peer is taken to be a device like this one. Less than the default is asked for on purpose.
  attributes.timeout = options.timeout < ConnectOptions{}.timeout
                           ? options.timeout
                           : hw::ack_timeout_for(options.timeout, limits.ack_delay);
  attributes.retry_cnt = options.retry_cnt;
  attributes.rnr_retry = options.rnr_retry;
  attributes.min_rnr_timer = options.min_rnr_timer;
  bring_up(object(), /*connects=*/true, attributes);
}

void QueuePair::connect(const ibv_qp_attr& attributes) {
  bring_up(object(), /*connects=*/true, attributes);
}

void QueuePair::activate(std::uint32_t qkey, std::uint16_t pkey_index) {
  ibv_qp_attr attributes{};
  attributes.qkey = qkey;
  attributes.pkey_index = pkey_index;
  bring_up(object(), /*connects=*/false, attributes);
}

void QueuePair::modify(const ibv_qp_attr& attributes, unsigned mask) {
  object().modify(attributes, mask);
}

void QueuePair::attach_to_group(const IpAddress& group) { object().set_membership(group, true); }

void QueuePair::detach_from_group(const IpAddress& group) { object().set_membership(group, false); }

ibv_ece QueuePair::ece() const noexcept { return object().ece(); }

void QueuePair::set_ece(const ibv_ece& peer) { object().set_ece(peer); }

std::optional<std::uint32_t> QueuePair::memory_queue_id() const noexcept {
  if (options().memory_queue == Want::no) return std::nullopt;
  return raw(object().memory_queue_id());
}

Posted QueuePair::post_send(std::span<const SendRequest> requests) noexcept {
  const driver::Context::Use use(object().context());
  return object().queues().post_send(requests);
}

Posted QueuePair::post_recv(std::span<const RecvRequest> requests) noexcept {
  const driver::Context::Use use(object().context());
  return object().queues().post_recv(requests);
}

bool QueuePair::has_room_for(std::size_t sends) const noexcept {
  return object().queues().has_room_for(sends);
}

std::uint32_t QueuePair::number() const noexcept { return object().queues().number(); }

ibv_qp_state QueuePair::state() const noexcept { return object().queues().state(); }

const QueuePairOptions& QueuePair::options() const noexcept { return object().options(); }

QueuePairCounters QueuePair::counters() const noexcept { return object().queues().counters(); }

}  // namespace manaq
