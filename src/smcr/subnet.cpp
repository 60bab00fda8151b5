#include "smcr/subnet.hpp"

#include <ifaddrs.h>

#include <algorithm>
#include <bit>
#include <memory>

#include "base/fail.hpp"
#include "base/socket.hpp"

namespace manaq::smcr {
namespace {

constexpr unsigned kBitsBeforeIpv4 = 96;

IpAddress masked(IpAddress address, unsigned length) noexcept {
  unsigned bits = length + (address.is_ipv4() ? kBitsBeforeIpv4 : 0);
  for (std::uint8_t& byte : address.bytes) {
    const unsigned kept = std::min(bits, 8U);
    byte &= static_cast<std::uint8_t>(0xFF00 >> kept);
    bits -= kept;
  }
  return address;
}

}  // namespace

bool Subnet::holds(const IpAddress& address) const noexcept {
  return masked(address, length) == network;
}

std::optional<Subnet> Subnet::of_own(const IpAddress& address) {
  if (const Subnet loopback{IpAddress::from_ipv4({127, 0, 0, 0}), 8}; loopback.holds(address))
    return loopback;
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) fail_with_errno("list the network interfaces");
  const std::unique_ptr<ifaddrs, decltype(&freeifaddrs)> owner(first, freeifaddrs);
  for (const ifaddrs* one = first; one != nullptr; one = one->ifa_next) {
    if (one->ifa_addr == nullptr || one->ifa_netmask == nullptr) continue;
    if (one->ifa_addr->sa_family != (address.is_ipv4() ? AF_INET : AF_INET6)) continue;
    if (endpoint_of(*one->ifa_addr).address != address) continue;
    const IpAddress mask = endpoint_of(*one->ifa_netmask).address;
    std::uint8_t length = 0;
    for (const std::uint8_t byte : std::span(mask.bytes).last(address.is_ipv4() ? 4 : 16))
      length += static_cast<std::uint8_t>(std::popcount(byte));
    return Subnet{masked(address, length), length};
  }
  return std::nullopt;
}

}  // namespace manaq::smcr
