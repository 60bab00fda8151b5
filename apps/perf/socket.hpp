#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <string>

#include "common/descriptor.hpp"

namespace manaq::perf {

using Deadline = std::chrono::steady_clock::time_point;

[[nodiscard]] inline Deadline after(std::chrono::milliseconds wait) noexcept {
  return std::chrono::steady_clock::now() + wait;
}

// A stream socket that never blocks. Whatever waits here throws Error on Ctrl-C.
class Socket {
 public:
  // Of one that blocks so far.
  static Socket adopt(int fd) noexcept;
  // With no address, on all of them.
  static Socket listen(const std::optional<std::string>& address, std::uint16_t port);
  // Keeps trying, as the listener may be starting too.
  static Socket connect(const std::string& host, std::uint16_t port, Deadline deadline);

  explicit Socket(int fd) noexcept : fd_(fd) {}

  [[nodiscard]] Socket accept() const;
  [[nodiscard]] std::uint16_t local_port() const;
  // Returns whether one of poll(2)'s `events` came in time.
  [[nodiscard]] bool wait(short events, Deadline deadline) const;
  // Whether the calling thread gets SIGIO when bytes arrive or the peer goes.
  void signal_input(bool on) const noexcept;
  [[nodiscard]] int fd() const noexcept { return fd_.get(); }

 private:
  app::Descriptor fd_;
};

}  // namespace manaq::perf
