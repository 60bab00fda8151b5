#pragma once

#include <atomic>
#include <map>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "bus/local_link.hpp"
#include "manaq/address.hpp"
#include "softnic/link/directory.hpp"

namespace manaq::softnic {

using PeerId = bus::LocalLink::PeerId;

// An adapter that rings lead to: one of the local link, or this one. The engines read it, so it
// changes only while they are paused.
struct Peer : Immovable {
  // What one byte on a socket says.
  static constexpr std::byte kWake{0};

  Peer(const MacAddress& address, const Directory& its_directory, int its_socket,
       bool needs_icrc) noexcept
      : mac(address), directory(its_directory), socket(its_socket), wants_icrc(needs_icrc) {}

  PeerId id = PeerId::none;
  MacAddress mac;
  const Directory& directory;
  int socket;  // on which its adapter's thread sleeps
  bool wants_icrc;
  std::map<QueueIndex, Descriptor> wake_sockets;  // on which the owners of its queues sleep
  bool has_left = false;
  std::atomic<bool> broke_a_ring = false;
};

}  // namespace manaq::softnic
