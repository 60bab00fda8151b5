#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/checksum.hpp"
#include "base/psn.hpp"
#include "hw/addresses.hpp"
#include "softnic/roce/wire.hpp"
#include "softnic/tally.hpp"

namespace manaq::softnic {

// A RoCEv2 packet that came in whole. It points into its frame.
struct Packet {
  const std::byte* ip;
  const std::byte* extensions;
  std::span<const std::byte> payload;
  std::uint32_t qp_number;
  Psn psn;
  wire::Shape shape;
  IpVersion version;
  bool wants_ack;

  template <class Header>
  [[nodiscard]] Header extension() const noexcept {
    return load<Header>(extensions);
  }
  // As a number. Only if the shape has one.
  [[nodiscard]] std::uint32_t immediate() const noexcept {
    return swap32(load<std::uint32_t>(payload.data() - wire::kImmediateBytes));
  }
  [[nodiscard]] std::uint32_t length() const noexcept { return static_cast<std::uint32_t>(payload.size()); }
};

// The IP version of a frame that is UDP to the RoCEv2 port and reaches to the end of a BTH.
[[nodiscard]] inline std::optional<IpVersion> roce_version(std::span<const std::byte> frame) noexcept {
  constexpr std::size_t kLeast = wire::kIpOffset + wire::kUdpBytes + sizeof(wire::Bth);
  if (frame.size() < kLeast + wire::kIpv4Bytes) return std::nullopt;
  const auto type = load<rte_be16_t>(&frame[offsetof(rte_ether_hdr, ether_type)]);
  const std::byte* ip = &frame[wire::kIpOffset];
  const auto to_roce = [&](std::uint32_t ip_bytes) {
    return load<rte_be16_t>(ip + ip_bytes + offsetof(rte_udp_hdr, dst_port)) == swap16(hw::kRocePort);
  };
  if (type == swap16(RTE_ETHER_TYPE_IPV4)) {
    const auto fragment = load<rte_be16_t>(ip + offsetof(rte_ipv4_hdr, fragment_offset));
    if (ip[0] == std::byte{RTE_IPV4_VHL_DEF} && (fragment & ~swap16(RTE_IPV4_HDR_DF_FLAG)) == 0 &&
        ip[offsetof(rte_ipv4_hdr, next_proto_id)] == std::byte{IPPROTO_UDP} && to_roce(wire::kIpv4Bytes)) {
      return IpVersion::v4;
    }
  } else if (type == swap16(RTE_ETHER_TYPE_IPV6) && frame.size() >= kLeast + wire::kIpv6Bytes &&
             ip[0] >> 4 == std::byte{6} && ip[offsetof(rte_ipv6_hdr, proto)] == std::byte{IPPROTO_UDP} &&
             to_roce(wire::kIpv6Bytes)) {
    return IpVersion::v6;
  }
  return std::nullopt;
}

[[nodiscard]] inline wire::Bth bth_of(std::span<const std::byte> frame, IpVersion version) noexcept {
  return load<wire::Bth>(&frame[wire::kIpOffset + wire::ip_bytes(version) + wire::kUdpBytes]);
}

// Checks all that does not depend on who we are. Returns why the frame is to be dropped, if it is.
template <IpVersion Version>
[[nodiscard]] std::optional<Drop> parse(std::span<const std::byte> frame, Packet& packet) noexcept {
  constexpr std::uint32_t kIpBytes = wire::ip_bytes(Version);
  constexpr std::uint32_t kOverhead = wire::kUdpBytes + sizeof(wire::Bth) + wire::kIcrcBytes;
  const std::byte* ip = &frame[wire::kIpOffset];

  // The length comes from the headers: Ethernet pads short frames.
  const std::uint32_t udp_bytes = swap16(load<rte_be16_t>(ip + kIpBytes + offsetof(rte_udp_hdr, dgram_len)));
  std::uint32_t ip_payload = 0;
  if constexpr (Version == IpVersion::v4) {
    if (internet_checksum(std::span<const std::byte, kIpBytes>(ip, kIpBytes)) != 0) return Drop::ip_checksum;
    ip_payload = swap16(load<rte_be16_t>(ip + offsetof(rte_ipv4_hdr, total_length))) - kIpBytes;
  } else {
    ip_payload = swap16(load<rte_be16_t>(ip + offsetof(rte_ipv6_hdr, payload_len)));
  }
  if (udp_bytes != ip_payload || udp_bytes < kOverhead || udp_bytes % 4 != 0 ||
      wire::kIpOffset + kIpBytes + udp_bytes > frame.size()) {
    return Drop::truncated;
  }
  const std::uint32_t covered = kIpBytes + udp_bytes - wire::kIcrcBytes;
  if (icrc({ip, covered}, Version) != load<std::uint32_t>(ip + covered)) return Drop::icrc;

  const wire::Bth bth = bth_of(frame, Version);
  const wire::Shape& shape = wire::kShapes[bth.opcode];
  const std::uint32_t pad = bth.flags >> wire::kPadShift & 3;
  if (shape.kind == wire::Kind::unknown) return Drop::opcode;
  if ((bth.flags & wire::kVersionMask) != 0) return Drop::version;
  if (udp_bytes < kOverhead + shape.extension_bytes + pad) return Drop::truncated;
  if ((swap16(bth.pkey) | wire::kFullMember) != wire::kDefaultPkey) return Drop::pkey;

  const std::byte* extensions = ip + kIpBytes + wire::kUdpBytes + sizeof bth;
  packet = {.ip = ip,
            .extensions = extensions,
            .payload = {extensions + shape.extension_bytes, udp_bytes - kOverhead - shape.extension_bytes - pad},
            .qp_number = swap32(bth.destination) & Psn::kMax,
            .psn = Psn(swap32(bth.sequence)),
            .shape = shape,
            .version = Version,
            .wants_ack = (swap32(bth.sequence) & wire::kAckRequest) != 0};
  return std::nullopt;
}

}  // namespace manaq::softnic
