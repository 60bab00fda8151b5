#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "base/bytes.hpp"
#include "hw/faults.hpp"
#include "hw/messages.hpp"

// What manaq's software adapter has and no public MANA source defines. The driver uses an extension
// only if the device reports it.
namespace manaq::hw::extension {

// Real firmware may give any feature bit a meaning, so ours count only if the last device flag word
// of VerifyVersion holds this.
inline constexpr std::uint64_t kSignature = 0x3178'6571'616E'616D;  // "manaqex1"
inline constexpr std::size_t kSignatureWord = 3;

// Feature bits of GetCapabilities.
inline constexpr std::uint64_t kDropCounters = 1ULL << 63;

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

}  // namespace manaq::hw::extension
