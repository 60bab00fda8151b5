#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "manaq/device.hpp"
#include "manaq/handle.hpp"
#include "manaq/requests.hpp"

namespace manaq {

namespace driver {
class CompletionQueue;
}

/// Where the requests of any number of queue pairs complete.
class CompletionQueue : public detail::Handle<driver::CompletionQueue> {
 public:
  /// The queue cannot overflow if it has an entry for every receive, UD send and memory-queue
  /// or signalled UC request that can be outstanding, and three for each RC queue pair. The unread
  /// entries of a queue pair that was destroyed or reset keep their place until the next poll.
  CompletionQueue(const Context& context, std::uint32_t min_entries);

  /// Fills the front of `completions` and returns how many it filled. Of a failed completion only
  /// `wr_id`, `status`, `vendor_err` and `qp_num` are valid.
  ///
  /// The embedded software adapter runs inside this call. After 10 to 20 ms with no poll, a
  /// background thread takes over, so keep polling while a peer's READs and WRITEs must be quick.
  [[nodiscard]] std::size_t poll(std::span<ibv_wc> completions) noexcept;

  /// Has the context woken once, as soon as there is something to poll: at once, if there is now.
  /// It may also be woken with nothing to poll.
  void arm() noexcept;

  /// How many of the polled receives were solicited, on queue pairs with `detailed_events`.
  [[nodiscard]] std::uint64_t solicited() const noexcept;

  [[nodiscard]] std::uint32_t entries() const noexcept;

  /// Whether the device wrote over completions that had not been polled. Every queue pair on this
  /// queue is then in ERR, its requests fail, and the queue takes no new ones.
  [[nodiscard]] bool overflowed() const noexcept;
};

}  // namespace manaq
