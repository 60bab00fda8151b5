#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "manaq/address.hpp"
#include "manaq/address_handle.hpp"
#include "manaq/buffer.hpp"
#include "manaq/message.hpp"
#include "manaq/operation.hpp"
#include "manaq/queue_pair.hpp"

namespace manaq {

class Worker;

/// A queue pair of a worker, for that worker's thread alone. Destroying it closes it.
///
/// Sends start and complete in the order of their calls, and so do receives; only one that is
/// refused, or cancelled while it waits, ends out of turn. A send does not reach the device before
/// an earlier receive that has room in its queue.
class AsyncQueuePair {
 public:
  explicit AsyncQueuePair(std::shared_ptr<async::AsyncQp> queues) noexcept
      : queues_(std::move(queues)) {}
  AsyncQueuePair(AsyncQueuePair&&) noexcept = default;
  AsyncQueuePair& operator=(AsyncQueuePair&& other) noexcept;
  AsyncQueuePair(const AsyncQueuePair&) = delete;
  AsyncQueuePair& operator=(const AsyncQueuePair&) = delete;
  ~AsyncQueuePair() { close(); }

  /// Throws Error if there is an inbox.
  Operation receive(const Payload& into);
  /// Any request of the burst API, such as a FastRegion's. Its `wr_id` and IBV_SEND_SIGNALED do not
  /// count, and its memory must stay until it completes, even with IBV_SEND_INLINE.
  Operation post(const SendRequest& request);

  /// Has every operation that is not done complete as `closed`, as later ones will. To be sure that
  /// the peer has a message, await its send first.
  void close() noexcept;
  /// Ends when it has closed, for whatever reason, and the device has let go of it.
  Task<> closed() const;
  [[nodiscard]] bool is_open() const noexcept;
  /// In words; empty while it is open.
  [[nodiscard]] const std::string& why_closed() const noexcept;

  [[nodiscard]] Worker& worker() const;
  [[nodiscard]] std::uint32_t number() const noexcept;
  [[nodiscard]] const QueuePairOptions& options() const noexcept;
  [[nodiscard]] QueuePairCounters counters() const noexcept;

  /// For manaq's own use.
  friend const std::shared_ptr<async::AsyncQp>& object_of(const AsyncQueuePair& pair) noexcept {
    return pair.queues_;
  }

 protected:
  [[nodiscard]] async::AsyncQp& queues() const noexcept { return *queues_; }

 private:
  std::shared_ptr<async::AsyncQp> queues_;
};

struct SendOptions {
  std::optional<std::uint32_t> immediate =
      {};  ///< With a WRITE, it takes one of the peer's receives.
  std::optional<std::uint32_t> invalidate =
      {};  ///< A key of the peer's: for a SEND with no immediate.
  bool fence = false;
  bool solicited = false;
};

/// An RC queue pair. A message that finds no receive waits at the sender.
class Connection : public AsyncQueuePair {
 public:
  using AsyncQueuePair::AsyncQueuePair;

  Operation send(const Payload& message);
  Operation send(const Payload& message, const SendOptions& options);
  Operation write(const Payload& from, RemoteMemory to, const SendOptions& options = {});
  Operation read(const Payload& into, RemoteMemory from, const SendOptions& options = {});
  /// On 8 aligned bytes, where `Limits::atomics` says so. `before` gets what they held.
  Operation fetch_add(const Payload& before, RemoteMemory word, std::uint64_t addend);
  Operation compare_swap(const Payload& before, RemoteMemory word, std::uint64_t expected,
                         std::uint64_t desired);

  /// The oldest message of its inbox. If none comes within `limit`, that gives `timed_out`, and the
  /// connection goes on. Throws Error if it was made with no `ConnectionOptions::inbox`.
  NextMessage next_message(Duration limit = Duration::max()) const;

  /// As `ConnectionOptions::keep_alive`. One from `Worker::open` starts with none, because only the
  /// program knows when its peer is ready, and whether it allows WRITEs.
  void keep_alive(Duration period);

  /// For one from `Worker::open`, whose ends tell each other their numbers themselves. Sends wait
  /// until this is done. If it throws, the connection closes.
  Task<> connect(Peer peer, ConnectOptions options = {});

  /// The same as a QueuePair's, for such ends to agree on out-of-order delivery before they
  /// connect.
  [[nodiscard]] ibv_ece ece() const noexcept;
  void set_ece(const ibv_ece& peer);
  [[nodiscard]] bool data_in_order() const noexcept { return options().out_of_order == Want::no; }

  [[nodiscard]] const Endpoint& local() const noexcept;
  [[nodiscard]] const Endpoint& peer() const noexcept;
  /// What the peer sent along with its request or its reply, filled up with zeros.
  [[nodiscard]] std::span<const std::byte> private_data() const noexcept;
};

/// Where a worker's datagrams go. Copies are cheap, and a send holds on to it. After a loss of the
/// device, sends to it are refused.
class Recipient {
 public:
  Recipient(detail::Counted& handle, Destination destination) noexcept
      : handle_(&handle), destination_(destination) {}

  [[nodiscard]] const Destination& destination() const noexcept { return destination_; }

 private:
  friend class DatagramSocket;

  detail::Ref<detail::Counted> handle_;
  Destination destination_;
};

/// A UD queue pair. A receive needs `kGrhBytes` more than the datagram, and counts them.
class DatagramSocket : public AsyncQueuePair {
 public:
  using AsyncQueuePair::AsyncQueuePair;

  Operation send(const Payload& datagram, const Recipient& to, const SendOptions& options = {});

  /// The datagram in a receive's buffer.
  [[nodiscard]] static Buffer datagram(const Buffer& buffer, const Result& received) {
    return buffer.part(kGrhBytes, received.check() - kGrhBytes);
  }
  /// The way back to its sender, which has this socket's Q_Key.
  Task<Recipient> sender(Buffer buffer, Result received) const;

  /// Answers look-ups of `port` for as long as the socket is open. Returns the port; 0 picks one.
  Task<std::uint16_t> publish(std::uint16_t port);
};

}  // namespace manaq
