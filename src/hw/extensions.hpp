#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <string_view>

#include "base/bytes.hpp"
#include "base/ece_vendor.hpp"
#include "hw/counters.hpp"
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
inline constexpr std::uint64_t kAtomics = 1ULL << 61;
inline constexpr std::uint64_t kInlineData = 1ULL << 60;  // `wqe::DirectList`, in any send WQE
inline constexpr std::uint64_t kWindowBinds = 1ULL << 59;
inline constexpr std::uint64_t kInvalidateInAnyWqe = 1ULL << 58;  // also in generation 0
inline constexpr std::uint64_t kOutOfOrder = 1ULL << 57;          // and the flag of CreateRcQp
inline constexpr std::uint64_t kSharedReceives = 1ULL << 56;
inline constexpr std::uint64_t kQpDetails = 1ULL << 55;
inline constexpr std::uint64_t kMulticast = 1ULL << 54;
inline constexpr std::uint64_t kKeySwaps = 1ULL << 53;

// An atomic is posted as a READ of 8 bytes, with its operands as a direct list.
inline constexpr Opcode kCompareSwap{0x1E};
inline constexpr Opcode kFetchAdd{0x1F};
inline constexpr std::uint32_t kAtomicBytes = 8;
struct AtomicOperands {
  std::uint64_t swap_or_add;
  std::uint64_t compare;
};
static_assert(sizeof(AtomicOperands) == kSgeBytes);

inline constexpr std::uint32_t kMaxInlineBytes = kMaxSendSges * kSgeBytes;

// A memory WQE. Its operands are the window's new key and its rights, and its SGE is its range.
inline constexpr Opcode kBindWindow{0x1D};
inline constexpr std::uint32_t kZeroBased = 1U << 31;  // beside the rights
inline constexpr Fault kBadBind{0x2B8};

// The ECE word by which two ends agree on out-of-order delivery. A QP that is created with
// kOutOfOrder gets an offer, and runs so if it is given an acceptance on its way to RTR.
namespace ece {
inline constexpr std::uint32_t kVendor = kEceVendor;
inline constexpr std::uint32_t kOffer = 0x4D51'1100;
inline constexpr std::uint32_t kAcceptance = 0x4D51'1200;
using Log2Window = Bits32<3, 0>;  // in PSNs
inline constexpr std::uint32_t kLeastWindow = 64;
inline constexpr std::uint32_t kLargestWindow = 1024;

// Zero unless the word is of that kind.
constexpr std::uint32_t window_of(std::uint32_t word, std::uint32_t kind) noexcept {
  constexpr std::uint32_t kKnown = 0xFFFF'F300;
  const std::uint32_t window = 1U << Log2Window::of(word);
  return (word & kKnown) == kind && window >= kLeastWindow && window <= kLargestWindow ? window : 0;
}
constexpr std::uint32_t word_for(std::uint32_t kind, std::uint32_t window) noexcept {
  return kind | static_cast<std::uint32_t>(std::countr_zero(window));
}
static_assert(word_for(kOffer, 256) == 0x4D51'1108 && window_of(0x4D51'1108, kOffer) == 256);
}  // namespace ece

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
  too_early,
  count,
};

