#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "common/descriptor.hpp"
#include "manaq/worker.hpp"
#include "nvmf/nbd/bytes.hpp"
#include "nvmf/nbd/protocol.hpp"

namespace manaq::nbd {

// A client's socket. Tasks only queue what they send and say what they want; `pump` then moves all
// of it with one system call each way, and never blocks.
class Stream {
 public:
  // The client has left, or has broken the protocol. It ends the connection's task.
  struct Ended {};
  // What a message or a request counts for at least, so that one limit bounds their number too.
  static constexpr std::size_t kLeastCost = 32 << 10;

  Stream(Worker& worker, app::Descriptor socket);

  // These throw Ended.
  Task<> receive(std::span<std::byte> into);
  Task<> skip(std::uint64_t bytes);

  // What a client can no longer take is dropped.
  void send(Bytes data);
  void send(const Message& message);
  void reply(std::uint64_t cookie, Errno error, Bytes data = {});
  [[nodiscard]] std::size_t unsent_cost() const noexcept { return unsent_cost_; }
  [[nodiscard]] bool can_send() const noexcept { return can_send_; }
  // Notified when something has been sent or received, or the stream has closed.
  [[nodiscard]] Condition& changed() noexcept { return changed_; }

  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  // Takes epoll's edge-triggered events.
  void notice(std::uint32_t events) noexcept;
  // Returns whether it did anything.
  bool pump();
  void close() noexcept;

 private:
  struct Outgoing {
    [[nodiscard]] std::size_t cost() const noexcept { return std::max(data.size(), kLeastCost); }

    std::array<std::byte, kReplyBytes> header{};
    std::size_t header_bytes = 0;
    Bytes data;
  };

  void queue(Outgoing outgoing);
  bool pump_in();
  bool pump_out();
  void stop_sending() noexcept;

  app::Descriptor socket_;
  Condition changed_;

  std::vector<std::byte> buffer_;
  std::span<std::byte> buffered_;
  std::span<std::byte> wanted_;  // only while nothing is buffered
  bool is_readable_ = true;
  bool has_hung_up_ = false;
  bool can_receive_ = true;

  std::deque<Outgoing> unsent_;
  std::size_t first_sent_ = 0;  // bytes
  std::size_t unsent_cost_ = 0;
  bool is_writable_ = true;
  bool can_send_ = true;
};

}  // namespace manaq::nbd
