#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/bytes.hpp"
#include "hw/entries.hpp"
#include "hw/faults.hpp"
#include "hw/rnic_commands.hpp"

// What manaq's software adapter has and no public MANA source defines. The driver uses an extension
// only if the device reports it.
namespace manaq::hw::extension {

// Real firmware may give any feature bit a meaning, so ours count only if the last device flag word
// of VerifyVersion holds this.
inline constexpr std::uint64_t kSignature = 0x3178'6571'616E'616D;  // "manaqex1"
inline constexpr std::size_t kSignatureWord = 3;

// Feature bits of GetCapabilities.
inline constexpr std::uint64_t kDropCounters = 1ULL << 63;
inline constexpr std::uint64_t kPkeys = 1ULL << 62;

// MANA has no known code for IBV_WC_BAD_RESP_ERR. Other drivers read this as IBV_WC_GENERAL_ERR.
inline constexpr Fault kBadResponse{0x2B7};

// Why a frame or a doorbell was discarded.
enum class Drop : std::uint8_t {
  not_roce,
  wrong_mac,
  wrong_ip,
  ip_checksum,
  truncated,
  icrc,
  opcode,
  version,
  pkey,
  unknown_qp,
  qp_type,
  qp_state,
  wrong_peer,
  qkey,
  no_receive,
  receive_too_small,
  oversize_send,
  stale_response,
  stale_read,
  congested,
  port,
  bad_doorbell,
  count,
};

inline constexpr std::array<std::string_view, raw(Drop::count)> kDropNames{
    "not_roce",   "wrong_mac", "wrong_ip",   "ip_checksum",       "truncated",     "icrc",
    "opcode",     "version",   "pkey",       "unknown_qp",        "qp_type",       "qp_state",
    "wrong_peer", "qkey",      "no_receive", "receive_too_small", "oversize_send", "stale_response",
    "stale_read", "congested", "port",       "bad_doorbell",
};

struct QueryDrops {
  static constexpr Command kCommand{0x3FF00, "read the drop counters"};
  RequestHeader header = {};
  AdapterHandle adapter = {};

  struct Response {
    ResponseHeader header = {};
    std::array<std::uint64_t, raw(Drop::count)> values = {};
  };
};

// Partitions. A driver opts in by setting kPkeys in `CreateAdapter::wanted`. Then:
// - a QP has the P_Key at `SetQpState::pkey_index`, and sends nothing while that is zero;
// - QP 1 takes any P_Key of the table, and needs no send region.
inline constexpr std::uint16_t kPkeyEntries = 16;
using PkeyList = std::array<std::uint16_t, kPkeyEntries>;
inline constexpr EqeType kPkeyChange{0xF0};
// A UD QP whose datagrams name QP 1 as their source. It must be in QP 1's domain.
inline constexpr DatagramType kGsiSender{0x8001};
// In `Cqe::sequence` of a datagram.
using PkeyIndex = Bits32<31, 24>;

struct QueryPkeys {
  static constexpr Command kCommand{0x3FF01, "read the P_Key table"};
  RequestHeader header = {};
  AdapterHandle adapter = {};

  struct Response {
    ResponseHeader header = {};
    PkeyList values = {};
  };
};
static_assert(sizeof(QueryPkeys::Response) == 64);

// Entry 0 stays the default P_Key.
struct SetPkey {
  static constexpr Command kCommand{0x3FF02, "set a P_Key"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  AdapterHandle adapter = {};
  std::uint16_t index = 0;
  std::uint16_t value = 0;
  std::uint32_t reserved = 0;
};
static_assert(sizeof(SetPkey) == 56);

}  // namespace manaq::hw::extension
