#include "manaq/address_handle.hpp"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <bit>

#include "base/checksum.hpp"
#include "base/fail.hpp"
#include "driver/control/address_handle.hpp"
#include "hw/transitions.hpp"

namespace manaq {
namespace {

IpAddress from_header(std::uint32_t address) noexcept {
  return IpAddress::from_ipv4(std::bit_cast<std::array<std::uint8_t, 4>>(address));
}

}  // namespace

AddressHandle::AddressHandle(const Device& device, const ibv_ah_attr& attributes)
    : Handle(std::make_shared<driver::AddressHandle>(object_of(device), attributes)),
      vector_(object().vector()) {}

AddressHandle::AddressHandle(const Device& device, const IpAddress& peer)
    : AddressHandle(device, object_of(device)->routing().attributes_for(peer)) {}

// An IPv6 header fills the 40 bytes. An IPv4 header takes the second half, and the first is
// undefined, so only its checksum can tell the two apart.
AddressHandle AddressHandle::to_sender(const Device& device,
                                       std::span<const std::byte, kGrhBytes> grh) {
  const driver::Routing& routing = object_of(device)->routing();
  const auto second_half = grh.last<sizeof(iphdr)>();
  const auto ipv4 = load<iphdr>(second_half.data());
  const auto ipv6 = load<ip6_hdr>(grh.data());
  const std::uint32_t first_word = swap32(load<std::uint32_t>(grh.data()));

  ibv_ah_attr attributes{};
  if (ipv4.version == 4 && ipv4.ihl == 5 && internet_checksum(second_half) == 0) {
    attributes = routing.attributes_for(from_header(ipv4.saddr), from_header(ipv4.daddr));
    attributes.grh.traffic_class = ipv4.tos;
  } else if (first_word >> 28 == 6) {
    attributes = routing.attributes_for(std::bit_cast<IpAddress>(ipv6.ip6_src),
                                        std::bit_cast<IpAddress>(ipv6.ip6_dst));
    attributes.grh.traffic_class = first_word >> 20 & 0xFF;
    attributes.grh.flow_label = first_word & hw::kMaxFlowLabel;
  } else {
    fail_invalid({.action = "find the sender of a datagram",
                  .cause = "the buffer starts with no IP header"});
  }
  return {device, attributes};
}

}  // namespace manaq
