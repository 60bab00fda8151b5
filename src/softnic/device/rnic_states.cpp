// The command that moves a QP from state to state.
#include "manaq/device_types.hpp"
#include "softnic/device/rnic.hpp"

namespace manaq::softnic {
namespace {

// What a version 1 request has no fields for.
hw::SetQpState with_defaults(hw::SetQpState request, hw::QpKind kind) noexcept {
  if (request.header.request.version > 1) return request;
  request.qkey = kind == hw::QpKind::gsi ? hw::kGsiQkey : 0;
  request.access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE;
  request.timeout = 17;
  request.max_rd_atomic = kMaxReadsInFlight;
  request.path.flow_label = 0;
  return request;
}

wire::HeaderTemplate path_of(const hw::PathAttributes& path, const Adapter& adapter) {
  const IpAddress source = path.source.get();
  const IpAddress destination = path.destination.get();
  require(adapter.gids.contains(source), "the source address is not in the GID table");
  const std::uint32_t linked = adapter.traits.linked_vport;
  require(adapter.vport_of(path.source_mac.get()).value_or(linked) == linked,
          "the port is not on the link");
  require(source.is_ipv4() == destination.is_ipv4(), "the addresses are of different families");
  require(path.flow_label <= hw::kMaxFlowLabel && path.dscp <= hw::vector::Dscp::kMax,
          "the flow label or DSCP is too large");
  return wire::HeaderTemplate({.source_mac = adapter.mac,
                               .destination_mac = path.destination_mac.get(),
                               .source = source,
                               .destination = destination,
                               .udp_source_port = path.udp_source_port,
                               .hop_limit = path.hop_limit,
                               .dscp = path.dscp,
                               .flow_label = path.flow_label,
                               .local = adapter.is_own(path.destination_mac.get(), destination),
                               .ecn = wire::kEcnCapable});
}

Attributes changed(Attributes attributes, const hw::SetQpState& request, const Adapter& adapter) {
  const auto take = [&]<class Field>(ibv_qp_attr_mask bit, Field& field, std::uint32_t value,
                                     std::uint32_t most) {
    if ((request.mask & bit) == 0) return;
    require(value <= most, "an attribute is out of range");
    field = static_cast<Field>(value);
  };
  constexpr std::uint32_t kAny = 0xFFFF'FFFF;
  take(IBV_QP_DEST_QPN, attributes.peer, request.dest_qpn, Psn::kMax);
  take(IBV_QP_PKEY_INDEX, attributes.pkey_index, request.pkey_index, PkeyTable::kSize - 1);
  take(IBV_QP_QKEY, attributes.qkey, request.qkey, kAny);
  take(IBV_QP_ACCESS_FLAGS, attributes.access, request.access, kAny);
  take(IBV_QP_TIMEOUT, attributes.timeout, request.timeout, hw::kMaxTimerCode);
  take(IBV_QP_RETRY_CNT, attributes.retry_cnt, request.retry_cnt, hw::kMaxRetries);
  take(IBV_QP_RNR_RETRY, attributes.rnr_retry, request.rnr_retry, hw::kMaxRetries);
  take(IBV_QP_MIN_RNR_TIMER, attributes.min_rnr_timer, request.min_rnr_timer, hw::kMaxTimerCode);
  take(IBV_QP_MAX_QP_RD_ATOMIC, attributes.max_rd_atomic, request.max_rd_atomic, kMaxReadsInFlight);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, attributes.max_dest_rd_atomic, request.max_dest_rd_atomic,
       kMaxReadsInFlight);
  if ((request.mask & IBV_QP_AV) != 0) attributes.path = path_of(request.path, adapter);

  const ibv_mtu link_mtu = hw::path_mtu_for(adapter.port.mtu());
  if ((request.mask & IBV_QP_PATH_MTU) != 0) {
    require(request.path_mtu >= IBV_MTU_256 && request.path_mtu <= link_mtu,
            "the path MTU does not fit the link");
    attributes.mtu = mtu_bytes(static_cast<ibv_mtu>(request.path_mtu));
  } else if (attributes.mtu == 0) {
    attributes.mtu = mtu_bytes(link_mtu);
  }
  return attributes;
}

}  // namespace

hw::SetQpStateWithEce::Response Rnic::run(const hw::SetQpStateWithEce& extended) {
  namespace ece = hw::extension::ece;
  const hw::SetQpState& request = extended.base;
  require_adapter(request.adapter);
  QueuePair& qp = *qps_[request.qp];
  const DoorbellPages::Hold hold(pages_, qp.page());
  // An acknowledgement that came before the peer's word to disconnect still counts.
  if (request.state == IBV_QPS_ERR) pages_.engine_of(qp.page())->receive_all();
  const bool names_state = (request.mask & IBV_QP_STATE) != 0;
  require(!names_state || request.state <= IBV_QPS_ERR, "no such state");
  const ibv_qp_state from = qp.has_failed_requester() ? IBV_QPS_ERR : qp.state();
  const ibv_qp_state to = names_state ? static_cast<ibv_qp_state>(request.state) : from;

  // There is no rate limit, and a driver may say so at any step.
  require(request.mask >> 32 == 0 &&
              ((request.mask & IBV_QP_RATE_LIMIT) == 0 || request.rate_limit == 0),
          "the adapter has no such attribute");
  const auto mask = static_cast<unsigned>(request.mask) & ~unsigned{IBV_QP_RATE_LIMIT};
  const std::optional<hw::Transition> transition = hw::transition(qp.kind(), from, to);
  require(transition && transition->missing(mask) == 0 && transition->surplus(mask) == 0,
          "the transition or its mask is not legal");

  hw::SetQpState complete = with_defaults(request, qp.kind());
  if (!has_pkeys()) complete.pkey_index = 0;
  const Attributes attributes = changed(qp.attributes(), complete, adapter_);
  // A queue pair that has made no offer takes no option, and says so in the response.
  if (extended.ece_options != 0 && qp.offered_window() != 0) {
    const std::uint32_t window = ece::window_of(extended.ece_options, ece::kAcceptance);
    require(to == IBV_QPS_RTR && window != 0 && window <= qp.offered_window(),
            "the ECE options are not an answer to the offer, on the way to RTR");
    qp.use_selective_repeat(window);
  }
  const bool connects = to == IBV_QPS_RTR && hw::is_connected(qp.kind());
  // So that neither its first request nor its first answer waits for a ring.
  if (connects) adapter_.port.prepare(qp.scheduler().port(), attributes.path, attributes.peer);
  if (to == IBV_QPS_RTR && qp.kind() == hw::QpKind::ud)
    adapter_.port.prepare_datagrams(qp.scheduler().port());
  qp.move_to(to, attributes, Psn(request.rq_psn), Psn(request.sq_psn));
  if (connects && qp.kind() == hw::QpKind::rc) qp.find_route();
  const std::uint32_t window = qp.selective_repeat_window();
  return {.ece_options = window != 0 ? ece::word_for(ece::kAcceptance, window) : 0};
}

}  // namespace manaq::softnic
