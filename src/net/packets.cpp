#include "net/packets.hpp"

#include <netinet/icmp6.h>
#include <rte_arp.h>
#include <rte_ether.h>
#include <rte_ip.h>

#include <algorithm>
#include <array>
#include <bit>

#include "base/addresses.hpp"
#include "base/checksum.hpp"

namespace manaq::net {
namespace {

constexpr std::size_t kShortestFrame = RTE_ETHER_MIN_LEN - RTE_ETHER_CRC_LEN;
constexpr std::uint8_t kDiscoveryHopLimit = 255;  // proves that no router has forwarded it
constexpr std::size_t kOptionUnitBytes = 8;

using Ipv4 = std::array<std::uint8_t, 4>;

struct EthernetHeader {
  MacAddress destination;
  MacAddress source;
  rte_be16_t type;
};
static_assert(sizeof(EthernetHeader) == sizeof(rte_ether_hdr));

// RFC 826.
struct ArpPacket {
  std::array<std::uint8_t, 6> kind = {0,    RTE_ARP_HRD_ETHER,  0x08,
                                      0x00, sizeof(MacAddress), sizeof(Ipv4)};
  rte_be16_t operation = 0;
  MacAddress sender_mac = {};
  Ipv4 sender_ip = {};
  MacAddress target_mac = {};
  Ipv4 target_ip = {};
};
static_assert(sizeof(ArpPacket) == sizeof(rte_arp_hdr));

struct Ipv6Header {
  rte_be32_t first_word;
  rte_be16_t payload_bytes;
  std::uint8_t protocol;
  std::uint8_t hop_limit;
  IpAddress source;
  IpAddress destination;
};
static_assert(sizeof(Ipv6Header) == sizeof(rte_ipv6_hdr));

// RFC 792, and RFC 4443, section 2.1.
struct IcmpHeader {
  std::uint8_t type;
  std::uint8_t code;
  std::uint16_t checksum;
  rte_be32_t word;
};

// RFC 4861, section 4.6.1.
struct MacOption {
  std::uint8_t type;
  std::uint8_t units;
  MacAddress mac;
};
static_assert(sizeof(MacOption) == kOptionUnitBytes);

// A hop-by-hop header with a router alert for MLD, and padding.
constexpr std::array<std::uint8_t, 8> kRouterAlert{IPPROTO_ICMPV6, 0, 5, 2, 0, 0, 1, 0};
constexpr std::uint8_t kListenerReport = 143;

// RFC 3810, section 5.2.
struct GroupRecord {
  std::uint8_t type = 4;  // a change to "all sources but these"
  std::uint8_t auxiliary_words = 0;
  rte_be16_t sources = 0;
  IpAddress group = {};
};
static_assert(sizeof(GroupRecord) == 20);

template <class Header>
std::optional<Header> take(Bytes& bytes) noexcept {
  if (bytes.size() < sizeof(Header)) return std::nullopt;
  const auto header = load<Header>(bytes.data());
  bytes = bytes.subspan(sizeof header);
  return header;
}

// The headers, then the body, then Ethernet's padding.
template <class... Headers>
Frame join(Bytes body, const Headers&... headers) {
  Frame frame(std::max(kShortestFrame, (sizeof headers + ... + body.size())));
  auto end = frame.begin();
  ((end = std::ranges::copy(bytes_of(headers), end).out), ...);
  std::ranges::copy(body, end);
  return frame;
}

Ipv4 ipv4_of(const IpAddress& address) noexcept {
  return load<Ipv4>(bytes_of(address).last<sizeof(Ipv4)>().data());
}

std::uint64_t sum(Bytes bytes) noexcept { return rte_raw_cksum(bytes.data(), bytes.size()); }

// It is 0 if the header holds the right one. RFC 792, and RFC 4443, section 2.3.
std::uint16_t checksum_of(const Icmp& icmp, const IcmpHeader& header) noexcept {
  const auto length = static_cast<std::uint16_t>(sizeof header + icmp.body.size());
  const std::uint64_t pseudo_header = sum(bytes_of(icmp.from.ip)) + sum(bytes_of(icmp.to.ip)) +
                                      swap16(length) + swap16(IPPROTO_ICMPV6);
  return finish_checksum(sum(bytes_of(header)) + sum(icmp.body) +
                         (icmp.to.ip.is_ipv4() ? 0 : pseudo_header));
}

// These two leave the ICMP message in `body`.
std::optional<Icmp> read_ipv4(const EthernetHeader& link, Bytes packet) noexcept {
  Bytes rest = packet;
  const auto ip = take<rte_ipv4_hdr>(rest);
  if (!ip || ip->version_ihl >> 4 != 4 || ip->next_proto_id != IPPROTO_ICMP) return std::nullopt;
  const std::size_t header_bytes = rte_ipv4_hdr_len(&*ip);
  const std::size_t bytes = swap16(ip->total_length);
  if (header_bytes < sizeof *ip || bytes < header_bytes || bytes > packet.size() ||
      (swap16(ip->fragment_offset) & (RTE_IPV4_HDR_MF_FLAG | RTE_IPV4_HDR_OFFSET_MASK)) != 0 ||
      finish_checksum(sum(packet.first(header_bytes))) != 0) {
    return std::nullopt;
  }
  return Icmp{.from = {link.source, ipv4_from(ip->src_addr)},
              .to = {link.destination, ipv4_from(ip->dst_addr)},
              .hop_limit = ip->time_to_live,
              .body = packet.first(bytes).subspan(header_bytes)};
}

std::optional<Icmp> read_ipv6(const EthernetHeader& link, Bytes packet) noexcept {
  const auto ip = take<Ipv6Header>(packet);
  if (!ip || swap32(ip->first_word) >> 28 != 6 || ip->protocol != IPPROTO_ICMPV6 ||
      swap16(ip->payload_bytes) > packet.size() || ip->source.is_ipv4() ||
      ip->destination.is_ipv4()) {
    return std::nullopt;
  }
  return Icmp{.from = {link.source, ip->source},
              .to = {link.destination, ip->destination},
              .hop_limit = ip->hop_limit,
              .body = packet.first(swap16(ip->payload_bytes))};
}

Neighbour group(const IpAddress& address) noexcept {
  const Ipv4 end = ipv4_of(address);
  return {{{0x33, 0x33, end[0], end[1], end[2], end[3]}}, address};
}

std::uint8_t mac_option_of(const Icmp& icmp) noexcept {
  return icmp.type == ND_NEIGHBOR_SOLICIT ? ND_OPT_SOURCE_LINKADDR : ND_OPT_TARGET_LINKADDR;
}

}  // namespace

bool is_unicast(const MacAddress& address) noexcept {
  return !is_group(address) && address != MacAddress{};
}

bool is_unicast(const IpAddress& address) noexcept {
  const bool is_broadcast = address == IpAddress::from_ipv4({255, 255, 255, 255});
  return !is_multicast(address) && !is_broadcast && !is_any(address);
}

Neighbour all_nodes() noexcept {
  return group({{0xFF, 0x02, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1}});
}

Neighbour solicited_node(const IpAddress& address) noexcept {
  const Ipv4 end = ipv4_of(address);
  return group({{0xFF, 0x02, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0xFF, end[1], end[2], end[3]}});
}

std::optional<Arp> read_arp(Bytes frame) noexcept {
  const auto link = take<EthernetHeader>(frame);
  if (!link || swap16(link->type) != RTE_ETHER_TYPE_ARP) return std::nullopt;
  const auto arp = take<ArpPacket>(frame);
  if (!arp || arp->kind != ArpPacket{}.kind) return std::nullopt;
  const std::uint16_t operation = swap16(arp->operation);
  if (operation != RTE_ARP_OP_REQUEST && operation != RTE_ARP_OP_REPLY) return std::nullopt;
  return Arp{.is_request = operation == RTE_ARP_OP_REQUEST,
             .sender = {arp->sender_mac, IpAddress::from_ipv4(arp->sender_ip)},
             .target = {arp->target_mac, IpAddress::from_ipv4(arp->target_ip)}};
}

Frame write(const Arp& arp) {
  return join({},
              EthernetHeader{arp.is_request ? kBroadcast : arp.target.mac, arp.sender.mac,
                             swap16(RTE_ETHER_TYPE_ARP)},
              ArpPacket{.operation = swap16(arp.is_request ? RTE_ARP_OP_REQUEST : RTE_ARP_OP_REPLY),
                        .sender_mac = arp.sender.mac,
                        .sender_ip = ipv4_of(arp.sender.ip),
                        .target_mac = arp.target.mac,
                        .target_ip = ipv4_of(arp.target.ip)});
}

std::optional<Icmp> read_icmp(Bytes frame) noexcept {
  const auto link = take<EthernetHeader>(frame);
  if (!link) return std::nullopt;
  std::optional<Icmp> icmp;
  if (swap16(link->type) == RTE_ETHER_TYPE_IPV4) icmp = read_ipv4(*link, frame);
  if (swap16(link->type) == RTE_ETHER_TYPE_IPV6) icmp = read_ipv6(*link, frame);
  if (!icmp) return std::nullopt;
  const auto header = take<IcmpHeader>(icmp->body);
  if (!header || header->code != 0 || checksum_of(*icmp, *header) != 0) return std::nullopt;
  icmp->type = header->type;
  icmp->word = swap32(header->word);
  return icmp;
}

Frame write(const Icmp& icmp) {
  IcmpHeader header{.type = icmp.type, .code = 0, .checksum = 0, .word = swap32(icmp.word)};
  header.checksum = checksum_of(icmp, header);
  const auto bytes = static_cast<std::uint16_t>(sizeof header + icmp.body.size());
  if (!icmp.to.ip.is_ipv4()) {
    return join(icmp.body, EthernetHeader{icmp.to.mac, icmp.from.mac, swap16(RTE_ETHER_TYPE_IPV6)},
                Ipv6Header{swap32(6U << 28), swap16(bytes), IPPROTO_ICMPV6, icmp.hop_limit,
                           icmp.from.ip, icmp.to.ip},
                header);
  }
  rte_ipv4_hdr ip{};
  ip.version_ihl = RTE_IPV4_VHL_DEF;
  ip.total_length = swap16(static_cast<std::uint16_t>(sizeof ip + bytes));
  ip.fragment_offset = swap16(RTE_IPV4_HDR_DF_FLAG);  // so that it needs no identification
  ip.time_to_live = icmp.hop_limit;
  ip.next_proto_id = IPPROTO_ICMP;
  ip.src_addr = std::bit_cast<rte_be32_t>(ipv4_of(icmp.from.ip));
  ip.dst_addr = std::bit_cast<rte_be32_t>(ipv4_of(icmp.to.ip));
  ip.hdr_checksum = internet_checksum(bytes_of(ip));
  return join(icmp.body, EthernetHeader{icmp.to.mac, icmp.from.mac, swap16(RTE_ETHER_TYPE_IPV4)},
              ip, header);
}

// RFC 4861, section 7.1.
std::optional<Discovery> read_discovery(const Icmp& icmp) noexcept {
  const bool of_a_neighbour = icmp.type == ND_NEIGHBOR_SOLICIT || icmp.type == ND_NEIGHBOR_ADVERT;
  if (!of_a_neighbour || icmp.to.ip.is_ipv4() || icmp.hop_limit != kDiscoveryHopLimit)
    return std::nullopt;
  Bytes rest = icmp.body;
  const auto target = take<IpAddress>(rest);
  if (!target || target->is_ipv4() || !is_unicast(*target)) return std::nullopt;
  Discovery discovery{.target = *target, .mac = std::nullopt};
  while (!rest.empty()) {
    const auto option = take<MacOption>(rest);
    if (!option || option->units == 0) return std::nullopt;
    const std::size_t more = (option->units - 1) * kOptionUnitBytes;
    if (more > rest.size()) return std::nullopt;
    rest = rest.subspan(more);
    if (option->type != mac_option_of(icmp)) continue;
    if (more != 0 || !is_unicast(option->mac)) return std::nullopt;
    discovery.mac = option->mac;
  }
  return discovery;
}

// RFC 4861, sections 4.3 and 4.4.
Frame write(Icmp icmp, const IpAddress& target, const MacAddress& mac) {
  const struct {
    IpAddress target;
    MacOption option;
  } body{target, {mac_option_of(icmp), 1, mac}};
  icmp.hop_limit = kDiscoveryHopLimit;
  icmp.body = bytes_of(body);
  return write(icmp);
}

// RFC 5227, section 2.1.1, and RFC 4862, section 5.4.2.
Frame write_probe(const Neighbour& station) {
  if (station.ip.is_ipv4()) {
    return write(Arp{.is_request = true,
                     .sender = {station.mac, IpAddress::from_ipv4({})},
                     .target = {{}, station.ip}});
  }
  return write(Icmp{.from = {station.mac, {}},
                    .to = solicited_node(station.ip),
                    .hop_limit = kDiscoveryHopLimit,
                    .type = ND_NEIGHBOR_SOLICIT,
                    .body = bytes_of(station.ip)});
}

// RFC 5227, section 2.3, and RFC 4861, section 7.2.6.
Frame write_announcement(const Neighbour& station) {
  if (station.ip.is_ipv4())
    return write(Arp{.is_request = true, .sender = station, .target = {{}, station.ip}});
  return write(
      Icmp{.from = station, .to = all_nodes(), .type = ND_NEIGHBOR_ADVERT, .word = kOverride},
      station.ip, station.mac);
}

// The source is ::, which RFC 3810 allows a host that has no link-local address.
Frame write_listener_report(const Neighbour& station) {
  const GroupRecord record{.group = solicited_node(station.ip).ip};
  const Icmp icmp{.from = {station.mac, {}},
                  .to = group({{0xFF, 0x02, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0x16}}),
                  .body = bytes_of(record)};
  IcmpHeader header{.type = kListenerReport, .code = 0, .checksum = 0, .word = swap32(1)};
  header.checksum = checksum_of(icmp, header);
  constexpr std::uint16_t kBytes = sizeof kRouterAlert + sizeof header + sizeof record;
  return join(
      icmp.body, EthernetHeader{icmp.to.mac, station.mac, swap16(RTE_ETHER_TYPE_IPV6)},
      Ipv6Header{swap32(6U << 28), swap16(kBytes), IPPROTO_HOPOPTS, 1, icmp.from.ip, icmp.to.ip},
      kRouterAlert, header);
}

}  // namespace manaq::net
