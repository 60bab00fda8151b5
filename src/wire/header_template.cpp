#include "wire/header_template.hpp"

namespace manaq::wire {

HeaderTemplate::HeaderTemplate(const Ends& ends) noexcept
    : version_(ends.destination.is_ipv4() ? IpVersion::v4 : IpVersion::v6), local_(ends.local) {
  const bool ipv4 = version_ == IpVersion::v4;
  store(&headers_[offsetof(rte_ether_hdr, dst_addr)], ends.destination_mac);
  store(&headers_[offsetof(rte_ether_hdr, src_addr)], ends.source_mac);
  store(&headers_[offsetof(rte_ether_hdr, ether_type)],
        swap16(ipv4 ? RTE_ETHER_TYPE_IPV4 : RTE_ETHER_TYPE_IPV6));

  std::byte* ip = &headers_[kIpOffset];
  const auto traffic_class = static_cast<std::uint8_t>(ends.dscp << 2 | ends.ecn);
  if (ipv4) {
    rte_ipv4_hdr header{};
    header.version_ihl = RTE_IPV4_VHL_DEF;
    header.type_of_service = traffic_class;
    header.fragment_offset = swap16(RTE_IPV4_HDR_DF_FLAG);
    header.time_to_live = ends.hop_limit;
    header.next_proto_id = IPPROTO_UDP;
    header.src_addr = ipv4_word(ends.source);
    header.dst_addr = ipv4_word(ends.destination);
    store(ip, header);
    sum_without_length_ = static_cast<std::uint16_t>(~internet_checksum(bytes_of(header)));
  } else {
    rte_ipv6_hdr header{};
    header.vtc_flow = swap32(6U << 28 | std::uint32_t{traffic_class} << 20 | ends.flow_label);
    header.proto = IPPROTO_UDP;
    header.hop_limits = ends.hop_limit;
    store(ip, header);
    store(ip + offsetof(rte_ipv6_hdr, src_addr), ends.source);
    store(ip + offsetof(rte_ipv6_hdr, dst_addr), ends.destination);
  }

  // The UDP checksum stays 0, over IPv6 too: the ICRC covers the packet.
  rte_udp_hdr udp{};
  udp.src_port = swap16(ends.udp_source_port);
  udp.dst_port = swap16(hw::kRocePort);
  store(ip + ip_bytes(version_), udp);
}

}  // namespace manaq::wire
