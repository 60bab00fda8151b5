#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <functional>
#include <map>
#include <string>

namespace manaq {

/// What a device can do. Programs size themselves by this.
struct Limits {
  std::uint32_t max_qp = 0;
  std::uint32_t max_qp_wr = 0;
  std::uint32_t max_cq = 0;
  std::uint32_t max_cqe = 0;
  std::uint32_t max_mr = 0;
  std::uint32_t max_pd = 0;
  std::uint32_t max_send_sge = 0;
  std::uint32_t max_recv_sge = 0;  ///< Of a receive, and of a READ.
  std::uint32_t max_msg_sz = 0;
  std::uint8_t max_qp_rd_atom = 0;       ///< READs in flight, as the responder.
  std::uint8_t max_qp_init_rd_atom = 0;  ///< READs in flight, as the requester.
  ibv_mtu active_mtu = IBV_MTU_1024;     ///< The largest path MTU, and the largest datagram.
  std::uint16_t max_pkeys = 1;
  std::uint32_t max_inline_data = 0;
  std::uint32_t max_mw = 0;              ///< Windows count against `max_mr` too.
  std::uint32_t max_fast_reg_pages = 0;  ///< Of 4 KiB, in one `FastRegion`.
  bool atomics = false;                  ///< Of 8 aligned bytes. They count as READs in flight.
  bool send_with_invalidate = false;     ///< On any RC queue pair. With fixed WQEs it always works.
  bool memory_queue = false;
  bool fixed_wqes = false;
  bool out_of_order = false;
  bool datagrams = true;           ///< UD and GSI queue pairs, and address handles.
  bool connection_manager = true;  ///< Without it, peers must meet by other means.
  std::uint8_t ack_delay = 13;     ///< The device acknowledges within 4.096 µs × 2^this.
  std::uint32_t mbit_s = 100'000;  ///< The link's speed; this figure where the device gives none.
  std::uint32_t max_srq = 0;
  std::uint32_t max_srq_wr = 0;
  bool srq_on_device = false;    ///< If not, the driver lends a shared queue's receives to its QPs.
  bool detailed_events = false;  ///< See `QueuePairOptions`.
  bool key_swaps = false;        ///< See `MemoryRegion::swap_keys`.
  std::uint32_t max_mcast_grp = 0;
  std::uint32_t max_mcast_qp_attach = 0;  ///< To one group.
};

constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) noexcept { return 128U << mtu; }

/// Something that happened outside any request.
struct Event {
  ibv_event_type type;
  std::uint32_t qp_num = 0;   ///< With the events of a queue pair, such as IBV_EVENT_QP_FATAL.
  std::uint32_t srq_num = 0;  ///< With IBV_EVENT_SRQ_LIMIT_REACHED.
};

/// A device's counters by name; docs/counters.md lists them.
using Counters = std::map<std::string, std::uint64_t, std::less<>>;

}  // namespace manaq
