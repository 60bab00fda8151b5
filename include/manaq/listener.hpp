#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "manaq/address.hpp"
#include "manaq/async_queue_pair.hpp"
#include "manaq/connection_manager.hpp"
#include "manaq/error.hpp"

namespace manaq {

namespace cm {
class ListenQueue;
struct Incoming;
}  // namespace cm

/// For `Worker::connect`, and for accepting.
struct ConnectionOptions {
  /// The depths bound what is with the device; further operations wait.
  QueuePairOptions queues = {.max_recv_wr = 64};
  /// Up to 56 bytes with a request, and 196 with a reply; with an inbox, 12 fewer. They are copied
  /// during the call.
  std::span<const std::byte> private_data = {};
  /// READs in flight towards this end, and from it. By default, as many as both ends allow.
  std::optional<std::uint8_t> responder_resources = {};
  std::optional<std::uint8_t> initiator_depth = {};
  /// What the peer may do to memory whose keys allow it.
  unsigned access = ConnectOptions{}.access;
  std::uint8_t rnr_retry = 7;  ///< Of the peer's sends; 7 retries for ever.

  // The end that connects decides these for both.
  std::optional<ibv_mtu> path_mtu = {};
  std::uint8_t ack_timeout = 14;  ///< 4.096 µs × 2^this, or what hardware needs.
  std::uint8_t retry_cnt = 7;
  std::uint16_t pkey_index = 0;
  Duration timeout = std::chrono::seconds(10);  ///< For connecting.

  // Each end has its own of these.
  /// How often an idle connection sends an empty WRITE. The peer's device answers that, or the
  /// connection closes. Zero for never.
  Duration keep_alive = std::chrono::seconds(5);
  InboxOptions inbox = {};
};

/// What `Worker::connect` throws when the peer says no. Its code is `connection_refused`.
class Rejection : public Error {
 public:
  Rejection(const Text& text, cm::Reason reason, std::span<const std::byte> private_data);

  /// `consumer` is the refusal of the peer's program.
  [[nodiscard]] cm::Reason reason() const noexcept { return reason_; }
  [[nodiscard]] std::span<const std::byte> private_data() const noexcept { return data_; }

 private:
  cm::Reason reason_;
  std::array<std::byte, 148> data_{};
};

/// A peer that wants to connect. It may be moved to another worker; destroying it rejects it.
class ConnectionRequest {
 public:
  explicit ConnectionRequest(std::unique_ptr<cm::Incoming> incoming) noexcept;
  ConnectionRequest(ConnectionRequest&& other) noexcept;
  ConnectionRequest& operator=(ConnectionRequest&& other) noexcept;
  ~ConnectionRequest();

  [[nodiscard]] const Endpoint& local() const;
  [[nodiscard]] const Endpoint& peer() const;
  [[nodiscard]] std::span<const std::byte> private_data() const;
  [[nodiscard]] ibv_mtu path_mtu() const;

  /// Each of these uses the request up. `worker` is the caller's own. The peer hears the answer at
  /// the end of the turn in which this returns, so receives that are asked for at once are there
  /// for its first message. If it has given up by then, the connection closes.
  Task<Connection> accept(Worker& worker, const ConnectionOptions& options = {});
  /// Up to 148 bytes.
  void reject(std::span<const std::byte> private_data = {});

 private:
  std::unique_ptr<cm::Incoming> incoming_;
};

/// Takes connections on a port. The workers that listen on one port take turns. Destroying it
/// closes it.
class Listener {
 public:
  explicit Listener(std::shared_ptr<cm::ListenQueue> listen_queue) noexcept
      : listen_queue_(std::move(listen_queue)) {}
  Listener(Listener&&) noexcept = default;
  Listener& operator=(Listener&& other) noexcept;
  ~Listener() { close(); }

  /// These throw Error if the port cannot be had, and with `operation_canceled` once it is closed.
  /// `accept` rejects and logs a peer for which it lacks the resources, and waits for the next.
  Task<Connection> accept(const ConnectionOptions& options = {});
  Task<ConnectionRequest> next_request();
  /// Ends when peers can connect, and gives the port that was picked for port 0.
  Task<Endpoint> local();

  /// Rejects the requests that wait. Connections stay.
  void close() noexcept;

 private:
  std::shared_ptr<cm::ListenQueue> listen_queue_;
};

}  // namespace manaq
