#pragma once

#include <array>
#include <cstddef>
#include <cstdint>

#include "hw/bits.hpp"
#include "hw/wqe.hpp"

// The WQEs and CQEs of the Ethernet device. SGEs hold bus addresses, and frames have no FCS.
// Linux's names are in include/net/mana/mana.h.
namespace manaq::hw {

// The start of a send WQE. With a small OOB it ends before `tagging`. Linux: struct mana_tx_oob.
//
// For TCP segmentation the header has `OobInList`, the first SGE is the frame's headers, and
// `DataUnit` is the payload of a segment. A transport checksum that the device is to fill holds the
// sum of the pseudo-header: for segmentation, without the length.
struct TxWqe {
  WqeHeader header = {};
  std::uint32_t control = 0;
  std::uint32_t route = 0;
  std::uint32_t tagging = 0;
  std::uint32_t long_route = 0;
  std::array<std::uint32_t, 2> reserved = {};
};
static_assert(sizeof(TxWqe) == list_offset(OobSize::large) &&
              offsetof(TxWqe, tagging) == list_offset(OobSize::small));

namespace tx {
// In `control`.
using Format = Bits32<1, 0>;  // 0 with a small OOB, 1 with a large one
using IsIpv4 = Bits32<2>;
using IsIpv6 = Bits32<3>;
using FillIpChecksum = Bits32<4>;
using FillTcpChecksum = Bits32<5>;
using FillUdpChecksum = Bits32<6>;
using NoCqe = Bits32<7>;
using Cq = Bits32<31, 8>;
// In `route`.
using TcpOffset = Bits32<9, 0>;
using SqFrame = Bits32<23, 10>;  // the SQ's id, without its low bits
using ShortVportOffset = Bits32<31, 24>;
inline constexpr unsigned kSqFrameShift = 10;
// In `tagging`.
using Encapsulated = Bits32<0>;
using InsertVlan = Bits32<3>;
using Priority = Bits32<18, 16>;
using DropEligible = Bits32<19>;
using Vlan = Bits32<31, 20>;
// In `long_route`.
using LongVportOffset = Bits32<27, 16>;
}  // namespace tx

// Linux: enum mana_cqe_type. 42 is OpenVMM's CQE_TX_GDMA_ERR, in gdma_defs/src/bnic.rs.
enum class FrameStatus : std::uint8_t {
  received = 1,
  fence = 3,      // uses no WQE
  truncated = 4,  // uses one, and delivers nothing
  sent = 32,
  bad_source = 33,
  too_long = 34,
  bad_oob = 35,
  bad_ether_type = 36,
  bad_headers = 37,
  function_disabled = 38,
  bad_vport_offset = 39,
  vport_disabled = 40,
  bad_vlan = 41,
  queue_disabled = 42,
};

// Of either queue. It stands in for a `Cqe`. Linux: struct mana_rxcomp_oob and mana_tx_comp_oob.
struct FrameCqe {
  std::uint32_t kind = 0;
  std::uint32_t vlan = 0;
  std::uint32_t value = 0;  // receive: the length. Send: the WQE's position in bytes
  std::array<std::uint32_t, 11> reserved = {};
  std::uint32_t receive_position = 0;
  std::uint32_t tag = 0;
};
static_assert(sizeof(FrameCqe) == 64 && offsetof(FrameCqe, receive_position) == 56);

namespace frame {
// In `kind`. Linux: struct mana_cqe_header.
using Status = Bits32<5, 0>;
using IsCompletion = Bits32<6>;
// In `vlan`.
using Vlan = Bits32<11, 0>;
using TagRemoved = Bits32<12>;
// In `value`.
using Length = Bits32<15, 0>;
}  // namespace frame

}  // namespace manaq::hw
