#include "manaq/worker.hpp"

#include <utility>

#include "async/async_qp.hpp"
#include "async/reactor_pool.hpp"
#include "async/watcher.hpp"
#include "base/fail.hpp"

namespace manaq {
namespace {

// The owner of a region with a key of its own.
class Exposed final : public detail::Block, async::Closable {
 public:
  Exposed(async::Reactor& reactor, MemoryRegion region) noexcept
      : reactor_(&reactor), region_(std::move(region)) {
    reactor.admit(*this);
  }

  [[nodiscard]] Buffer buffer() noexcept { return async::Pool::whole(region_, *this); }

 private:
  void close(std::string_view) noexcept override {}
  void orphan() noexcept override { reactor_ = nullptr; }
  void recycle() noexcept override {
    if (reactor_ != nullptr) reactor_->discard(std::move(region_));
    delete this;
  }

  async::Reactor* reactor_;
  MemoryRegion region_;
};

}  // namespace

// A submission on its way to its worker.
class Worker::Delivery final : public async::Job {
 public:
  Delivery(Worker& worker, std::unique_ptr<Submission> submission) noexcept
      : worker_(worker), submission_(std::move(submission)) {
    worker.reactor_.reactor_pool().add_work();
  }
  ~Delivery() { worker_.reactor_.reactor_pool().finish_work(); }

  void run() noexcept override {
    worker_.spawn(keep(worker_, std::move(submission_)));
    delete this;
  }

 private:
  static Task<> keep(Worker& worker, std::unique_ptr<Submission> submission) {
    co_await submission->run(worker);
  }

  Worker& worker_;
  std::unique_ptr<Submission> submission_;
};

bool Worker::poll() {
  if (reactor_.in_turn()) [[unlikely]] {
    fail_invalid({.action = "poll a worker",
                  .cause = "one of its own tasks or callbacks asks for that",
                  .remedy = "use co_await, or return from the callback"});
  }
  const bool busy = reactor_.turn();
  if (reactor_.has_failure()) [[unlikely]]
    std::rethrow_exception(reactor_.take_failure());
  if (!busy && reactor_.waits_for_commands()) [[unlikely]]
    sched_yield();
  return busy;
}

Duration Worker::arm() { return reactor_.arm(); }

int Worker::event_fd() const noexcept { return reactor_.context().event_fd(); }

TaskHandle Worker::spawn(Task<> task) {
  reactor_.require_own_thread();
  return reactor_.spawn_for_program(std::move(task));
}

bool Worker::stopping() const noexcept { return reactor_.stopping(); }

Buffer Worker::buffer(std::size_t bytes) {
  reactor_.require_own_thread();
  return reactor_.pool().take(bytes);
}

Task<Buffer> Worker::expose(std::size_t bytes, unsigned access) {
  async::Pool::check_size(bytes);
  std::optional<MemoryRegion> region;
  const std::function<void()> allocate = [&] {
    region = MemoryRegion::allocate(domain(), bytes, access | IBV_ACCESS_LOCAL_WRITE);
  };
  async::rethrow_if_any(co_await reactor_.try_command(allocate));
  co_return (new Exposed(reactor_, std::move(*region)))->buffer();
}

Task<Connection> Worker::open(QueuePairOptions options) {
  co_return Connection(co_await async::AsyncQp::create(reactor_, options));
}

Task<DatagramSocket> Worker::open_datagram_socket(DatagramOptions options) {
  co_return DatagramSocket(
      co_await async::AsyncQp::create(reactor_, options.queues, {}, options.qkey));
}

Instant Worker::now() const noexcept { return reactor_.now(); }

Wait Worker::sleep(Duration delay) noexcept {
  return {reactor_, delay > Duration::zero() ? later(now(), delay) : Instant::min(), nullptr};
}

Task<bool> Worker::ready(int descriptor, short events, Instant deadline) {
  reactor_.reactor_pool().environment().require_descriptors();
  return reactor_.watcher().ready(descriptor, events, deadline);
}

void Worker::take_submission(std::unique_ptr<Submission> submission) {
  auto delivery = std::make_unique<Delivery>(*this, std::move(submission));
  reactor_.hand(*delivery);
  std::ignore = delivery.release();
}

Task<> Worker::call_elsewhere(Worker* other, const std::function<void()>& work) {
  detail::throw_if_cancelled(co_await detail::CurrentScope());
  if (reactor_.overdue()) co_await sleep({});  // which throws
  async::Reactor::RemoteCall trip =
      other != nullptr ? async::Reactor::RemoteCall(reactor_, &other->reactor_, work)
                       : reactor_.try_offload(work);
  async::rethrow_if_any(co_await trip);
}

std::size_t Worker::index() const noexcept { return reactor_.index(); }

Device& Worker::device() const noexcept { return reactor_.device(); }

Context& Worker::context() const noexcept { return reactor_.context(); }

const ProtectionDomain& Worker::domain() const noexcept { return reactor_.domain(); }

Counters Worker::counters() const { return reactor_.counters(); }

}  // namespace manaq
