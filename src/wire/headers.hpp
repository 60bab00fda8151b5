#pragma once

#include <rte_ether.h>
#include <rte_ip.h>
#include <rte_udp.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>

#include "base/bytes.hpp"
#include "manaq/address.hpp"
#include "wire/icrc.hpp"

// RoCEv2: Ethernet, IP, UDP, the BTH, extension headers, the payload, a pad to four bytes and the
// ICRC. Fields are big-endian, except the ICRC.
// Linux's names are in drivers/infiniband/sw/rxe/rxe_hdr.h.
namespace manaq::wire {

inline constexpr std::uint32_t kIpOffset = sizeof(rte_ether_hdr);
inline constexpr std::uint32_t kIpv4Bytes = sizeof(rte_ipv4_hdr);
inline constexpr std::uint32_t kIpv6Bytes = sizeof(rte_ipv6_hdr);
inline constexpr std::uint32_t kUdpBytes = sizeof(rte_udp_hdr);
inline constexpr std::uint32_t kIcrcBytes = 4;
inline constexpr std::uint32_t kImmediateBytes = 4;
inline constexpr std::uint32_t kGrhBytes = 40;
inline constexpr std::uint32_t kMaxMessageBytes = 1U << 31;

constexpr std::uint32_t ip_bytes(IpVersion version) noexcept {
  return version == IpVersion::v4 ? kIpv4Bytes : kIpv6Bytes;
}

// An IPv4 address as its header has it.
inline rte_be32_t ipv4_word(const IpAddress& address) noexcept {
  return load<rte_be32_t>(bytes_of(address).last<4>().data());
}

// The base transport header. Linux: struct rxe_bth.
struct Bth {
  std::uint8_t opcode;
  std::uint8_t flags;
  rte_be16_t pkey;
  rte_be32_t destination;  // congestion bits, then the QPN
  rte_be32_t sequence;     // kAckRequest, then the PSN
};
static_assert(sizeof(Bth) == 12);

inline constexpr std::uint8_t kSolicited = 0x80;
inline constexpr std::uint8_t kMigrated = 0x40;  // MigReq: there is no alternate path
inline constexpr unsigned kPadShift = 4;
inline constexpr std::uint8_t kVersionMask = 0x0F;
inline constexpr std::uint32_t kAckRequest = 1U << 31;

// Linux: struct rxe_deth.
struct Deth {
  rte_be32_t qkey;
  rte_be32_t source_qpn;
};

// Linux: struct rxe_reth.
struct Reth {
  rte_be64_t address;
  rte_be32_t rkey;
  rte_be32_t length;  // of the whole message
};
static_assert(sizeof(Reth) == 16);

// Linux: struct rxe_atmeth.
struct [[gnu::packed]] AtomicEth {
  rte_be64_t address;
  rte_be32_t rkey;
  rte_be64_t swap_or_add;
  rte_be64_t compare;
};
static_assert(sizeof(AtomicEth) == 28);

// Linux: struct rxe_aeth.
struct Aeth {
  rte_be32_t word;  // the syndrome, then the MSN
};

inline Aeth aeth(std::uint8_t syndrome, std::uint32_t msn) noexcept {
  return {swap32(std::uint32_t{syndrome} << 24 | (msn & 0xFF'FFFF))};
}

// Linux: enum aeth_syndrome.
enum Syndrome : std::uint8_t {
  ack = 0x1F,      // with no credit count
  rnr_nak = 0x20,  // plus the timer code
  nak_sequence = 0x60,
  nak_invalid_request = 0x61,
  nak_access = 0x62,
  nak_operational = 0x63,
};
inline constexpr std::uint8_t kSyndromeCode = 0x1F;

// Linux: rnrnak_usec, in rxe_comp.c.
constexpr std::chrono::microseconds rnr_delay(unsigned code) noexcept {
  if (code == 1) return std::chrono::microseconds(10);
  const unsigned step = code == 0 ? 32 : code;
  return std::chrono::microseconds((step % 2 == 0 ? 10 : 15) << step / 2);
}
static_assert(rnr_delay(0).count() == 655'360 && rnr_delay(3).count() == 30 &&
              rnr_delay(31).count() == 491'520);

// Linux: IB_OPCODE_*, in include/rdma/ib_pack.h. rxe has no congestion notice.
enum Opcode : std::uint8_t {
  send_first = 0x00,
  send_middle = 0x01,
  send_last = 0x02,
  send_last_imm = 0x03,
  send_only = 0x04,
  send_only_imm = 0x05,
  write_first = 0x06,
  write_middle = 0x07,
  write_last = 0x08,
  write_last_imm = 0x09,
  write_only = 0x0A,
  write_only_imm = 0x0B,
  read_request = 0x0C,
  read_response_first = 0x0D,
  read_response_middle = 0x0E,
  read_response_last = 0x0F,
  read_response_only = 0x10,
  acknowledge = 0x11,
  atomic_acknowledge = 0x12,
  compare_swap = 0x13,
  fetch_add = 0x14,
  send_last_invalidate = 0x16,
  send_only_invalidate = 0x17,
  ud_send = 0x64,
  ud_send_imm = 0x65,
  congestion_notice = 0x81,
};

// The opcode of one packet of a SEND or a WRITE. `first_opcode` says which.
// Linux: next_opcode_rc, in rxe_req.c.
constexpr Opcode data_opcode(Opcode first_opcode, bool first, bool last, bool immediate) noexcept {
  if (!last) return static_cast<Opcode>(first_opcode + (first ? 0 : 1));
  return static_cast<Opcode>(first_opcode + (first ? 4 : 2) + (immediate ? 1 : 0));
}
static_assert(data_opcode(write_first, true, true, true) == write_only_imm &&
              data_opcode(send_first, false, true, false) == send_last);

// Which kind of queue pair an opcode is for.
enum class Service : std::uint8_t {
  none,
  go_back_n,
  selective_repeat,
  datagram,
  congestion_notice,
  unreliable_connection,
};

// Out-of-order queue pairs speak a dialect of RC that is manaq's own, in the manufacturers' range
// of opcodes. Every packet says where its payload belongs; docs/extended-rc.md has the formats.
constexpr Opcode in_service(Service service, Opcode rc_opcode) noexcept {
  if (service == Service::unreliable_connection) return static_cast<Opcode>(0x20 + rc_opcode);
  return service == Service::selective_repeat ? static_cast<Opcode>(0xE0 + rc_opcode) : rc_opcode;
}

// Before the other extension headers of each packet of a SEND or a WRITE.
struct Oeth {
  rte_be32_t word;    // kResent, and in 24 bits the number of the message's receive
  rte_be32_t offset;  // in the message
};
inline constexpr std::uint32_t kResent = 1U << 31;

// Between the AETH of an acknowledgement and its bitmap of the PSNs that have arrived.
struct Seth {
  rte_be32_t word;  // these flags, and the PSN of the latest packet to arrive
};
inline constexpr std::uint32_t kSawCongestion = 1U << 31;
inline constexpr std::uint32_t kWasDuplicate = 1U << 30;
inline constexpr std::uint32_t kWasResent = 1U << 29;

// In the traffic class.
inline constexpr std::uint8_t kEcnCapable = 2;
inline constexpr std::uint8_t kCongestionExperienced = 3;
// In `Bth::destination` of a congestion notice.
inline constexpr std::uint32_t kBecn = 1U << 30;
inline constexpr std::uint32_t kCongestionNoticeBytes = 16;

enum class Kind : std::uint8_t {
  unknown,
  send,
  write,
  read,
  atomic,
  read_response,
  acknowledge,
  atomic_response,
  datagram,
  congestion_notice,
};

// What an opcode says of its packet.
struct alignas(8) OpcodeInfo {
  Kind kind = Kind::unknown;
  std::uint8_t extension_bytes = 0;
  bool first = false;
  bool last = false;
  bool immediate = false;    // in the last four bytes of the extension headers
  bool invalidates = false;  // the key in those bytes
  bool compares = false;     // of an atomic
  Service service = Service::none;

  [[nodiscard]] constexpr bool has_data() const noexcept { return kind <= Kind::write; }
  [[nodiscard]] constexpr bool is_request() const noexcept { return kind <= Kind::atomic; }
  [[nodiscard]] constexpr bool takes_receive() const noexcept {
    return kind == Kind::send || immediate;
  }
};

inline constexpr std::array<OpcodeInfo, 256> kOpcodes = [] {
  std::array<OpcodeInfo, 256> table{};
  for (unsigned bits = 0; bits < 8; ++bits) {
    const bool first = (bits & 1) != 0;
    const bool last = (bits & 2) != 0;
    const bool immediate = last && (bits & 4) != 0;
    const std::uint8_t trailer = immediate ? kImmediateBytes : 0;
    const auto with_reth = static_cast<std::uint8_t>((first ? sizeof(Reth) : 0) + trailer);
    table[data_opcode(send_first, first, last, immediate)] = {Kind::send, trailer, first, last,
                                                              immediate};
    table[data_opcode(write_first, first, last, immediate)] = {Kind::write, with_reth, first, last,
                                                               immediate};
  }
  table[read_request] = {Kind::read, sizeof(Reth), true, true};
  table[read_response_first] = {Kind::read_response, sizeof(Aeth), true, false};
  table[read_response_middle] = {Kind::read_response};
  table[read_response_last] = {Kind::read_response, sizeof(Aeth), false, true};
  table[read_response_only] = {Kind::read_response, sizeof(Aeth), true, true};
  table[acknowledge] = {Kind::acknowledge, sizeof(Aeth)};
  table[atomic_acknowledge] = {Kind::atomic_response, sizeof(Aeth) + sizeof(rte_be64_t)};
  table[compare_swap] = table[fetch_add] = {Kind::atomic, sizeof(AtomicEth), true, true};
  table[compare_swap].compares = true;
  table[send_last_invalidate] = {Kind::send, kImmediateBytes, false, true, false, true};
  table[send_only_invalidate] = {Kind::send, kImmediateBytes, true, true, false, true};
  table[ud_send] = {Kind::datagram, sizeof(Deth), true, true};
  table[ud_send_imm] = {Kind::datagram, sizeof(Deth) + kImmediateBytes, true, true, true};
  table[congestion_notice] = {Kind::congestion_notice, kCongestionNoticeBytes};
  table[ud_send].service = table[ud_send_imm].service = Service::datagram;
  table[congestion_notice].service = Service::congestion_notice;

  for (unsigned opcode = 0; opcode <= send_only_invalidate; ++opcode) {
    if (table[opcode].kind == Kind::unknown) continue;
    table[opcode].service = Service::go_back_n;
    OpcodeInfo info = table[opcode];
    if (opcode <= write_only_imm) {
      info.service = Service::unreliable_connection;
      table[in_service(info.service, static_cast<Opcode>(opcode))] = info;
    }
    if (info.kind == Kind::read_response && opcode != read_response_middle) continue;
    std::size_t more = info.kind <= Kind::write ? sizeof(Oeth) : 0;
    if (info.kind == Kind::write && !info.first) more += sizeof(Reth);
    if (info.kind == Kind::acknowledge) more = sizeof(Seth);
    info.extension_bytes = static_cast<std::uint8_t>(info.extension_bytes + more);
    info.service = Service::selective_repeat;
    table[in_service(info.service, static_cast<Opcode>(opcode))] = info;
  }
  return table;
}();

}  // namespace manaq::wire
