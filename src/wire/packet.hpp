#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/checksum.hpp"
#include "base/psn.hpp"
#include "hw/addresses.hpp"
#include "hw/extensions.hpp"
#include "wire/headers.hpp"

namespace manaq::wire {

// A RoCEv2 packet that came in whole. It points into its frame, or a copy of its headers.
struct Packet {
  const std::byte* ip;
  const std::byte* extensions;
  std::span<const std::byte> payload;
  std::uint32_t qp_number;
  Psn psn;
  OpcodeInfo info;
  rte_be16_t pkey;
  IpVersion version;
  bool wants_ack;

  template <class Header>
  [[nodiscard]] Header extension() const noexcept {
    return load<Header>(extensions);
  }
  // As a number. Only if the opcode carries one, or a key to invalidate.
  [[nodiscard]] std::uint32_t immediate() const noexcept {
    return swap32(load<std::uint32_t>(extensions + info.extension_bytes - kImmediateBytes));
  }
  // What a RETH names, which lies `offset` bytes into the extension headers.
  [[nodiscard]] hw::Sge remote_memory(std::uint32_t offset = 0) const noexcept {
    const auto reth = load<Reth>(extensions + offset);
    return {
        .address = swap64(reth.address), .key = swap32(reth.rkey), .length = swap32(reth.length)};
  }
  // Of an AETH.
  [[nodiscard]] std::uint8_t syndrome() const noexcept { return load<std::uint8_t>(extensions); }
  [[nodiscard]] std::uint64_t atomic_result() const noexcept {
    return swap64(load<rte_be64_t>(extensions + sizeof(Aeth)));
  }
  [[nodiscard]] bool is_solicited() const noexcept {
    return (load<std::uint8_t>(extensions - sizeof(Bth) + offsetof(Bth, flags)) & kSolicited) != 0;
  }
  [[nodiscard]] IpAddress destination() const noexcept {
    if (version == IpVersion::v6) return load<IpAddress>(ip + offsetof(rte_ipv6_hdr, dst_addr));
    return IpAddress::from_ipv4(
        load<std::array<std::uint8_t, 4>>(ip + offsetof(rte_ipv4_hdr, dst_addr)));
  }
  // Whether a switch on the way has marked it as having met congestion.
  [[nodiscard]] bool is_marked() const noexcept {
    const auto mark = std::byte{kCongestionExperienced} << (version == IpVersion::v4 ? 0 : 4);
    return (ip[1] & mark) == mark;
  }
  [[nodiscard]] std::uint32_t length() const noexcept {
    return static_cast<std::uint32_t>(payload.size());
  }
};

// Whether a frame is UDP to the RoCEv2 port, and reaches to the end of a BTH.
template <IpVersion Version>
[[nodiscard]] bool is_roce(std::span<const std::byte> frame) noexcept {
  constexpr std::size_t kUdp = kIpOffset + ip_bytes(Version);
  if (frame.size() < kUdp + kUdpBytes + sizeof(Bth)) [[unlikely]]
    return false;
  const auto field = [&](std::size_t offset) { return swap16(load<rte_be16_t>(&frame[offset])); };
  const std::byte* ip = &frame[kIpOffset];
  if (field(kUdp + offsetof(rte_udp_hdr, dst_port)) != hw::kRocePort) return false;
  const std::uint16_t type = field(offsetof(rte_ether_hdr, ether_type));
  if constexpr (Version == IpVersion::v4) {
    return type == RTE_ETHER_TYPE_IPV4 && ip[0] == std::byte{RTE_IPV4_VHL_DEF} &&
           (field(kIpOffset + offsetof(rte_ipv4_hdr, fragment_offset)) & ~RTE_IPV4_HDR_DF_FLAG) ==
               0 &&
           ip[offsetof(rte_ipv4_hdr, next_proto_id)] == std::byte{IPPROTO_UDP};
  } else {
    return type == RTE_ETHER_TYPE_IPV6 && (ip[0] >> 4) == std::byte{6} &&
           ip[offsetof(rte_ipv6_hdr, proto)] == std::byte{IPPROTO_UDP};
  }
}

// None unless the frame is RoCEv2.
[[nodiscard]] inline std::optional<IpVersion> roce_version(
    std::span<const std::byte> frame) noexcept {
  if (is_roce<IpVersion::v4>(frame)) return IpVersion::v4;
  if (is_roce<IpVersion::v6>(frame)) return IpVersion::v6;
  return std::nullopt;
}

[[nodiscard]] inline Bth bth_of(std::span<const std::byte> frame, IpVersion version) noexcept {
  return load<Bth>(&frame[kIpOffset + ip_bytes(version) + kUdpBytes]);
}

[[nodiscard]] inline std::uint32_t qp_number_of(std::span<const std::byte> frame,
                                                IpVersion version) noexcept {
  return swap32(bth_of(frame, version).destination) & Psn::kMax;
}

// Checks all that does not depend on who we are. Returns why the frame is dropped, if it is. All
// but the payload is read from `headers`. A frame with no ICRC has been on no wire, so its IP
// checksum is not checked either. Linux: rxe_rcv, in rxe_recv.c.
template <IpVersion Version>
[[nodiscard]] std::optional<hw::extension::Drop> parse(std::span<const std::byte> frame,
                                                       const std::byte* headers, bool icrc_omitted,
                                                       Packet& packet) noexcept {
  using hw::extension::Drop;
  constexpr std::uint32_t kIpBytes = ip_bytes(Version);
  constexpr std::uint32_t kOverhead = kUdpBytes + sizeof(Bth) + kIcrcBytes;
  const std::byte* ip = headers + kIpOffset;

  // The length comes from the headers: Ethernet pads short frames.
  const std::uint32_t udp_bytes =
      swap16(load<rte_be16_t>(ip + kIpBytes + offsetof(rte_udp_hdr, dgram_len)));
  std::uint32_t ip_payload = 0;
  if constexpr (Version == IpVersion::v4) {
    if (!icrc_omitted && internet_checksum(std::span<const std::byte, kIpBytes>(ip, kIpBytes)) != 0)
      return Drop::ip_checksum;
    ip_payload = swap16(load<rte_be16_t>(ip + offsetof(rte_ipv4_hdr, total_length))) - kIpBytes;
  } else {
    ip_payload = swap16(load<rte_be16_t>(ip + offsetof(rte_ipv6_hdr, payload_len)));
  }
  if (udp_bytes != ip_payload || udp_bytes < kOverhead || udp_bytes % 4 != 0 ||
      kIpOffset + kIpBytes + udp_bytes > frame.size() + (icrc_omitted ? kIcrcBytes : 0)) {
    return Drop::truncated;
  }
  const std::span covered(&frame[kIpOffset], kIpBytes + udp_bytes - kIcrcBytes);
  if (!icrc_omitted &&
      kIcrc.of(covered, Version) != load<std::uint32_t>(covered.data() + covered.size()))
    return Drop::icrc;

  // Field by field, which keeps them in registers.
  const std::byte* bth = ip + kIpBytes + kUdpBytes;
  const auto flags = load<std::uint8_t>(bth + offsetof(Bth, flags));
  const OpcodeInfo& info = kOpcodes[load<std::uint8_t>(bth + offsetof(Bth, opcode))];
  const std::uint32_t pad = flags >> kPadShift & 3;
  if (info.kind == Kind::unknown) return Drop::opcode;
  if ((flags & kVersionMask) != 0) return Drop::version;
  if (udp_bytes < kOverhead + info.extension_bytes + pad) return Drop::truncated;

  const std::uint32_t sequence = swap32(load<rte_be32_t>(bth + offsetof(Bth, sequence)));
  packet.ip = ip;
  packet.extensions = bth + sizeof(Bth);
  packet.payload = {frame.data() + (packet.extensions - headers) + info.extension_bytes,
                    udp_bytes - kOverhead - info.extension_bytes - pad};
  packet.qp_number = swap32(load<rte_be32_t>(bth + offsetof(Bth, destination))) & Psn::kMax;
  packet.psn = Psn(sequence);
  packet.info = info;
  packet.pkey = load<rte_be16_t>(bth + offsetof(Bth, pkey));
  packet.version = Version;
  packet.wants_ack = (sequence & kAckRequest) != 0;
  return std::nullopt;
}

}  // namespace manaq::wire