inline constexpr std::array<std::string_view, raw(Drop::count)> kDropNames{
    "not_roce",   "wrong_mac", "wrong_ip",   "ip_checksum",       "truncated",     "icrc",
    "opcode",     "version",   "pkey",       "unknown_qp",        "qp_type",       "qp_state",
    "wrong_peer", "qkey",      "no_receive", "receive_too_small", "oversize_send", "stale_response",
    "stale_read", "congested", "port",       "bad_doorbell",      "too_early",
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

// A shared receive queue. Its ring has receive WQEs at a fixed stride, each with a tag in
// `read_psn`. A QP takes a copy of the oldest when a message needs one. Its CQE, also one of an
// error or a flush, has `position_of(tag)`.
enum class SrqHandle : std::uint64_t {};
inline constexpr std::uint32_t kSrqDoorbell = 0x500;  // as a send queue's
inline constexpr EqeType kSrqLimit{0xF1};             // its value is the queue's cookie

constexpr std::uint32_t position_of(std::uint32_t tag) noexcept { return tag * kMaxRecvWqeBytes; }

struct CreateSrq {
  static constexpr Command kCommand{0x3FF20, "create a shared receive queue"};
  RequestHeader header = {};
  AdapterHandle adapter = {};
  PdHandle pd = {};
  RegionHandle region = {};
  DoorbellPageId doorbell_page = {};
  std::uint32_t sges = 0;  // the stride is that of a WQE with so many
  std::uint32_t cookie = 0;
  std::uint32_t reserved = 0;
  struct Response {
    ResponseHeader header = {};
    SrqHandle srq = {};
    QueueId id = {};
    std::uint32_t reserved = 0;
  };
};
static_assert(sizeof(CreateSrq) == 80 && sizeof(CreateSrq::Response) == 48);

struct DestroySrq {
  static constexpr Command kCommand{0x3FF21, "destroy a shared receive queue"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  SrqHandle srq = {};
};

// One event comes when a QP leaves fewer WQEs than the limit, which then is 0.
struct SrqLimit {
  static constexpr Command kCommand{0x3FF22, "set or read a shared receive queue's limit"};
  static constexpr std::uint64_t kUnchanged = ~0ULL;
  RequestHeader header = {};
  SrqHandle srq = {};
  std::uint64_t limit = kUnchanged;
  struct Response {
    ResponseHeader header = {};
    std::uint64_t limit = 0;
  };
};

// A QP with details marks the CQE of a solicited message, and raises events that say more than
// `qp_fatal` does.
inline constexpr std::uint32_t kSolicitedCqe = 0x80;  // beside its type
inline constexpr EqeType kQpEvent{0xF2};
using EventQp = Bits32<23, 0>;
using EventType = Bits32<31, 24>;  // an ibv_event_type

// For a QP in RESET, once.
struct ConfigureQp {
  static constexpr Command kCommand{0x3FF23, "configure a queue pair"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  QpHandle qp = {};
  SrqHandle srq = {};  // 0 for none
  std::uint64_t has_details = 0;
};

inline constexpr std::uint32_t kMaxGroups = 8192;
inline constexpr std::uint32_t kMaxQpsPerGroup = 64;

// Attaches a UD QP to a multicast group, or detaches it.
struct SetMembership {
  static constexpr Command kCommand{0x3FF24, "attach to a multicast group, or detach"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  QpHandle qp = {};
  IpAddress group = {};
  std::uint64_t is_member = 0;
};
static_assert(sizeof(SetMembership) == 72);

// With window binds.
struct CountWindows {
  static constexpr Command kCommand{0xFF01, "count a region's windows"};
  RequestHeader header = {};
  MrHandle mr = {};
  struct Response {
    ResponseHeader header = {};
    std::uint64_t bound = 0;
  };
};

// Two MRs trade their keys, between two packets.
struct SwapKeys {
  static constexpr Command kCommand{0xFF00, "swap the keys of two regions"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  std::array<MrHandle, 2> mrs = {};
};

// Insight: what the adapter knows of one QP, and the switches of its wire.
inline constexpr std::uint64_t kInsight = 1ULL << 48;

// It reads only what the data path publishes, and so does not disturb it.
struct QueryQpCounters {
  static constexpr Command kCommand{0x3FF10, "read a queue pair's counters"};
  RequestHeader header = {};
  std::uint64_t qp_number = 0;

  struct Response {
    ResponseHeader header = {};
    std::array<std::uint64_t, raw(Counter::tx_bytes)> counters = {};  // those of troubles
    std::array<std::uint64_t, raw(Drop::count)> drops = {};
    std::uint64_t exists = 0;
  };
};

// It keeps the QP's engine still for as long as the copy takes.
struct QueryQpProgress {
  static constexpr Command kCommand{0x3FF11, "ask what a queue pair waits for"};
  RequestHeader header = {};
  std::uint64_t qp_number = 0;

  struct Response {
    ResponseHeader header = {};
    std::uint32_t state = 0;  // an ibv_qp_state
    Fault fault = Fault::none;
    Counter setback = Counter::count;  // why the oldest send was last tried again, if it was
    Drop last_drop = Drop::count;
    std::uint32_t peer = 0;
    std::uint32_t sends_waiting = 0;     // bytes of WQEs
    std::uint32_t receives_waiting = 0;  // bytes of WQEs
    std::uint32_t unacknowledged_psn = 0;
    std::uint32_t packets_in_flight = 0;
    std::uint32_t expected_psn = 0;
    std::uint16_t pkey = 0;
    std::uint8_t retries_used = 0;
    std::uint8_t retry_cnt = 0;
    std::uint8_t timeout = 0;
    std::uint8_t starved = 0;       // a message has found no receive, and none has completed since
    std::uint8_t has_gap = 0;       // a packet has come too early, and the expected one not yet
    std::uint8_t link_is_down = 0;  // and the peer is beyond it
  };
};
static_assert(sizeof(QueryQpProgress::Response) == 72);

// Both switches go back to the adapter's configuration when the driver leaves.
struct SetFaults {
  static constexpr Command kCommand{0x3FF12, "set the faults"};
  using Response = EmptyResponse;
  RequestHeader header = {};
  // The bits of doubles from 0 to 1.
  std::uint64_t loss = 0;
  std::uint64_t reorder = 0;
  std::uint64_t duplicate = 0;
  std::uint64_t corrupt = 0;
  std::uint64_t seed = 0;
};

struct SetCapture {
  static constexpr Command kCommand{0x3FF13, "switch the capture"};
  RequestHeader header = {};
  std::array<char, 2048> path = {};  // it ends with a NUL; empty stops the capture

  struct Response {
    ResponseHeader header = {};
    // An errno: EBUSY if one runs, ESRCH if none does, EPERM if the path is not the driver's to
    // use.
    std::uint64_t error = 0;
  };
};

struct QueryCapture {
  static constexpr Command kCommand{0x3FF14, "ask whether a capture runs"};
  RequestHeader header = {};

  struct Response {
    ResponseHeader header = {};
    std::uint64_t runs = 0;  // one that cannot write any more has ended
  };
};

}  // namespace manaq::hw::extension
