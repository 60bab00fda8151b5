#pragma once

#include <array>
#include <bit>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "hw/bits.hpp"

// A work queue is a ring of 2^n bytes. A WQE is a header, an inline descriptor (the "OOB") and a
// list of SGEs, padded to whole units. It may straddle the ring's end between any two units.
//
// rdma-core's names are in providers/mana/{gdma,mana,rollback}.h, and those of Linux and the
// patches in include/net/mana/gdma.h and drivers/infiniband/hw/mana/mana_ib.h.
namespace manaq::hw {

inline constexpr std::uint32_t kUnitBytes = 32;
inline constexpr std::uint32_t kMinRingBytes = 4096;
inline constexpr std::uint32_t kMaxSendWqeBytes = 512;
inline constexpr std::uint32_t kMaxRecvWqeBytes = 256;
inline constexpr std::uint32_t kMaxMessageBytes = 16U << 20;

// Not an ibv_sge: here the key comes before the length. Linux: struct gdma_sge.
struct Sge {
  std::uint64_t address;
  std::uint32_t key;
  std::uint32_t length;
};
static_assert(sizeof(Sge) == 16 && offsetof(Sge, key) == 8 && offsetof(Sge, length) == 12);
inline constexpr std::uint32_t kSgeBytes = sizeof(Sge);

// The device refuses an empty list, so a request with no SGE posts this.
inline constexpr Sge kDummySge{.address = 1, .key = 0, .length = 0};

// rdma-core: union gdma_oob. The bits of generation 1 are in the patches' struct gdma_wqe.
struct WqeHeader {
  std::uint32_t padding;
  std::uint32_t shape;
};

namespace wqe {
// In `padding`.
using PadSlots = Bits32<4, 0>;     // trailing slots of the list that carry nothing
using Generation = Bits32<5>;      // 1 in fixed-size and memory WQEs
using LastBytes = Bits32<31, 24>;  // that count, of the last slot of a direct list
// In `shape`.
using Slots = Bits32<7, 0>;
using Oob = Bits32<10, 8>;
using OobInList = Bits32<11>;  // the first SGE names a further descriptor, not payload
using CheckReads = Bits32<12>;
// In generation 1, the header says that there is a fence, and `send::Fence` that it waits for the
// memory queue. If it waits for READs as well, it is a double one.
using Fence = Bits32<13>;
using DoubleFence = Bits32<14>;
using DataUnit = Bits32<29, 16>;  // the path MTU, in bytes
using CheckSequence = Bits32<30>;
using DirectList = Bits32<31>;  // the slots hold the payload itself
}  // namespace wqe

enum class OobSize : std::uint8_t { small = 2, large = 6, extra_large = 7 };  // 8, 24 and 32 bytes

// Where the SGEs start: behind the header, and as many words of OOB as the code says.
constexpr std::uint32_t list_offset(OobSize oob) noexcept {
  return round_up(8U + 4U * raw(oob), kSgeBytes);
}
static_assert(list_offset(OobSize::small) == 16 && list_offset(OobSize::large) == 32 &&
              list_offset(OobSize::extra_large) == 48);

constexpr std::uint32_t wqe_bytes(OobSize oob, std::uint32_t slots) noexcept {
  return round_up(list_offset(oob) + kSgeBytes * slots, kUnitBytes);
}

constexpr std::uint32_t wqe_shape(OobSize oob, std::uint32_t slots) noexcept {
  return wqe::Oob::with(raw(oob)) | wqe::Slots::with(slots);
}

// The most SGEs that fit any WQE of each kind.
inline constexpr std::uint32_t kMaxSendSges = 29;
inline constexpr std::uint32_t kMaxRecvSges = 15;
static_assert(wqe_bytes(OobSize::extra_large, kMaxSendSges) == kMaxSendWqeBytes &&
              wqe_bytes(OobSize::small, kMaxRecvSges) == kMaxRecvWqeBytes);

// The size of every send WQE of a QP with fixed-size WQEs. None straddles the ring's end.
constexpr std::uint32_t fixed_wqe_bytes(std::uint32_t slots) noexcept {
  return std::bit_ceil(wqe_bytes(OobSize::extra_large, slots));
}
static_assert(fixed_wqe_bytes(1) == 64 && fixed_wqe_bytes(5) == 128 && fixed_wqe_bytes(6) == 256);

// rdma-core: enum wqe_opcode_types. The last two are from the patches' enum WQE_OPCODE_TYPES;
// rdma-core has other numbers for them.
enum class Opcode : std::uint8_t {
  ud_send = 0,
  ud_send_imm = 1,
  send = 2,
  send_imm = 3,
  send_invalidate = 4,
  write = 5,
  write_imm = 6,
  read = 7,
  // Of the memory queue.
  register_memory = 10,
  invalidate = 12,
};

// The first unit of an RDMA send WQE. Immediates are stored as numbers, not in wire order.
// Linux and rdma-core: struct rdma_send_oob, behind the header.
struct SendWqe {
  WqeHeader header;
  std::uint32_t control;
  std::uint32_t sequence;  // RC: counts requests from 1, in 24 bits. UD: the destination QPN
  // SEND: the immediate. UD: the Q_Key, the immediate. WRITE and READ: the address, high half
  // first, the rkey and the length.
  std::array<std::uint32_t, 4> operands;
};
static_assert(sizeof(SendWqe) == kUnitBytes && offsetof(SendWqe, operands) == 16);

// The end of an extra-large OOB: that of a WRITE with immediate, and of every WQE of generation 1.
// rdma-core: struct extra_large_wqe. The counts are in the patches' struct rdma_send_oob.
struct SendWqeExtension {
  std::uint32_t immediate;  // READ: counts READs from 1, in 16 bits
  // What a fence waits for: all of the other send queue that comes before this PSN, or this number
  // of a memory WQE.
  std::uint32_t other_queue;
  std::array<std::uint32_t, 2> reserved;
};
static_assert(sizeof(SendWqe) + sizeof(SendWqeExtension) == list_offset(OobSize::extra_large));

// In `SendWqe::control`.
namespace send {
using Operation = Bits32<4, 0>;
using Fence = Bits32<5>;
using Signalled = Bits32<6>;
using Solicited = Bits32<7>;
using FirstPsn = Bits32<31, 8>;  // the driver assigns PSNs
}  // namespace send

// The start of a receive WQE. A READ has one too, in the QP's read queue, for its scatter list;
// its send WQE carries the dummy SGE alone. Patches: struct rdma_recv_oob, behind the header.
struct RecvWqe {
  WqeHeader header;
  std::uint32_t read_psn;
  std::uint32_t read_sequence;  // with fixed-size WQEs
};
static_assert(sizeof(RecvWqe) == list_offset(OobSize::small));

// Follows the send ring of an RC QP, in the same DMA region. It bounds the WQEs that the device
// may have to send again; positions count units, modulo 2^27.
// rdma-core: struct mana_ib_rollback_shared_mem.
struct Rollback {
  std::uint32_t signature = 0x4B42'4C52;  // "RLBK"
  std::uint32_t bytes = 16;
  std::uint32_t left = 0;   // after the last WQE that was retired
  std::uint32_t right = 0;  // the start of the last WQE that was posted
};
static_assert(sizeof(Rollback) == 16 && offsetof(Rollback, right) == 12);

// The queues of an RC QP, in the order of the create command. Linux: enum mana_rc_queue_type.
enum RcQueue : std::uint8_t {
  rc_send,
  rc_respond,  // the device's scratch space
  rc_memory,
  rc_read,
  rc_receive,  // its id is the QP number
  rc_queues,
};

// A QP owns an aligned group of four ids among the send queues, and one among the receive queues.
// rdma-core: QUEUE_TYPE_*.
inline constexpr std::uint32_t kIdsPerQp = 4;
inline constexpr std::array<std::uint32_t, rc_queues> kIdInGroup{0, 1, 2, 1, 0};

inline constexpr std::uint32_t kGsiQpn = 1;
inline constexpr std::uint32_t kMulticastQpn = 0xFF'FFFF;
inline constexpr std::uint32_t kGsiQkey = 0x8001'0000;

inline constexpr std::uint16_t kDefaultPkey = 0xFFFF;
inline constexpr std::uint16_t kFullMember = 0x8000;
// Whether a P_Key names a partition at all.
constexpr bool is_valid_pkey(std::uint16_t pkey) noexcept { return pkey % kFullMember != 0; }

}  // namespace manaq::hw
