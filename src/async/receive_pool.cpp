#include "async/receive_pool.hpp"

#include <chrono>

#include "async/credits.hpp"
#include "base/log.hpp"
#include "manaq/shortage.hpp"

namespace manaq::async {
namespace {

Task<> destroy_shared_queue(Reactor& reactor, std::optional<SharedReceiveQueue> queue,
                            Completions::Booking booking) {
  const std::function<void()> destroy = [&] { queue.reset(); };
  co_await reactor.try_command(destroy);
  reactor.completions().release(booking);
}

}  // namespace

ReceivePools::ReceivePools(Reactor& reactor) noexcept
    : reactor_(reactor), opened_(reactor.worker()) {
  for (std::size_t i = 0; i < batch.requests.size(); ++i)
    batch.requests[i].sges = {&batch.sges[i], 1};
}

Task<std::shared_ptr<ReceivePool>> ReceivePools::open(InboxOptions options) {
  Pool::check_size(options.message_bytes);
  if (options.shared_receives == 0) co_return std::make_shared<ReceivePool>(reactor_, options);
  while (is_opening_) co_await opened_.wait();
  std::erase_if(shared_, [](const auto& pool) { return pool.expired(); });
  for (const std::weak_ptr<ReceivePool>& listed : shared_) {
    std::shared_ptr<ReceivePool> pool = listed.lock();
    if (pool->options().message_bytes == options.message_bytes &&
        pool->options().shared_receives == options.shared_receives &&
        (pool->completions() == nullptr || !pool->completions()->is_retired))
      co_return pool;
  }
  is_opening_ = true;
  const ScopeExit let_others_on([this] {
    is_opening_ = false;
    opened_.notify_all();
  });
  auto pool = std::make_shared<ReceivePool>(reactor_, options);
  if (reactor_.device().limits().srq_on_device) co_await pool->create_queue();
  shared_.push_back(pool);
  co_return pool;
}

ReceivePool::ReceivePool(Reactor& reactor, const InboxOptions& options)
    : reactor_(&reactor),
      options_(options),
      most_spares_(is_shared() ? options.shared_receives : CreditSource::kLargestWindow),
      size_(options.shared_receives),
      retry_(reactor.worker(), [this] { refill(); }) {
  reactor.admit(*this);
}

ReceivePool::~ReceivePool() {
  if (reactor_ != nullptr && booking_.queue != nullptr)
    reactor_->spawn(destroy_shared_queue(*reactor_, std::move(queue_), booking_));
}

Task<> ReceivePool::create_queue() {
  const Limits& limits = reactor_->device().limits();
  size_ = std::min({size_, limits.max_srq_wr, limits.max_cqe});
  booking_ = co_await reactor_->completions().book(size_);
  const Context context(object_of(reactor_->context()));
  const std::function<void()> create = [&] {
    queue_.emplace(reactor_->domain(), context, SharedReceiveQueueOptions{.max_wr = size_});
  };
  rethrow_if_any(co_await reactor_->try_command(create));
  refill();
}

void ReceivePool::grow() {
  spare_ = &receives_.emplace_back();
  spare_->pool = this;
  ++spares_;
}

Inbox* ReceivePool::claim(Receive& receive, std::uint32_t qp_number) noexcept {
  --posted_;
  const auto found = inboxes_.find(qp_number);
  if (found != inboxes_.end()) return found->second;
  give_back(receive);
  return nullptr;
}

void ReceivePool::refill() noexcept try {
  if (posted_ + withheld_ >= size_) return;
  std::uint32_t due = size_ - withheld_ - posted_;
  const ScopeExit count([&] { posted_ = size_ - withheld_ - due; });
  post(*queue_, nullptr, due);
} catch (const std::exception& error) {
  log::warning("a shared pool of receives has found no buffer: {}", describe(error));
  retry_.start(std::chrono::seconds(1));
}

// A device gives back no receive, so an inbox that falls idle keeps what it has. Each therefore
// takes only a small part of what is left.
std::uint32_t ReceivePool::adjust(std::uint32_t window, std::uint32_t largest) noexcept {
  const std::uint32_t left = size_ - lent_;
  if (window < largest && 4 * (window - 1) < left) {
    ++lent_;
    return window + 1;
  }
  if (window - 1 <= left) return window;
  --lent_;
  return window - 1;
}

}  // namespace manaq::async
