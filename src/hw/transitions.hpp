#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>

// The QP state table of InfiniBand, without SQD and SQE. Masks are sets of `ibv_qp_attr_mask`.
// Linux: qp_state_table, in drivers/infiniband/core/verbs.c.
namespace manaq::hw {

struct Transition {
  unsigned required = 0;
  unsigned optional = 0;

  [[nodiscard]] constexpr unsigned missing(unsigned mask) const noexcept {
    return required & ~mask;
  }
  [[nodiscard]] constexpr unsigned surplus(unsigned mask) const noexcept {
    return mask & ~(required | optional | IBV_QP_STATE);
  }
};

enum class QpKind : unsigned char { rc, ud, gsi, uc };

constexpr bool is_connected(QpKind kind) noexcept {
  return kind == QpKind::rc || kind == QpKind::uc;
}

[[nodiscard]] constexpr std::optional<Transition> transition(QpKind kind, ibv_qp_state from,
                                                             ibv_qp_state to) noexcept {
  constexpr unsigned kRcInit = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS;
  constexpr unsigned kGsiInit = IBV_QP_PKEY_INDEX | IBV_QP_QKEY;
  constexpr unsigned kRcReady = IBV_QP_CUR_STATE | IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS |
                                IBV_QP_MIN_RNR_TIMER | IBV_QP_PATH_MIG_STATE;
  constexpr unsigned kUdReady = IBV_QP_CUR_STATE | IBV_QP_QKEY;
  constexpr unsigned kForRecovery = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER |
                                    IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
                                    IBV_QP_MAX_QP_RD_ATOMIC;
  struct Row {
    ibv_qp_state from;
    ibv_qp_state to;
    std::array<Transition, 3> by_kind;
  };
  constexpr std::array<Row, 5> kRows{{
      {IBV_QPS_RESET, IBV_QPS_INIT, {{{kRcInit}, {kGsiInit | IBV_QP_PORT}, {kGsiInit}}}},
      {IBV_QPS_INIT, IBV_QPS_INIT, {{{0, kRcInit}, {0, kGsiInit | IBV_QP_PORT}, {0, kGsiInit}}}},
      {IBV_QPS_INIT,
       IBV_QPS_RTR,
       {{{IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
              IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
          IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX},
         {0, kGsiInit},
         {0, kGsiInit}}}},
      {IBV_QPS_RTR,
       IBV_QPS_RTS,
       {{{IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
              IBV_QP_MAX_QP_RD_ATOMIC,
          kRcReady},
         {IBV_QP_SQ_PSN, kUdReady},
         {IBV_QP_SQ_PSN, kUdReady}}}},
      {IBV_QPS_RTS, IBV_QPS_RTS, {{{0, kRcReady}, {0, kUdReady}, {0, kUdReady}}}},
  }};

  if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) return Transition{};
  for (const Row& row : kRows) {
    if (row.from != from || row.to != to) continue;
    if (kind != QpKind::uc) return row.by_kind[static_cast<unsigned>(kind)];
    const Transition& rc = row.by_kind.front();
    return Transition{rc.required & ~kForRecovery, rc.optional & ~kForRecovery};
  }
  return std::nullopt;
}
static_assert(!transition(QpKind::rc, IBV_QPS_RESET, IBV_QPS_RTS));

// The largest values of the attributes that are codes.
inline constexpr unsigned kMaxTimerCode = 31;
inline constexpr unsigned kMaxRetries = 7;
inline constexpr unsigned kMaxFlowLabel = 0xF'FFFF;

// MANA may take 268 ms to acknowledge. Linux: MANA_CA_ACK_DELAY.
inline constexpr std::uint8_t kAckDelay = 16;
// 34 ms: by then a thread runs the software adapter of a program that has stopped polling.
inline constexpr std::uint8_t kSoftwareAckDelay = 13;

// The ACK time-out towards a device with this delay: `wanted`, or enough for the delay and the way,
// as Linux's cm_ack_timeout gives. 0 waits for ever. The software adapter's delay is an exception
// rather than its usual one, so a program may choose less.
[[nodiscard]] constexpr std::uint8_t ack_timeout_for(std::uint8_t wanted,
                                                     std::uint8_t delay) noexcept {
  constexpr unsigned kLongest = 24;  // 69 s: no peer can turn the time-out off
  if (wanted == 0 || delay <= kSoftwareAckDelay) return wanted;
  return std::max(wanted, static_cast<std::uint8_t>(std::min(delay + 2U, kLongest)));
}
static_assert(ack_timeout_for(14, kAckDelay) == 18 && ack_timeout_for(20, kAckDelay) == 20);

// The most that a packet's headers, from IP on, and its ICRC take.
inline constexpr unsigned kRoceHeaderBytes = 96;

// The largest path MTU whose packets fit a link's.
// Linux: iboe_get_mtu, in include/rdma/ib_addr.h.
[[nodiscard]] constexpr ibv_mtu path_mtu_for(unsigned link_mtu) noexcept {
  unsigned mtu = IBV_MTU_4096;
  while (mtu > IBV_MTU_256 && (128U << mtu) + kRoceHeaderBytes > link_mtu) --mtu;
  return static_cast<ibv_mtu>(mtu);
}
static_assert(path_mtu_for(1500) == IBV_MTU_1024 && path_mtu_for(4200) == IBV_MTU_4096);

}  // namespace manaq::hw
