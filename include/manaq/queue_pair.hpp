#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <span>

#include "manaq/address.hpp"
#include "manaq/completion_queue.hpp"
#include "manaq/handle.hpp"
#include "manaq/memory.hpp"
#include "manaq/queue_pair_options.hpp"
#include "manaq/requests.hpp"

namespace manaq {

namespace driver {
class QueuePair;
}

class SharedReceiveQueue;

/// The other end of an RC or UC connection.
struct Peer {
  IpAddress address;
  std::uint32_t qpn = 0;
  std::uint32_t psn = 0;  ///< Its `ConnectOptions::psn`.
};

/// The attributes of an RC connection, with the names and units of `ibv_qp_attr`.
struct ConnectOptions {
  std::uint32_t psn = 0;  ///< Of the first packet that this end sends.
  unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
  /// The same at both ends. By default the device's `active_mtu`.
  std::optional<ibv_mtu> path_mtu = {};
  /// READs in flight each way. By default the device's limit.
  std::optional<std::uint8_t> max_rd_atomic = {};
  /// 4.096 µs × 2^timeout; 0 waits for ever. On hardware, 14 to 17 become 18.
  std::uint8_t timeout = 14;
  std::uint8_t retry_cnt = 7;
  std::uint8_t rnr_retry = 7;      ///< 7 retries for ever.
  std::uint8_t min_rnr_timer = 1;  ///< 10 µs.
  std::uint16_t pkey_index = 0;    ///< Into `Device::pkeys()`.
};

/// A send queue and a receive queue. Destroying it, or moving it to RESET, drops its outstanding
/// requests with no completion; moving it to ERR completes each of them, as flushed.
class QueuePair : public detail::Handle<driver::QueuePair> {
 public:
  /// Starts in RESET. The two completion queues may be the same, and belong to one context.
  QueuePair(const ProtectionDomain& domain, const CompletionQueue& send_cq,
            const CompletionQueue& recv_cq, const QueuePairOptions& options = {});
  /// One that takes its receives from `shared`, and refuses any of its own. It delivers in order.
  QueuePair(const ProtectionDomain& domain, const CompletionQueue& send_cq,
            const CompletionQueue& recv_cq, const SharedReceiveQueue& shared,
            const QueuePairOptions& options);

  /// Takes an RC or UC queue pair from RESET or INIT to RTS.
  void connect(const Peer& peer, const ConnectOptions& options = {});
  /// The same, with the attributes of all three transitions, as a connection manager gives them.
  void connect(const ibv_qp_attr& attributes);
  /// Takes a UD queue pair from RESET or INIT to RTS. It receives the datagrams that carry `qkey`.
  void activate(std::uint32_t qkey, std::uint16_t pkey_index = 0);
  /// One transition, as `ibv_modify_qp`. Throws Error and changes nothing if it is not legal.
  void modify(const ibv_qp_attr& attributes, unsigned mask);

  /// Has a UD queue pair receive what is sent to a multicast address, with the QP number
  /// `kMulticastQpn`. That includes its own datagrams. Both throw Error.
  void attach_to_group(const IpAddress& group);
  void detach_from_group(const IpAddress& group);

  /// What to tell the peer before connecting, as `ibv_query_ece`: an offer of out-of-order delivery
  /// or, after `set_ece`, the answer. All zero if there is nothing to say.
  [[nodiscard]] ibv_ece ece() const noexcept;
  /// Takes the peer's offer or answer, before RTR. Throws Error, with `operation_not_supported`, if
  /// out-of-order delivery is required here and the peer does not have it.
  void set_ece(const ibv_ece& peer);

  /// Posts the requests in order, up to the first that is refused, with one doorbell per queue.
  /// Sends need RTS, and receives INIT or later. In ERR, both complete as flushed.
  Posted post_send(std::span<const SendRequest> requests) noexcept;
  Posted post_recv(std::span<const RecvRequest> requests) noexcept;
  Posted post_send(const SendRequest& request) noexcept { return post_send({&request, 1}); }
  Posted post_recv(const RecvRequest& request) noexcept { return post_recv({&request, 1}); }
  /// Whether `max_send_wr` leaves room for that many more sends.
  [[nodiscard]] bool has_room_for(std::size_t sends) const noexcept;

  [[nodiscard]] std::uint32_t number() const noexcept;
  [[nodiscard]] ibv_qp_state state() const noexcept;
  /// The true sizes, which are no smaller than those asked for, and the features in force: each is
  /// `no` or `required`. Only `out_of_order` can be still `preferred`, until RTR decides.
  [[nodiscard]] const QueuePairOptions& options() const noexcept;
  [[nodiscard]] std::optional<std::uint32_t> memory_queue_id() const noexcept;
  /// Whether a WRITE's last byte lands last, so that a program may wait for it by polling memory.
  [[nodiscard]] bool data_in_order() const noexcept { return options().out_of_order == Want::no; }
  [[nodiscard]] QueuePairCounters counters() const noexcept;
};

}  // namespace manaq
