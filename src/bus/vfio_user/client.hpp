#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <string_view>

#include "base/immovable.hpp"
#include "base/service_thread.hpp"
#include "bus/vfio_user/private_memory.hpp"
#include "bus/vfio_user_connection.hpp"

namespace manaq::bus::vfio_user {

// The connection to a server, for any thread. A thread of its own reads it, and answers the
// server's requests for private memory.
//
// It is lost, for good, once either end closes it, or the server breaks the protocol or takes
// longer than `timeout` to read or to answer.
class Client : Immovable {
 public:
  // Called once, before any call fails. Unless the server has stopped, it may still do DMA.
  using OnLoss = std::function<void(bool server_has_stopped)>;

  // Connects and agrees on the version. Throws Error.
  Client(const std::string& path, std::chrono::milliseconds timeout, PrivateMemory& memory,
         OnLoss on_loss);

  // The server's version, whose descriptors are there to be taken.
  [[nodiscard]] Message& greeting() noexcept { return greeting_; }

  // Waits for the reply. Throws Error with `action` if the server refuses, or the link is lost.
  Message call(const char* action, Command command, const Payload& payload = {});
  void post(Command command, const Payload& payload) noexcept {
    send({.command = command, .flags = Header::kNoReply}, payload);
  }
  void give_up(std::string_view reason) noexcept;
  // For a server that has stopped all DMA. It can then take another client.
  void close() noexcept;

 private:
  [[nodiscard]] std::optional<Message> exchange(Command command, const Payload& payload);
  void send(const Header& header, const Payload& payload) noexcept;
  void end(bool server_has_stopped) noexcept;
  void run(const EventFd& stop) noexcept;
  void take_reply(Message reply);
  void serve(const Message& request);

  std::chrono::milliseconds timeout_;
  PrivateMemory& memory_;
  OnLoss on_loss_;
  Message greeting_;
  Connection connection_;

  std::mutex sending_;
  std::mutex calling_;  // one call at a time
  std::uint16_t next_id_ = 1;

  std::mutex mutex_;  // for what follows
  std::condition_variable changed_;
  std::optional<Header> awaited_;
  std::optional<Message> reply_;
  std::atomic<bool> lost_ = false;

  ServiceThread thread_;
};

}  // namespace manaq::bus::vfio_user
