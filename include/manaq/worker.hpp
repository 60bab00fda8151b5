#pragma once

#include <chrono>
#include <concepts>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "manaq/async_queue_pair.hpp"
#include "manaq/buffer.hpp"
#include "manaq/device.hpp"
#include "manaq/listener.hpp"
#include "manaq/memory.hpp"
#include "manaq/task.hpp"
#include "manaq/task_handle.hpp"
#include "manaq/waiting.hpp"

namespace manaq {

struct DatagramOptions {
  QueuePairOptions queues = {.type = IBV_QPT_UD};
  std::uint32_t qkey = 0x0123'4567;  ///< What rdma_cm's datagram ports use.
};

/// One lcore's share of a Runtime: a doorbell page, completion queues, timers, buffers and tasks.
/// All but `submit` is for the thread that polls it. Failures of what returns a Task throw Error.
class Worker {
 public:
  explicit Worker(async::Reactor& reactor) noexcept : reactor_(reactor) {}
  Worker(const Worker&) = delete;
  Worker& operator=(const Worker&) = delete;

  /// One turn, for a loop of your own: takes completions, runs what waited for them, and posts all
  /// that has been asked for, with one doorbell per queue. Returns whether it did anything.
  /// Throws what a spawned task or a callback has thrown; the worker then stops.
  bool poll();
  /// For a loop that sleeps: after this, sleep on `event_fd` for no longer than what it returns.
  [[nodiscard]] Duration arm();
  [[nodiscard]] int event_fd() const noexcept;

  /// Starts a task now. It ends by itself, when it is cancelled, or when the worker stops.
  TaskHandle spawn(Task<> task);
  /// Whether the worker is closing all that it has. No new queue pair or wait succeeds then.
  [[nodiscard]] bool stopping() const noexcept;

  /// Registered memory that holds whatever it held before. If the pool must grow, this waits for
  /// the device; `workers.buffer_memory` sets its first size.
  [[nodiscard]] Buffer buffer(std::size_t bytes);
  /// Zeroed memory with a key of its own, which lets peers do what `access` says.
  Task<Buffer> expose(std::size_t bytes,
                      unsigned access = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE);

  /// The error's code says why it failed: `host_unreachable`, `timed_out`, or a Rejection's.
  Task<Connection> connect(const Endpoint& peer, const ConnectionOptions& options = {});
  Task<Connection> connect(std::string_view address, std::uint16_t port,
                           const ConnectionOptions& options = {}) {
    return connect({IpAddress::parse(address), port}, options);
  }
  /// Up to `backlog` requests wait; further peers try again.
  [[nodiscard]] Listener listen(const Endpoint& local, std::uint32_t backlog = 1024);
  [[nodiscard]] Listener listen(std::uint16_t port) { return listen({.port = port}); }
  /// An RC queue pair for `Connection::connect`, with no connection manager.
  Task<Connection> open(QueuePairOptions options = ConnectionOptions{}.queues);

  Task<DatagramSocket> open_datagram_socket(DatagramOptions options = {});
  /// Asks a peer which of its sockets is published on a port.
  Task<Recipient> look_up(Endpoint peer, Duration timeout = std::chrono::seconds(10));
  Task<Recipient> recipient(IpAddress peer, std::uint32_t qpn,
                            std::uint32_t qkey = DatagramOptions{}.qkey);

  [[nodiscard]] Instant now() const noexcept;
  /// With no delay, the task goes on after the others that are ready.
  Wait sleep(Duration delay) noexcept;
  /// Waits until a descriptor has one of poll(2)'s `events`, or has failed. False if time is up.
  Task<bool> ready(int descriptor, short events, Instant deadline = Instant::max());

  /// From any thread: has this worker call `work(*this)`. A Task that it returns is spawned, and
  /// `work` is kept for as long as that runs. One thread's submissions run in order. `work` is
  /// destroyed on this worker, so it must hold no Buffer or Operation of another.
  template <std::invocable<Worker&> Work>
  void submit(Work work) {
    take_submission(std::make_unique<SubmissionOf<Work>>(std::move(work)));
  }
  /// Has another worker call `work()`, and gives what that returns or throws.
  template <class Work, class Value = std::invoke_result_t<std::decay_t<Work>&>>
  detail::TaskFrom<Value, Work> call(Worker& other, Work&& work) {
    return {result_elsewhere(&other, std::forward<Work>(work))};
  }
  /// The same on a background thread, for what blocks. One worker's calls run one after another.
  /// A task that is cancelled in either waits for `work`, which may use what the task has.
  template <class Work, class Value = std::invoke_result_t<std::decay_t<Work>&>>
  detail::TaskFrom<Value, Work> offload(Work&& work) {
    return {result_elsewhere(nullptr, std::forward<Work>(work))};
  }

  [[nodiscard]] std::size_t index() const noexcept;
  [[nodiscard]] Device& device() const noexcept;
  /// The same for all workers, so that any of them can use a region that is registered in it.
  [[nodiscard]] const ProtectionDomain& domain() const noexcept;
  /// For burst queues that this worker's thread polls. Create, modify and destroy them inside
  /// `offload`, so that the worker goes on meanwhile.
  [[nodiscard]] Context& context() const noexcept;
  /// Its live tasks, queue pairs, operations and buffers; docs/counters.md lists them.
  [[nodiscard]] Counters counters() const;

  /// For manaq's own use.
  friend async::Reactor& reactor_of(const Worker& worker) noexcept { return worker.reactor_; }

 private:
  struct Submission {
    virtual ~Submission() = default;
    virtual Task<> run(Worker& worker) = 0;
  };
  template <class Work>
  struct SubmissionOf final : Submission {
    explicit SubmissionOf(Work given) : work(std::move(given)) {}
    Task<> run(Worker& worker) override {
      if constexpr (std::is_same_v<std::invoke_result_t<Work&, Worker&>, Task<>>) {
        co_await work(worker);
      } else {
        work(worker);
      }
    }
    Work work;
  };
  class Delivery;

  void take_submission(std::unique_ptr<Submission> submission);
  Task<> call_elsewhere(Worker* other, const std::function<void()>& work);

  template <class Work, class Value = std::invoke_result_t<Work&>>
  Task<Value> result_elsewhere(Worker* other, Work work) {
    if constexpr (std::is_void_v<Value>) {
      const std::function<void()> step = std::ref(work);
      co_await call_elsewhere(other, step);
    } else {
      std::optional<Value> value;
      const std::function<void()> step = [&] { value.emplace(work()); };
      co_await call_elsewhere(other, step);
      co_return std::move(*value);
    }
  }

  async::Reactor& reactor_;
};

}  // namespace manaq
