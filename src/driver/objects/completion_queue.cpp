#include "driver/objects/completion_queue.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"

namespace manaq::driver {
namespace {

std::size_t ring_bytes(std::uint32_t min_entries, const Device& device) {
  const Limits& limits = device.limits();
  device.health().require_alive("create a completion queue");
  if (min_entries > limits.max_cqe) {
    fail_invalid({.action = "create a completion queue",
                  .cause = fmt::format("{} entries are asked for; the device's limit is {}",
                                       min_entries, limits.max_cqe),
                  .remedy = "spread the queue pairs over several completion queues"});
  }
  return sizeof(hw::Cqe) * std::bit_ceil(std::max(min_entries, hw::kMinCqEntries));
}

}  // namespace

CompletionQueue::CompletionQueue(std::shared_ptr<Context> context, std::uint32_t min_entries)
    : context_(std::move(context)),
      share_(context_->device().quotas().cqs),
      memory_(context_->device().control().dma(), ring_bytes(min_entries, context_->device())),
      created_(context_->device().control().create_cq(context_->page(), memory_)),
      queue_({memory_.bytes(), created_->id}, context_->page().doorbells(),
             [this](queues::QueuePair& qp) { context_->stop(qp.number()); }) {
  queue_.on_backlog([this] { context_->wakeup().signal(); });
}

void CompletionQueue::arm() noexcept {
  context_->before_arming();
  queue_.arm();
}

}  // namespace manaq::driver
