#pragma once

#include <atomic>
#include <cstdint>
#include <string>

namespace manaq::soak {

// What a peer and the supervisor share. It outlasts the peer's restarts.
struct Board {
  std::atomic<std::uint64_t> rounds;  // each a checked mix of SENDs, a WRITE, a READ and an atomic
  std::atomic<std::uint64_t> bytes;
  std::atomic<std::uint64_t> datagrams;
  std::atomic<std::uint64_t> connections;
  std::atomic<std::uint64_t> broken;
  std::atomic<bool> wind_down;  // make no new connection
  std::atomic<bool> drained;    // no queue pair or operation is left
};

// Peer 1 or 2 serves the other and connects to it, over the local link `link`, with all faults on.
// Returns only on a failure, which it has printed.
int run_peer(unsigned number, const std::string& link, std::uint64_t seed, Board& board);

}  // namespace manaq::soak
