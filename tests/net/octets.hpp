#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>
#include <vector>

// Frames written out by hand. Nothing here shares code with what it checks.
namespace manaq::test {

using Octets = std::vector<std::uint8_t>;

// Pairs of hexadecimal digits; blanks are skipped.
Octets hex(std::string_view digits);
Octets operator+(Octets first, const Octets& second);
Octets slice(const Octets& octets, std::size_t from, std::size_t count = SIZE_MAX);
// A 16-bit number, in network order.
Octets be16(std::size_t number);
Octets patched(Octets octets, std::size_t at, const Octets& patch);
// To Ethernet's 60 bytes.
Octets padded(Octets frame);

// RFC 1071's sum, and its complement.
Octets ones_sum(const Octets& octets);
Octets checksum(const Octets& octets);

// The addresses' size picks IPv4 or IPv6. A packet starts with its EtherType.
Octets pseudo_header(const Octets& from, const Octets& to, std::uint8_t protocol,
                     std::size_t length);
Octets ip_packet(const Octets& from, const Octets& to, std::uint8_t protocol, const Octets& payload,
                 std::uint8_t hops = 64, std::uint16_t id = 0);

}  // namespace manaq::test
