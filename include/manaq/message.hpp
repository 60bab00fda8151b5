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
struct Message : Result {
  Buffer buffer = {};  ///< Where the device has put it, cut to its length. Keep it at will.
};

/// Await it for a Message, while the connection is still there. A message that comes too late for
/// it, or after its task has been cancelled, stays in the inbox.
class [[nodiscard]] NextMessage final : detail::Deferred, detail::Cancellable {
 public:
  [[nodiscard]] bool await_ready() const noexcept;
  template <class Promise>
  void await_suspend(std::coroutine_handle<Promise> task) {
    suspend(task);
    enter(detail::scope_of(task));
  }
  Message await_resume();

  /// For `any` and `at_least`.
  operator Task<Message>() &&;

 private:
  friend class async::Inbox;
  friend class Connection;

  NextMessage(async::Inbox& inbox, Duration limit) noexcept : inbox_(&inbox), limit_(limit) {}
  void suspend(std::coroutine_handle<> task);
  void run() override;
  void on_cancel() noexcept override;

  async::Inbox* inbox_;  // null once it has given up
  Duration limit_;
  std::coroutine_handle<> task_;
};

}  // namespace manaq
