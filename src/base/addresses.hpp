#pragma once

#include <array>
#include <cstdint>

#include "manaq/address.hpp"

namespace manaq {

// 0.0.0.0 or ::.
[[nodiscard]] inline bool is_any(const IpAddress& address) noexcept {
  return address == IpAddress{} || address == IpAddress::from_ipv4({});
}

// A device's GUID, as in Linux. In wire order.
[[nodiscard]] constexpr std::array<std::uint8_t, 8> eui64_of(const MacAddress& mac) noexcept {
  const auto& bytes = mac.bytes;
  return {std::uint8_t(bytes[0] ^ 2), bytes[1], bytes[2], 0xFF, 0xFE, bytes[3], bytes[4], bytes[5]};
}

}  // namespace manaq
