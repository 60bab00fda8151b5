#pragma once

#include <array>
#include <cstdint>

#include "manaq/address.hpp"

namespace manaq::wire {

// Stands in for ICMP's echo, which needs a privilege. It goes to the RoCEv2 port, padded to the
// size that is being tried, and a UDP link sends it back without the pad. To any other stack it is
// a packet for QP 0 with an unknown opcode.
struct PathProbe {
  using Mark = std::array<std::uint8_t, 8>;
  static constexpr Mark kQuestion{0xFF, 0, 'm', '?', 0, 0, 0, 0};
  static constexpr Mark kAnswer{0xFF, 0, 'm', '!', 0, 0, 0, 0};

  Mark mark = kQuestion;
  // The question as it arrived. The numbers are big-endian.
  std::uint16_t bytes = 0;
  std::uint16_t source_port = 0;
  IpAddress source = {};
  IpAddress destination = {};
};
static_assert(sizeof(PathProbe) == 44);

}  // namespace manaq::wire
