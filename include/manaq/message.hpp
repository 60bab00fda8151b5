#pragma once

#include <coroutine>
#include <cstdint>

#include "manaq/buffer.hpp"
#include "manaq/operation.hpp"
#include "manaq/waiting.hpp"

namespace manaq {

namespace async {
class Inbox;
}

/// Has a connection keep its receives posted by itself. Take messages with `next_message`.
struct InboxOptions {
  /// Of the longest message; a longer one closes the connection. With 0 there is no inbox.
  std::uint32_t message_bytes = 0;
  /// The receives of one pool, for all of the worker's connections that have these options. With 0
  /// the connection has `queues.max_recv_wr` receives of its own.
  std::uint32_t shared_receives = 0;
};

/// What an inbox gives. It is false once the connection has closed and no message is left.
struct InboxMessage : Result {
  Buffer buffer = {};  ///< Where the device has put it, cut to its length. Keep it at will.
};

/// Await it for an InboxMessage, while the connection is still there. A message that comes too late
/// for it, or after its task has been cancelled, stays in the inbox.
class [[nodiscard]] NextMessage final : detail::Deferred, detail::Cancellable {
 public:
  [[nodiscard]] static bool await_ready() noexcept { return false; }
  template <class Promise>
  bool await_suspend(std::coroutine_handle<Promise> task) {
    detail::CancelScope* const its_scope = detail::scope_of(task);
    if (!suspend(task, its_scope != nullptr && its_scope->is_cancelled)) return false;
    enter(its_scope);
    return true;
  }
  InboxMessage await_resume();

  /// For `any` and `at_least`. The task throws Error in place of a false message.
  operator Task<InboxMessage>() &&;

 private:
  friend class async::Inbox;
  friend class Connection;

  NextMessage(async::Inbox& inbox, Duration limit) noexcept : inbox_(&inbox), limit_(limit) {}
  /// False if there is no need.
  bool suspend(std::coroutine_handle<> task, bool is_cancelled);
  void run() override;
  void on_cancel() noexcept override;

  async::Inbox* inbox_;  // null once it has given up
  Duration limit_;
  std::coroutine_handle<> task_;
};

}  // namespace manaq
