// How a driver uses the LocalLink of an adapter in another process. It has a socket on which the
// adapter first says the Facts and then answers each Question, and one that has a byte for each
// peer that leaves.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>

#include "manaq/address.hpp"

namespace manaq::bus::link_messages {

// This thread's, or 0 if there is no /proc.
[[nodiscard]] inline std::uint64_t network_namespace() noexcept {
  struct stat status{};
  return stat("/proc/thread-self/ns/net", &status) == 0 ? status.st_ino : 0;
}

struct Facts {
  std::uint64_t network_namespace = 0;
  std::int32_t interface = 0;
  std::uint16_t own_number = 0;
  std::uint16_t address_count = 0;
  std::array<IpAddress, 16> addresses = {};
};
static_assert(sizeof(Facts) == 272);

struct Question {
  enum class Kind : std::uint8_t { peer_numbered, listen, stop_listening, find_listener };

  Kind kind{};
  std::uint8_t for_datagrams = 0;
  std::uint16_t number = 0;  // of a process, or of a port
  IpAddress like = {};
};
static_assert(sizeof(Question) == 20);

struct Answer {
  std::int32_t error = 0;  // an errno: EADDRINUSE for a port that is taken, ENOENT for no listener
  std::uint32_t peer = 0;
  IpAddress address = {};
};
static_assert(sizeof(Answer) == 24);

}  // namespace manaq::bus::link_messages
