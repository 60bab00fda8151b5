#pragma once

#include <cstdint>
#include <span>

#include "manaq/device.hpp"
#include "manaq/handle.hpp"
#include "manaq/memory.hpp"
#include "manaq/queue_pair_options.hpp"
#include "manaq/requests.hpp"

namespace manaq {

namespace driver {
class SharedReceiveQueue;
}

/// Receives for any number of queue pairs of one domain and context. Each completes on the receive
/// CQ of the queue pair that takes it, which `qp_num` names.
///
/// A queue pair in ERR takes no more, and raises IBV_EVENT_QP_LAST_WQE_REACHED. Only a receive that
/// it has begun to fill may be flushed.
class SharedReceiveQueue : public detail::Handle<driver::SharedReceiveQueue> {
 public:
  /// Without `Limits::srq_on_device`, a queue pair holds at most so many of its receives.
  static constexpr std::uint32_t kMostLent = 64;

  SharedReceiveQueue(const ProtectionDomain& domain, const Context& context,
                     const SharedReceiveQueueOptions& options = {});

  /// As a queue pair's. A receive counts against `max_wr` until its completion is polled.
  Posted post_recv(std::span<const RecvRequest> requests) noexcept;
  Posted post_recv(const RecvRequest& request) noexcept { return post_recv({&request, 1}); }

  /// Has IBV_EVENT_SRQ_LIMIT_REACHED raised once, when a message leaves fewer receives than this.
  /// The limit is then 0, which is none. Throws Error.
  void set_limit(std::uint32_t limit);
  [[nodiscard]] std::uint32_t limit() const;

  [[nodiscard]] std::uint32_t number() const noexcept;
  /// The true sizes.
  [[nodiscard]] const SharedReceiveQueueOptions& options() const noexcept;
};

}  // namespace manaq
