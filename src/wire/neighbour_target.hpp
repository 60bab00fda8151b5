#pragma once

#include <netinet/icmp6.h>
#include <rte_arp.h>

#include <optional>
#include <span>

#include "base/addresses.hpp"
#include "base/bytes.hpp"
#include "wire/headers.hpp"

namespace manaq::wire {

// The address that an ARP request or a neighbour solicitation asks for, if the frame is one.
[[nodiscard]] inline std::optional<IpAddress> neighbour_target(
    std::span<const std::byte> frame) noexcept {
  if (frame.size() < kIpOffset + sizeof(rte_arp_hdr)) return std::nullopt;
  const std::uint16_t type = swap16(load<rte_be16_t>(&frame[offsetof(rte_ether_hdr, ether_type)]));
  const std::span<const std::byte> packet = frame.subspan(kIpOffset);
  if (type == RTE_ETHER_TYPE_ARP) {
    const auto arp = load<rte_arp_hdr>(packet.data());
    // One that asks for its sender's own address tells it to all.
    if (arp.arp_opcode != swap16(RTE_ARP_OP_REQUEST) ||
        arp.arp_data.arp_tip == arp.arp_data.arp_sip)
      return std::nullopt;
    return ipv4_from(arp.arp_data.arp_tip);
  }
  if (type != RTE_ETHER_TYPE_IPV6 || packet.size() < kIpv6Bytes + sizeof(nd_neighbor_solicit) ||
      packet[offsetof(rte_ipv6_hdr, proto)] != std::byte{IPPROTO_ICMPV6} ||
      packet[kIpv6Bytes] != std::byte{ND_NEIGHBOR_SOLICIT})
    return std::nullopt;
  return load<IpAddress>(&packet[kIpv6Bytes + offsetof(nd_neighbor_solicit, nd_ns_target)]);
}

}  // namespace manaq::wire
