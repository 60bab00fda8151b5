#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "hw/bits.hpp"

// What the device writes: CQEs and EQEs.
//
// Of a ring of N entries, both sides count from N. Entry i lies in slot i mod N, and its owner is
// (i / N) mod 8. The device writes the word with the owner last. It is never told how far the
// driver has read, so only the ring's size prevents an overflow.
//
// Linux's names are in include/net/mana/{gdma,hw_channel}.h, and rdma-core's in
// providers/mana/gdma.h.
namespace manaq::hw {

using Owner = Bits32<31, 29>;
inline constexpr std::uint32_t kLaps = Owner::kMax + 1;

// rdma-core: CQE_TYPE_*.
enum class CqeType : std::uint8_t {
  nothing = 0,
  ud = 1,  // a datagram was sent or received, or a signalled UC request was sent
  ud_imm = 2,
  send = 3,
  send_imm = 4,
  send_invalidate = 5,
  write_imm = 6,
  acknowledged = 7,  // answers the PSN doorbell
  memory_done = 8,   // all of the memory queue through `sequence`
  error = 34,
};

// rdma-core: struct gdma_cqe, with its union mana_rdma_cqe.
struct Cqe {
  std::uint32_t kind = 0;
  // Receive: the length. UD send: the WQE's position in bytes. Acknowledged: the AETH.
  std::uint32_t value = 0;
  // Acknowledged: the last PSN that is done. Error: a PSN of the request that failed.
  // UD receive: the source QPN.
  std::uint32_t sequence = 0;
  std::uint32_t immediate = 0;
  std::uint32_t position = 0;  // of a receive WQE, in bytes
  std::array<std::uint32_t, 10> rest = {};
  std::uint32_t tag = 0;
};
static_assert(sizeof(Cqe) == 64 && offsetof(Cqe, position) == 16 && offsetof(Cqe, tag) == 60);

namespace cqe {
// In `kind`.
using Type = Bits32<7, 0>;
using Error = Bits32<17, 8>;
using UdError = Bits32<16, 8>;
// In `value`.
using Msn = Bits32<23, 0>;
using Syndrome = Bits32<31, 24>;
using NakKind = Bits32<31, 29>;
// In `sequence`.
using Number = Bits32<23, 0>;
// In `tag`.
using IsSendQueue = Bits32<24>;
using Source = Bits32<24, 0>;
}  // namespace cqe

// The work queue that a CQE belongs to.
enum class CqeSource : std::uint32_t {};
constexpr CqeSource from_send_queue(QueueId id) noexcept {
  return CqeSource{raw(id) | cqe::IsSendQueue::kMask};
}
constexpr CqeSource from_receive_queue(QueueId id) noexcept { return CqeSource{raw(id)}; }

inline constexpr std::uint32_t kMinCqEntries = 64;

// Linux: enum gdma_eqe_type.
enum class EqeType : std::uint8_t {
  completion = 3,  // an armed CQ has an entry
  test = 64,
  channel_eq = 129,
  channel_item = 130,
  channel_ready = 131,
  reconfigure = 132,
  setting = 133,
  service = 134,
  reset_request = 135,
  qp_fatal = 176,
};

// Linux: struct gdma_eqe.
struct Eqe {
  std::uint32_t value = 0;
  std::array<std::uint32_t, 2> rest = {};
  std::uint32_t tag = 0;
};
static_assert(sizeof(Eqe) == 16 && offsetof(Eqe, tag) == 12);

namespace eqe {
// In `tag`. Linux: union gdma_eqe_info.
using Type = Bits32<7, 0>;
// In `value`, of `channel_eq`. Linux: union hwc_init_eq_id_db.
using EqId = Bits32<15, 0>;
using DoorbellPage = Bits32<31, 16>;
// In `value`, of `channel_item` and `setting`. Linux: union hwc_init_type_data.
using ItemValue = Bits32<23, 0>;
using Item = Bits32<31, 24>;
// In `value`, of `service`.
using Service = Bits32<31, 28>;
}  // namespace eqe

// Linux: HWC_INIT_DATA_*.
enum class ChannelItem : std::uint8_t {
  cq_id = 1,
  rq_id = 2,
  sq_id = 3,
  depth = 4,
  max_request_bytes = 5,
  max_response_bytes = 6,
  cq_id_bound = 7,
  pd_id = 8,
  memory_key = 9,
};

// Linux: HWC_DATA_*.
enum class Setting : std::uint8_t { command_timeout_ms = 1, link_up = 2, link_down = 3 };

// The host services the RDMA device between the two. Linux: GDMA_SERVICE_TYPE_*.
enum class Service : std::uint8_t { rdma_suspend = 1, rdma_resume = 2 };

}  // namespace manaq::hw
