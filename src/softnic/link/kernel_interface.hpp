#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "manaq/address.hpp"

namespace manaq::softnic {

// A network interface of Linux.
struct KernelInterface {
  static KernelInterface named(const std::string& name);
  // IPv4 first, and link-local ones last.
  [[nodiscard]] std::vector<IpAddress> addresses() const;

  std::string name;
  int index;
  MacAddress mac;
  std::uint32_t mtu;
};

}  // namespace manaq::softnic
