#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <compare>
#include <cstdint>
#include <string>
#include <string_view>

namespace manaq {

struct MacAddress {
  /// Reads "02:00:c0:00:02:01". Throws Error.
  static MacAddress parse(std::string_view text);

  [[nodiscard]] std::string to_string() const;
  friend auto operator<=>(const MacAddress&, const MacAddress&) = default;

  std::array<std::uint8_t, 6> bytes{};  ///< In wire order.
};

/// An IPv4 or IPv6 address, held as its RoCEv2 GID: IPv4 is ::ffff:a.b.c.d.
struct IpAddress {
  /// Reads "192.0.2.1" or "2001:db8::1". Throws Error.
  static IpAddress parse(std::string_view text);
  static IpAddress from_ipv4(std::array<std::uint8_t, 4> octets) noexcept;
  static IpAddress from_gid(const ibv_gid& gid) noexcept;

  [[nodiscard]] bool is_ipv4() const noexcept;
  [[nodiscard]] ibv_gid gid() const noexcept;
  [[nodiscard]] std::string to_string() const;
  friend auto operator<=>(const IpAddress&, const IpAddress&) = default;

  std::array<std::uint8_t, 16> bytes{};  ///< In wire order.
};

/// An address and a port of the connection manager.
struct Endpoint {
  /// "192.0.2.1:7471" or "[2001:db8::1]:7471".
  [[nodiscard]] std::string to_string() const;
  friend auto operator<=>(const Endpoint&, const Endpoint&) = default;

  IpAddress address = {};  ///< All zeros, or 0.0.0.0, stands for any of the device's.
  std::uint16_t port = 0;
};

}  // namespace manaq
