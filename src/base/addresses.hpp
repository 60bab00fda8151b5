#pragma once

#include <array>
#include <bit>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "manaq/address.hpp"

namespace manaq {

// From the four bytes of a header's field, whatever their type.
template <class Field>
[[nodiscard]] IpAddress ipv4_from(Field field) noexcept {
  return IpAddress::from_ipv4(std::bit_cast<std::array<std::uint8_t, 4>>(field));
}

// 0.0.0.0 or ::.
[[nodiscard]] inline bool is_any(const IpAddress& address) noexcept {
  return address == IpAddress{} || address == IpAddress::from_ipv4({});
}

// fe80::/10.
[[nodiscard]] inline bool is_link_local(const IpAddress& address) noexcept {
  return address.bytes[0] == 0xFE && (address.bytes[1] & 0xC0) == 0x80;
}

// 224.0.0.0/4 or ff00::/8.
[[nodiscard]] inline bool is_multicast(const IpAddress& address) noexcept {
  return address.is_ipv4() ? address.bytes[12] >> 4 == 0xE : address.bytes[0] == 0xFF;
}

[[nodiscard]] inline bool is_group(const MacAddress& address) noexcept {
  return (address.bytes[0] & 1) != 0;
}

// Of a multicast address.
[[nodiscard]] inline MacAddress group_mac_of(const IpAddress& group) noexcept {
  const auto& bytes = group.bytes;
  if (!group.is_ipv4()) return {{0x33, 0x33, bytes[12], bytes[13], bytes[14], bytes[15]}};
  return {{0x01, 0x00, 0x5E, static_cast<std::uint8_t>(bytes[13] & 0x7F), bytes[14], bytes[15]}};
}

// 127.0.0.0/8 or ::1.
[[nodiscard]] bool is_loopback(const IpAddress& address) noexcept;

// The first that is of the same IP version as `other`.
[[nodiscard]] std::optional<IpAddress> first_like(std::span<const IpAddress> addresses,
                                                  const IpAddress& other) noexcept;

// The local link has a pair of addresses for each number from 1 to this.
inline constexpr std::uint8_t kMostLocalProcesses = 254;
// 192.0.2.N and 2001:db8::N.
[[nodiscard]] std::vector<IpAddress> local_addresses(std::uint8_t number);

// Locally administered. It holds an IPv4 address, or 45 bits of a hash of an IPv6 one, and its
// first byte tells which.
[[nodiscard]] MacAddress mac_for(const IpAddress& address);

// A hash that is the same in every build: the standard fixes seed_seq's algorithm.
[[nodiscard]] std::array<std::uint8_t, 8> hash_of(const IpAddress& address);

// A device's GUID, in wire order, from its first address. It outlasts a restart, by which a peer
// knows its stale connections. The MAC address alone would not do: processes on one interface share
// that.
[[nodiscard]] std::array<std::uint8_t, 8> guid_of(const MacAddress& mac, const IpAddress& address);

}  // namespace manaq
