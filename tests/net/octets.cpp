#include "net/octets.hpp"

#include <string>

namespace manaq::test {

Octets hex(std::string_view digits) {
  Octets octets;
  for (std::size_t i = 0; i < digits.size(); ++i) {
    if (digits[i] == ' ') continue;
    octets.push_back(
        static_cast<std::uint8_t>(std::stoi(std::string(digits.substr(i++, 2)), nullptr, 16)));
  }
  return octets;
}

Octets operator+(Octets first, const Octets& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Octets slice(const Octets& octets, std::size_t from, std::size_t count) {
  return {octets.data() + from, octets.data() + from + std::min(count, octets.size() - from)};
}

Octets be16(std::size_t number) {
  return {static_cast<std::uint8_t>(number >> 8), static_cast<std::uint8_t>(number)};
}

Octets patched(Octets octets, std::size_t at, const Octets& patch) {
  for (const std::uint8_t octet : patch) octets.at(at++) = octet;
  return octets;
}

Octets padded(Octets frame) {
  if (frame.size() < 60) frame.resize(60);
  return frame;
}

Octets ones_sum(const Octets& octets) {
  std::size_t sum = 0;
  for (std::size_t i = 0; i < octets.size(); ++i) sum += i % 2 == 0 ? octets[i] << 8 : octets[i];
  while (sum > 0xFFFF) sum = (sum & 0xFFFF) + (sum >> 16);
  return be16(sum);
}

Octets checksum(const Octets& octets) {
  const Octets sum = ones_sum(octets);
  return be16(0xFFFF - (sum[0] << 8 | sum[1]));
}

Octets pseudo_header(const Octets& from, const Octets& to, std::uint8_t protocol,
                     std::size_t length) {
  return from + to + be16(protocol) + be16(length);
}

Octets ip_packet(const Octets& from, const Octets& to, std::uint8_t protocol, const Octets& payload,
                 std::uint8_t hops, std::uint16_t id) {
  if (from.size() == 16)
    return hex("86dd 60000000") + be16(payload.size()) + Octets{protocol, hops} + from + to +
           payload;
  const Octets header = hex("4500") + be16(20 + payload.size()) + be16(id) +
                        Octets{0x40, 0, hops, protocol, 0, 0} + from + to;
  return hex("0800") + patched(header, 10, checksum(header)) + payload;
}

}  // namespace manaq::test
