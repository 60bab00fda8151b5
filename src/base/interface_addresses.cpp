#include "base/interface_addresses.hpp"

#include <ifaddrs.h>

#include <bit>
#include <memory>
#include <span>

#include "base/socket.hpp"

namespace manaq {

std::optional<std::vector<InterfaceAddress>> interface_addresses() {
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, void (*)(ifaddrs*)> list(first, freeifaddrs);
  std::vector<InterfaceAddress> found;
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if ((family != AF_INET && family != AF_INET6) || each->ifa_netmask == nullptr) continue;
    const IpAddress mask = endpoint_of(*each->ifa_netmask).address;
    std::uint8_t bits = 0;
    for (const std::uint8_t byte : std::span(mask.bytes).last(family == AF_INET ? 4 : 16))
      bits += static_cast<std::uint8_t>(std::popcount(byte));
    found.push_back({each->ifa_name, endpoint_of(*each->ifa_addr).address, bits});
  }
  return found;
}

}  // namespace manaq
