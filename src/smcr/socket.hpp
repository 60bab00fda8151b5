#pragma once

#include <sys/socket.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "base/descriptor.hpp"
#include "manaq/worker.hpp"

namespace manaq::smcr {

// A kernel TCP socket that never blocks its worker. Unless `finish` is called, the peer gets a
// reset when it closes, also if the process dies. Failures throw Error.
class Socket {
 public:
  enum class Input : std::uint8_t { nothing, data, end, failure };

  // IPv6's "any" takes IPv4 too.
  [[nodiscard]] static Socket bound(Worker& worker, Endpoint local);

  void listen() const;
  [[nodiscard]] std::optional<Socket> accept() const;
  Task<> connect(Endpoint peer, Instant deadline);

  // These return nothing if they would block.
  [[nodiscard]] std::optional<std::size_t> send(std::span<const std::byte> data) const;
  [[nodiscard]] std::optional<std::size_t> receive(std::span<std::byte> into, int flags = 0) const;
  Task<> send_all(std::span<const std::byte> data, Instant deadline) const;
  Task<> receive_all(std::span<std::byte> into, Instant deadline) const;
  // For poll(2)'s events.
  Task<> ready(short events, Instant deadline = Instant::max()) const;
  // What a receive would find.
  [[nodiscard]] Input input() const noexcept;
  [[nodiscard]] bool is_reset() const noexcept;
  // Only the first throws if the connection has failed, and so takes its error.
  [[nodiscard]] bool all_acknowledged() const;
  [[nodiscard]] bool awaits_acknowledgement() const noexcept;

  // An idle connection fails once its peer has been silent for about two such periods.
  void keep_alive(Duration period) const noexcept;
  void acknowledge_now() const noexcept;
  void shutdown_writing() const noexcept;
  // These two also wake whoever waits for the socket.
  void finish() const noexcept;
  void reset() const noexcept;

  [[nodiscard]] const Endpoint& local() const noexcept { return local_; }
  [[nodiscard]] const Endpoint& peer() const noexcept { return peer_; }

 private:
  Socket(Worker& worker, Descriptor descriptor, const Endpoint& peer = {});
  [[noreturn]] void fail(const char* verb) const;

  Worker* worker_;
  Descriptor descriptor_;
  Endpoint local_;
  Endpoint peer_;
};

}  // namespace manaq::smcr
