#pragma once

#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "base/descriptor.hpp"
#include "bus/pages.hpp"
#include "softnic/link/peer.hpp"
#include "softnic/link/shm/process_socket.hpp"

namespace manaq::softnic::shm {

// The socket to another process of the local link, and what has come by it.
struct Connection {
  enum class State : std::uint8_t {
    calling,   // waits for Hello, and answers it
    accepted,  // waits for Call
    answered,  // waits for Hello
    joined,
  };

  // Sends it now, or once there is room. Throws Error.
  void send(std::span<const std::byte> message, std::span<const int> files);
  // Returns whether all has gone.
  bool flush() noexcept;
  // Drops the frame, and returns false, unless that leaves room for all other messages.
  [[nodiscard]] bool send_frame(std::span<const std::byte> frame) const noexcept;
  // By a signal or a debugger. False if that cannot be told, as from another PID namespace.
  [[nodiscard]] bool is_stopped() const;

  struct Unsent {
    std::vector<std::byte> bytes;
    std::vector<Descriptor> files;
  };

  ProcessSocket socket;
  State state;
  std::uint8_t number = 0;    // of its name
  bool calls_again = false;   // when it ends: a call to or from that name has been left out for it
  bool is_suspended = false;  // until the next retry, for a shortage of ours
  bool has_ended = false;     // its process has, whoever still holds its socket
  bool has_said_farewell = false;
  std::uint64_t incarnation = 0;
  std::deque<Unsent> unsent = {};

  // Once it has joined.
  Peer* peer = nullptr;
  std::vector<IpAddress> addresses = {};
  bus::Pages directory = {};
  Descriptor process = {};
  std::vector<QueueIndex> wake_sockets_given = {};
};

}  // namespace manaq::softnic::shm
