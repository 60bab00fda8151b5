#include "smcr/subnet.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "base/interface_addresses.hpp"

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
  const auto all = interface_addresses();
  if (!all) fail_with_errno("list the network interfaces");
  for (const auto& [interface, own, length] : *all) {
    if (own == address) return Subnet{masked(address, length), length};
  }
  return std::nullopt;
}

}  // namespace manaq::smcr
