#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <chrono>
#include <concepts>
#include <coroutine>
#include <cstddef>
#include <cstdint>
#include <new>
#include <optional>
#include <span>
#include <string>
#include <utility>

#include "manaq/buffer.hpp"
#include "manaq/requests.hpp"
#include "manaq/task_group.hpp"
#include "manaq/time.hpp"

namespace manaq {

namespace async {
class OperationGroup;
}

/// With any but `ok` and `refused`, a send may still have reached the peer.
enum class Status : std::uint8_t {
  ok,
  refused,    ///< The request is bad, as `refusal` says. The queue pair goes on working.
  failed,     ///< The device or the peer failed it, as `wc_status` says. The queue pair closes.
  closed,     ///< The queue pair closed first; its `why_closed()` says why.
  cancelled,  ///< By `Operation::cancel`.
  timed_out,  ///< By `Operation::within`, or the limit of `next_message`.
};

struct Result {
  explicit operator bool() const noexcept { return status == Status::ok; }
  [[nodiscard]] std::string describe() const;
  /// Returns `bytes`, or throws Error with the cause.
  std::uint32_t check() const;  // NOLINT(modernize-use-nodiscard)

  Status status = Status::ok;
  PostStatus refusal = PostStatus::ok;
  bool written = false;  ///< The receive stands for a WRITE with immediate data, and is empty.
  std::uint32_t bytes = 0;
  std::optional<std::uint32_t> immediate = {};
  std::optional<std::uint32_t> invalidated = {};  ///< The key that the sender took back.
  std::uint32_t source_qpn = 0;                   ///< Of a datagram.
  ibv_wc_status wc_status = IBV_WC_SUCCESS;
  std::uint32_t vendor_err = 0;
};

namespace detail {

/// The part of an operation's state that inline code needs.
struct Pending {
  static constexpr std::size_t kCallbackBytes = 48;

  void recycle() noexcept;
  template <class Value>
  [[nodiscard]] Value& stored() noexcept {
    return *std::launder(reinterpret_cast<Value*>(storage.data()));
  }
  /// Has `call` called, with `value` stored, when the operation completes.
  template <class Value>
  void listen(Value value, void (*call)(Pending&)) {
    if (notify != nullptr) [[unlikely]]
      refuse_second_listener();
    new (storage.data()) Value(std::move(value));
    notify = call;
  }
  [[noreturn]] static void refuse_second_listener();

  std::uint32_t users = 0;
  bool done = false;
  Result result;
  void (*notify)(Pending&) = nullptr;
  alignas(void*) std::array<std::byte, kCallbackBytes> storage{};
};

}  // namespace detail

/// A request that is under way. It goes to the device at the end of the worker's turn, or when its
/// queue has room, and completes exactly once. Await it or give it a callback, now or later.
class [[nodiscard]] Operation {
 public:
  class Awaiter final : detail::Cancellable {
   public:
    explicit Awaiter(detail::Pending& pending) noexcept : pending_(pending) {}
    ~Awaiter() {
      if (waiting_) pending_.notify = nullptr;
    }

    [[nodiscard]] bool await_ready() const noexcept { return pending_.done; }
    template <class Promise>
    void await_suspend(std::coroutine_handle<Promise> task) {
      pending_.listen(std::coroutine_handle<>(task), [](detail::Pending& done) {
        std::coroutine_handle<>(done.stored<std::coroutine_handle<>>()).resume();
      });
      waiting_ = true;
      enter(detail::scope_of(task));
    }
    Result await_resume() const {  // NOLINT(modernize-use-nodiscard)
      if (leave() && !pending_.result) [[unlikely]]
        detail::throw_cancelled();
      return pending_.result;
    }

   private:
    void on_cancel() noexcept override;

    detail::Pending& pending_;
    bool waiting_ = false;
  };

  Awaiter operator co_await() const noexcept { return Awaiter(*pending_.get()); }

  /// Calls `callback(const Result&)` on completion; at once, if that has been. What it throws ends
  /// the worker, as a spawned task's exception does.
  template <std::invocable<const Result&> Callback>
  void then(Callback callback) const {
    static_assert(
        sizeof(Callback) <= detail::Pending::kCallbackBytes && alignof(Callback) <= alignof(void*),
        "a callback is stored with no allocation: capture a pointer to larger state");
    if (done()) return static_cast<void>(callback(result()));
    pending_->listen(std::move(callback), [](detail::Pending& pending) {
      Callback call(std::move(pending.stored<Callback>()));
      pending.stored<Callback>().~Callback();
      call(std::as_const(pending.result));
    });
  }
  /// Says that nobody will ask for the result. If it is refused, its queue pair then closes.
  void detach() const noexcept {}

  [[nodiscard]] bool done() const noexcept { return pending_->done; }
  /// Once it is done.
  [[nodiscard]] const Result& result() const noexcept { return pending_->result; }

  /// Has it complete soon. A device cannot give back one request, so if this one has reached it,
  /// a connection closes, and a datagram socket may miss the datagrams of that moment.
  void cancel() const;
  /// Cancels it if it is not done in time, and returns it.
  Operation within(Duration limit) const;  // NOLINT(modernize-use-nodiscard)
  /// Waits no longer than `limit`, and leaves the operation under way if it returns nothing.
  Task<std::optional<Result>> wait_for(Duration limit) const;

 private:
  friend class async::AsyncQp;
  friend class async::OperationGroup;
  explicit Operation(detail::Pending& pending) noexcept : pending_(&pending) {}

  detail::Ref<detail::Pending> pending_;
};

/// Waits for all. Returns the first that did not succeed, or else success with the sum of bytes.
Task<Result> all(std::span<const Operation> operations);

/// Waits until `count` have succeeded, and leaves the others under way. Returns success with the
/// sum of their bytes, or a failure once too few are left.
Task<Result> at_least(std::size_t count, std::span<const Operation> operations);
/// Waits until one is done, however that ends, and returns its place. The others stay under way.
Task<std::size_t> any(std::span<const Operation> operations);

template <std::size_t Count>
  requires detail::kDestroysAwaitedTemporariesTwice
Task<Result> all(std::array<Operation, Count>&& operations) {
  detail::refuse_temporary<std::array<Operation, Count>>();
  return all(std::span<const Operation>(operations));
}

/// It takes named operations only: C++ would start unnamed ones in any order.
template <class... Named>
  requires(std::same_as<const Named, const Operation> && ...)
Task<Result> all(Named&... named) {
  const std::array<Operation, sizeof...(Named)> operations{named...};
  co_return co_await all(std::span<const Operation>(operations));
}
template <class... Named>
  requires(std::same_as<const Named, const Operation> && ...)
Task<Result> at_least(std::size_t count, Named&... named) {
  const std::array<Operation, sizeof...(Named)> operations{named...};
  co_return co_await at_least(count, std::span<const Operation>(operations));
}
template <class... Named>
  requires(std::same_as<const Named, const Operation> && ...)
Task<std::size_t> any(Named&... named) {
  const std::array<Operation, sizeof...(Named)> operations{named...};
  co_return co_await any(std::span<const Operation>(operations));
}

}  // namespace manaq
