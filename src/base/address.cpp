#include "manaq/address.hpp"

#include <arpa/inet.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "base/fail.hpp"

namespace manaq {
namespace {

constexpr std::array<std::uint8_t, 12> kIpv4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xFF, 0xFF};

}  // namespace

MacAddress MacAddress::parse(std::string_view text) {
  MacAddress mac;
  bool valid = text.size() == 3 * mac.bytes.size() - 1;
  for (std::size_t i = 0; valid && i < mac.bytes.size(); ++i) {
    const char* digits = &text[3 * i];
    valid = std::from_chars(digits, digits + 2, mac.bytes[i], 16).ptr == digits + 2 &&
            (i == 0 || digits[-1] == ':' || digits[-1] == '-');
  }
  if (!valid) {
    fail_invalid({.action = fmt::format("read \"{}\" as a MAC address", text),
                  .cause = "it is not six pairs of hexadecimal digits",
                  .remedy = "write it as in 02:00:c0:00:02:01"});
  }
  return mac;
}

std::string MacAddress::to_string() const {
  return fmt::format("{:02x}:{:02x}:{:02x}:{:02x}:{:02x}:{:02x}", bytes[0], bytes[1], bytes[2],
                     bytes[3], bytes[4], bytes[5]);
}

IpAddress IpAddress::parse(std::string_view text) {
  const std::string terminated(text);
  if (terminated.find('\0') == std::string::npos) {
    std::array<std::uint8_t, 4> octets{};
    if (inet_pton(AF_INET, terminated.c_str(), octets.data()) == 1) return from_ipv4(octets);
    IpAddress address;
    if (inet_pton(AF_INET6, terminated.c_str(), address.bytes.data()) == 1) return address;
  }
  fail_invalid({.action = fmt::format("read \"{}\" as an IP address", text),
                .cause = "it is neither IPv4 nor IPv6",
                .remedy = "write it as in 192.0.2.1 or 2001:db8::1"});
}

IpAddress IpAddress::from_ipv4(std::array<std::uint8_t, 4> octets) noexcept {
  IpAddress address;
  std::ranges::copy(octets, std::ranges::copy(kIpv4Prefix, address.bytes.begin()).out);
  return address;
}

IpAddress IpAddress::from_gid(const ibv_gid& gid) noexcept { return std::bit_cast<IpAddress>(gid); }

bool IpAddress::is_ipv4() const noexcept {
  return std::equal(kIpv4Prefix.begin(), kIpv4Prefix.end(), bytes.begin());
}

ibv_gid IpAddress::gid() const noexcept { return std::bit_cast<ibv_gid>(bytes); }

std::string IpAddress::to_string() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  return is_ipv4() ? inet_ntop(AF_INET, &bytes[kIpv4Prefix.size()], text.data(), text.size())
                   : inet_ntop(AF_INET6, bytes.data(), text.data(), text.size());
}

std::string Endpoint::to_string() const {
  return address.is_ipv4() ? fmt::format("{}:{}", address.to_string(), port)
                           : fmt::format("[{}]:{}", address.to_string(), port);
}

}  // namespace manaq
