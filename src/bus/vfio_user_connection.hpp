#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <span>
#include <string>
#include <system_error>
#include <vector>

#include "base/bytes.hpp"
#include "base/descriptor.hpp"
#include "bus/vfio_user_wire.hpp"

namespace manaq::bus::vfio_user {

// Throws the Error for a peer that has broken the protocol.
[[noreturn]] void fail_protocol(const std::string& cause);

struct Message {
  // These throw Error if the payload is too short.
  [[nodiscard]] std::span<const std::byte> part(std::size_t offset, std::size_t bytes) const;
  template <class Body>
  [[nodiscard]] Body body(std::size_t offset = 0) const {
    return load<Body>(part(offset, sizeof(Body)).data());
  }

  Header header;
  std::vector<std::byte> payload;
  std::vector<Descriptor> descriptors;
};

// What follows a header.
struct Payload {
  std::span<const std::byte> body = {};
  std::span<const std::byte> data = {};
  std::span<const int> descriptors = {};
};

// Whole messages over a stream socket. One thread may send while another receives.
//
// All that fails throws Error, and the connection is then of no more use. The code is
// connection_reset if the peer has closed it, and operation_canceled if `cancel` ended a wait.
class Connection {
 public:
  using Clock = std::chrono::steady_clock;

  // `timeout` bounds every wait, and the time that a message may take to arrive once it has begun.
  Connection(Descriptor socket, std::chrono::milliseconds timeout,
             const EventFd* cancel = nullptr) noexcept;

  void send(Header header, const Payload& payload = {}) const;
  // These send nothing if the request wants no reply.
  void reply(const Header& request, const Payload& payload = {}) const;
  void refuse(const Header& request, std::errc reason) const;

  // Gives nothing unless a whole message has come.
  [[nodiscard]] std::optional<Message> try_receive();
  // Waits until the time-out that began at `start` is over.
  [[nodiscard]] Message receive(Clock::time_point start = Clock::now());

  // Then `try_receive` must be called now and then, to find that the rest is overdue.
  [[nodiscard]] bool is_in_mid_message() const noexcept { return arrived_bytes_ != 0; }
  [[nodiscard]] bool peer_has_closed() const noexcept;
  [[nodiscard]] const Descriptor& socket() const noexcept { return socket_; }

 private:
  [[nodiscard]] bool fill(std::span<std::byte> part, std::size_t offset);
  void await(short events, Clock::time_point start, const char* otherwise) const;
  void require_in_time(Clock::time_point start, const char* otherwise) const;

  Descriptor socket_;
  std::chrono::milliseconds timeout_;
  const EventFd* cancel_;
  Message arriving_;
  std::size_t arrived_bytes_ = 0;
  Clock::time_point arriving_since_;
};

}  // namespace manaq::bus::vfio_user
