#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "manaq/address.hpp"

namespace manaq {

struct InterfaceAddress {
  std::string interface;
  IpAddress address;
  std::uint8_t prefix_bits;
};

// The IP addresses that `getifaddrs` lists. If that fails, `errno` says why.
[[nodiscard]] std::optional<std::vector<InterfaceAddress>> interface_addresses();

}  // namespace manaq
