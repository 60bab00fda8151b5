#include "async/completions.hpp"

#include <algorithm>

#include "async/async_qp.hpp"
#include "async/reactor.hpp"
#include "base/scope_exit.hpp"

namespace manaq::async {
namespace {

// A ring is used all the way round, so a small one stays in the cache.
constexpr std::uint32_t kFirstCqEntries = 2048;
constexpr std::uint32_t kEntriesPerConnection = 4;

// A datagram gets an entry of its own, and so does a request of a memory queue.
bool has_entry_per_send(const QueuePairOptions& options) noexcept {
  return options.type == IBV_QPT_UD || options.memory_queue != Want::no;
}

}  // namespace

std::uint32_t Completions::entries_for(const QueuePairOptions& options) noexcept {
  return std::max(options.max_recv_wr, 1U) + kEntriesPerConnection +
         (has_entry_per_send(options) ? std::max(options.max_send_wr, 1U) : 0);
}

Completions::Completions(Reactor& reactor)
    : reactor_(reactor), largest_(reactor.device().limits().max_cqe), grown_(reactor.worker()) {
  queues_.push_back({CompletionQueue(reactor.context(), first_entries())});
}

std::uint32_t Completions::first_entries() const noexcept {
  return std::min(kFirstCqEntries, largest_);
}

void Completions::start_over(CompletionQueue cq) {
  queues_.remove_if([](const Queue& queue) { return queue.booked == 0; });
  for (Queue& queue : queues_) queue.is_retired = true;
  queues_.push_front({std::move(cq)});
}

QueuePairOptions Completions::fitted(QueuePairOptions options) const noexcept {
  const std::uint32_t deepest = reactor_.device().limits().max_qp_wr;
  const bool shared = has_entry_per_send(options);
  const std::uint32_t room = (largest_ - kEntriesPerConnection) / (shared ? 2 : 1);
  options.max_send_wr = std::min({options.max_send_wr, deepest, shared ? room : deepest});
  options.max_recv_wr = std::min({options.max_recv_wr, deepest, room});
  return options;
}

Task<Completions::Booking> Completions::book(std::uint32_t entries) {
  const auto find_room = [&] {
    return std::ranges::find_if(queues_, [&](const Queue& queue) {
      return !queue.is_retired && queue.cq.entries() - queue.booked >= entries;
    });
  };
  if (reactor_.lacks_device()) co_await reactor_.follow_device();
  while (find_room() == queues_.end()) {
    // One at a time, or a crowd of new connections would make one each.
    if (growing_) {
      co_await grown_.wait();
      continue;
    }
    const std::uint32_t size =
        std::min(std::max(entries, 4 * queues_.back().cq.entries()), largest_);
    const Context context(object_of(reactor_.context()));
    std::optional<CompletionQueue> cq;
    const std::function<void()> create = [&] { cq.emplace(context, size); };
    growing_ = true;
    const ScopeExit let_others_on([this] {
      growing_ = false;
      grown_.notify_all();
    });
    rethrow_if_any(co_await reactor_.try_command(create));
    if (object_of(context) == object_of(reactor_.context())) queues_.push_back({std::move(*cq)});
  }
  Queue& queue = *find_room();
  queue.booked += entries;
  co_return Booking{&queue, entries};
}

void Completions::release(Booking booking) noexcept {
  booking.queue->booked -= booking.entries;
  if (booking.queue->booked != 0 || booking.queue == &queues_.front()) return;
  reactor_.discard(std::move(booking.queue->cq));
  queues_.remove_if([&](const Queue& queue) { return &queue == booking.queue; });
}

[[gnu::flatten]] bool Completions::reap() noexcept {
  bool any = false;
  for (Queue& queue : queues_) {
    const std::size_t count = queue.cq.poll(burst_);
    queue.has_more = count == kBurst;
    if (count == 0) continue;
    any = true;
    // A task takes a run of messages with one resumption.
    Inbox* filled = nullptr;
    for (const ibv_wc& completion : std::span(burst_.data(), count)) {
      if (Receive::is_named_by(completion.wr_id)) {
        Inbox* const earlier = std::exchange(filled, Inbox::complete(completion));
        if (earlier != filled && earlier != nullptr) earlier->resume_waiters();
      } else {
        Request& request = Request::named(completion.wr_id);
        request.queues->complete(request, completion);
      }
    }
    if (filled != nullptr) filled->resume_waiters();
  }
  return any;
}

void Completions::arm() noexcept {
  for (Queue& queue : queues_) queue.cq.arm();
}

}  // namespace manaq::async
