#pragma once

#include <algorithm>
#include <cstdint>

#include "hw/addresses.hpp"
#include "manaq/address.hpp"

namespace manaq::queues {

// The way to a peer.
struct Path {
  IpAddress source;
  IpAddress destination;
  MacAddress destination_mac;
  std::uint32_t flow_label = 0;
  std::uint8_t hop_limit = 0;
  std::uint8_t traffic_class = 0;

  [[nodiscard]] std::uint8_t dscp() const noexcept { return traffic_class >> 2; }
};

[[nodiscard]] inline hw::AddressVector address_vector(const Path& path) noexcept {
  const bool ipv4 = path.destination.is_ipv4();
  hw::AddressVector vector{
      .destination = hw::Reversed(path.destination).bytes,
      .destination_mac = hw::Reversed(path.destination_mac),
      .udp_source_port = hw::udp_source_port(path.flow_label),
      .source = hw::Reversed(path.source).bytes,
      .options = hw::vector::HopLimit::with(path.hop_limit) | hw::vector::Dscp::with(path.dscp()) |
                 hw::vector::IsIpv6::with(!ipv4),
  };
  if (ipv4) {
    vector.destination = path.destination.bytes;
    vector.source = {};
    std::copy(path.source.bytes.begin() + hw::kVectorIpv4Offset, path.source.bytes.end(),
              vector.source.rbegin());
    std::reverse(vector.destination.begin() + hw::kVectorIpv4Offset, vector.destination.end());
  }
  return vector;
}

}  // namespace manaq::queues
