#include "driver/control/attributes.hpp"

#include <array>
#include <string>
#include <string_view>

#include "base/fail.hpp"
#include "base/psn.hpp"

namespace manaq::driver {
namespace {

std::string_view name_of(ibv_qp_state state) {
  constexpr std::array<std::string_view, 7> kNames{"RESET", "INIT", "RTR", "RTS",
                                                   "SQD",   "SQE",  "ERR"};
  return static_cast<unsigned>(state) < kNames.size() ? kNames[state] : "an unknown state";
}

std::string names_of(unsigned mask) {
  constexpr std::array<std::string_view, 21> kNames{"STATE",
                                                    "CUR_STATE",
                                                    "EN_SQD_ASYNC_NOTIFY",
                                                    "ACCESS_FLAGS",
                                                    "PKEY_INDEX",
                                                    "PORT",
                                                    "QKEY",
                                                    "AV",
                                                    "PATH_MTU",
                                                    "TIMEOUT",
                                                    "RETRY_CNT",
                                                    "RNR_RETRY",
                                                    "RQ_PSN",
                                                    "MAX_QP_RD_ATOMIC",
                                                    "ALT_PATH",
                                                    "MIN_RNR_TIMER",
                                                    "SQ_PSN",
                                                    "MAX_DEST_RD_ATOMIC",
                                                    "PATH_MIG_STATE",
                                                    "CAP",
                                                    "DEST_QPN"};
  std::string names;
  for (unsigned bit = 0; bit < 32; ++bit) {
    if ((mask >> bit & 1) == 0) continue;
    if (!names.empty()) names += ", ";
    names +=
        bit < kNames.size() ? fmt::format("IBV_QP_{}", kNames[bit]) : fmt::format("bit {}", bit);
  }
  return names;
}

[[noreturn]] void refuse(const Modification& change, const std::string& cause,
                         std::errc code = std::errc::invalid_argument) {
  throw Error(code, {.action = fmt::format("move QP {} from {} to {}", change.qp_number,
                                           name_of(change.from), name_of(change.to())),
                     .cause = cause});
}

void check_transition(const Modification& change) {
  constexpr auto kLacking = std::errc::operation_not_supported;
  if (change.to() == IBV_QPS_SQD) refuse(change, "the device has no SQD state", kLacking);
  const auto transition = hw::transition(change.kind, change.from, change.to());
  if (!transition) refuse(change, "there is no such transition");
  if (const unsigned missing = transition->missing(change.mask); missing != 0) {
    refuse(change, "the mask lacks " + names_of(missing));
  }
  if (const unsigned surplus = transition->surplus(change.mask); surplus != 0) {
    refuse(change, "this transition does not take " + names_of(surplus));
  }
  if (change.has(IBV_QP_ALT_PATH)) refuse(change, "the device has no alternate paths", kLacking);
  if (change.has(IBV_QP_CUR_STATE) && change.attributes.cur_qp_state != change.from) {
    refuse(change, fmt::format("cur_qp_state says {}", name_of(change.attributes.cur_qp_state)));
  }
}

// As Linux does, so that both directions of a connection take one way through the network.
std::uint32_t flow_label_for(std::uint32_t local_qpn, std::uint32_t remote_qpn) noexcept {
  std::uint64_t mixed = std::uint64_t{local_qpn} * remote_qpn;
  mixed ^= mixed >> 20;
  mixed ^= mixed >> 40;
  return mixed & hw::kMaxFlowLabel;
}

hw::PathAttributes path_for(const Modification& change, const Routing& routing) {
  const queues::Path path = routing.resolve(change.attributes.ah_attr);
  const std::uint32_t flow = path.flow_label != 0
                                 ? path.flow_label
                                 : flow_label_for(change.qp_number, change.attributes.dest_qp_num);
  return {.source = hw::Reversed(path.source),
          .destination = hw::Reversed(path.destination),
          .source_mac = hw::Reversed(routing.mac()),
          .destination_mac = hw::Reversed(path.destination_mac),
          .source_family = hw::family_of(path.source),
          .destination_family = hw::family_of(path.destination),
          .hop_limit = path.hop_limit,
          .dscp = path.dscp(),
          .udp_source_port = hw::udp_source_port(flow),
          .flow_label = path.flow_label};
}

}  // namespace

hw::SetQpState command_for(const Modification& change, Device& device) {
  check_transition(change);
  const ibv_qp_attr& in = change.attributes;
  const Limits& limits = device.limits();
  const auto take = [&]<class Value>(ibv_qp_attr_mask attribute, const Value& value,
                                     std::uint32_t low, std::uint32_t high) {
    if (!change.has(attribute)) return Value{};
    if (const auto number = static_cast<std::uint32_t>(value); number < low || number > high) {
      refuse(change, fmt::format("{} is {}, and must be from {} to {}", names_of(attribute), number,
                                 low, high));
    }
    return value;
  };
  constexpr std::uint32_t kAny = 0xFFFF'FFFF;
  take(IBV_QP_PORT, in.port_num, 1, 1);
  return {
      .adapter = device.adapter(),
      .mask = change.mask,
      .state = change.to(),
      .path_mtu = take(IBV_QP_PATH_MTU, in.path_mtu, IBV_MTU_256, limits.active_mtu),
      .rq_psn = take(IBV_QP_RQ_PSN, in.rq_psn, 0, Psn::kMax),
      .sq_psn = take(IBV_QP_SQ_PSN, in.sq_psn, 0, Psn::kMax),
      .dest_qpn = take(IBV_QP_DEST_QPN, in.dest_qp_num, 0, Psn::kMax),
      .max_dest_rd_atomic =
          take(IBV_QP_MAX_DEST_RD_ATOMIC, in.max_dest_rd_atomic, 0, limits.max_qp_rd_atom),
      .retry_cnt = take(IBV_QP_RETRY_CNT, in.retry_cnt, 0, hw::kMaxRetries),
      .rnr_retry = take(IBV_QP_RNR_RETRY, in.rnr_retry, 0, hw::kMaxRetries),
      .min_rnr_timer = take(IBV_QP_MIN_RNR_TIMER, in.min_rnr_timer, 0, hw::kMaxTimerCode),
      .path = change.has(IBV_QP_AV) ? path_for(change, device.routing()) : hw::PathAttributes{},
      .qkey = take(IBV_QP_QKEY, in.qkey, 0, kAny),
      .access = take(IBV_QP_ACCESS_FLAGS, in.qp_access_flags, 0, kAny),
      .timeout = take(IBV_QP_TIMEOUT, in.timeout, 0, hw::kMaxTimerCode),
      .max_rd_atomic =
          take(IBV_QP_MAX_QP_RD_ATOMIC, in.max_rd_atomic, 0, limits.max_qp_init_rd_atom),
      .pkey_index = take(IBV_QP_PKEY_INDEX, in.pkey_index, 0, limits.max_pkeys - 1U),
  };
}

std::array<hw::SetQpState, 3> commands_up_to_rts(std::uint32_t qp_number, hw::QpKind kind,
                                                 ibv_qp_state from, ibv_qp_attr attributes,
                                                 Device& device) {
  constexpr std::array kWay{IBV_QPS_RESET, IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS};
  attributes.port_num = 1;
  std::array<hw::SetQpState, 3> commands;
  for (std::size_t i = 0; i < commands.size(); ++i) {
    attributes.qp_state = kWay[i + 1];
    const unsigned mask =
        IBV_QP_STATE |
        hw::transition(kind, kWay[i], kWay[i + 1]).value_or(hw::Transition{}).required;
    commands[i] = command_for({qp_number, kind, i == 0 ? from : kWay[i], attributes, mask}, device);
  }
  return commands;
}

}  // namespace manaq::driver
