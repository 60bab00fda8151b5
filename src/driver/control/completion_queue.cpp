#include "driver/control/completion_queue.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "driver/control/queue_id.hpp"
#include "driver/control/region.hpp"

namespace manaq::driver {
namespace {

std::size_t ring_bytes(std::uint32_t min_entries, const Limits& limits) {
  if (min_entries > limits.max_cqe) {
    fail_invalid({.action = std::string(hw::CreateCq::kCommand.action),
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
      memory_(context_->device().function().bus(),
              ring_bytes(min_entries, context_->device().limits())),
      created_(create()),
      held_(context_->device().rnic().hold(
          hw::DestroyCq{.adapter = context_->device().adapter(), .cq = created_.cq})),
      queue_({memory_.bytes(), created_.id}, context_->page(),
             [this](queues::QueuePair& qp) { context_->stop(qp.number()); }) {
  require_id_fits(created_.id, hw::doorbell::Queue::kMax, hw::CreateCq::kCommand.action);
  queue_.on_backlog([this] { context_->wakeup().signal(); });
}

void CompletionQueue::arm() noexcept {
  context_->discard_events();  // a program that never waits must not fill the EQ
  queue_.arm();
}

hw::CreateCq::Response CompletionQueue::create() const {
  Device& device = context_->device();
  Region region(device.function(), memory_, memory_.bytes(), Region::Use::ring);
  const auto created = device.rnic().call(hw::CreateCq{.adapter = device.adapter(),
                                                       .region = region.handle(),
                                                       .eq = context_->events().id(),
                                                       .doorbell_page = context_->page_id()});
  region.taken_over();
  return created;
}

}  // namespace manaq::driver
