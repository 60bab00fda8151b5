#pragma once

#include <cstdint>
#include <optional>

#include "manaq/address.hpp"

namespace manaq::smcr {

struct Subnet {
  // That of the kernel's interface with this address, if there is one.
  [[nodiscard]] static std::optional<Subnet> of_own(const IpAddress& address);

  [[nodiscard]] bool holds(const IpAddress& address) const noexcept;
  friend bool operator==(const Subnet&, const Subnet&) = default;

  IpAddress network = {};
  std::uint8_t length = 0;  // up to 32 for IPv4
};

}  // namespace manaq::smcr
