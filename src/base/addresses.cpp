#include "base/addresses.hpp"

#include <netinet/in.h>

#include <algorithm>
#include <bit>
#include <random>

namespace manaq {

bool is_loopback(const IpAddress& address) noexcept {
  return address.is_ipv4() ? address.bytes[12] == IN_LOOPBACKNET
                           : address == std::bit_cast<IpAddress>(in6addr_loopback);
}

std::optional<IpAddress> first_like(std::span<const IpAddress> addresses,
                                    const IpAddress& other) noexcept {
  const auto found = std::ranges::find(addresses, other.is_ipv4(), &IpAddress::is_ipv4);
  return found != addresses.end() ? std::optional(*found) : std::nullopt;
}

// The number is spelled alike in both: 192.0.2.16 goes with 2001:db8::16.
std::vector<IpAddress> local_addresses(std::uint8_t number) {
  return {IpAddress::from_ipv4({192, 0, 2, number}),
          IpAddress::parse("2001:db8::" + std::to_string(number))};
}

MacAddress mac_for(const IpAddress& address) {
  MacAddress mac{{0x02, 0x00}};
  if (address.is_ipv4()) {
    std::copy(address.bytes.end() - 4, address.bytes.end(), mac.bytes.begin() + 2);
  } else {
    std::copy_n(hash_of(address).begin(), mac.bytes.size(), mac.bytes.begin());
    mac.bytes[0] = (mac.bytes[0] & 0xF8) | 0x06;
  }
  return mac;
}

std::array<std::uint8_t, 8> hash_of(const IpAddress& address) {
  std::array<std::uint32_t, 2> words{};
  std::seed_seq(address.bytes.begin(), address.bytes.end()).generate(words.begin(), words.end());
  return std::bit_cast<std::array<std::uint8_t, 8>>(words);
}

std::array<std::uint8_t, 8> guid_of(const MacAddress& mac, const IpAddress& address) {
  std::array<std::uint8_t, 8> guid = hash_of(address);
  guid[0] = 0x02;  // locally administered
  for (std::size_t i = 0; i < mac.bytes.size(); ++i) guid[2 + i] ^= mac.bytes[i];
  return guid;
}

}  // namespace manaq
