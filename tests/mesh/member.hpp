// One process of a mesh. Member N has the address 192.0.2.N, echoes for the others, and obeys the
// leader.
#pragma once

#include <bitset>
#include <cstdint>
#include <manaq/manaq.hpp>
#include <string>

namespace manaq::mesh {

inline constexpr std::uint16_t kEchoPort = 7471;
inline constexpr std::uint16_t kOrderPort = 7472;
inline constexpr unsigned kLeader = 254;

using Members = std::bitset<kLeader>;

struct Order {
  enum class Kind : std::uint8_t {
    exchange,    // a verified echo with each of `members`, connecting first if need be
    stream,      // the same without end, in the background, until the next order
    await_loss,  // of just its connections to `members`
    fork,        // a child that lives on
    time,        // round trips with the one of `members`
  };

  Kind kind;
  Members members = {};
  std::uint32_t bytes = 64;
};

struct Report {
  std::uint32_t connected = 0;  // for this order
  std::uint32_t open = 0;
  std::int64_t median_ns = 0;
};

IpAddress address_of(unsigned member);
Config config_of(const std::string& link, unsigned member);
// It tries again until there is a listener.
Task<Connection> connect_to(Worker& worker, unsigned member, std::uint16_t port);
int run_member(const std::string& link, unsigned number);

}  // namespace manaq::mesh
