#include "driver/objects/shared_receive_queue.hpp"

#include <algorithm>
#include <atomic>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "driver/objects/queue_id.hpp"
#include "driver/objects/queue_pair_options.hpp"
#include "hw/doorbell.hpp"

namespace manaq::driver {
namespace {

constexpr const char* kCreateSrq = "create a shared receive queue";

std::uint32_t next_srq_number() noexcept {
  static std::atomic<std::uint32_t> last = 0;
  return ++last;
}

}  // namespace

Limits with_lent_receives(Limits limits) noexcept {
  limits.max_srq = limits.max_qp;
  limits.max_srq_wr = 65'536;
  return limits;
}

SharedReceiveQueue::SharedReceiveQueue(std::shared_ptr<ProtectionDomain> domain,
                                       std::shared_ptr<Context> context,
                                       const SharedReceiveQueueOptions& options)
    : domain_(std::move(domain)),
      context_(std::move(context)),
      options_(checked(options)),
      number_(next_srq_number()),
      share_(context_->device().quotas().srqs),
      queue_({context_->page().doorbells(), create_on_device(), options_.max_wr, options_.max_sge,
              number_},
             [this](const Event& event) { context_->device().monitor().on_event(event); }) {}

SharedReceiveQueueOptions SharedReceiveQueue::checked(SharedReceiveQueueOptions options) const {
  const Device& device = context_->device();
  device.health().require_alive(kCreateSrq);
  if (&domain_->device() != &device)
    fail_invalid({kCreateSrq, "its domain and its context belong to different devices"});
  const Limits& limits = device.limits();
  return {.max_wr = size_within(kCreateSrq, "max_wr", options.max_wr, limits.max_srq_wr),
          .max_sge = size_within(kCreateSrq, "max_sge", options.max_sge, limits.max_recv_sge)};
}

queues::Ring SharedReceiveQueue::create_on_device() {
  if (!context_->device().limits().srq_on_device) return {};
  ControlPlane& control = context_->device().control();
  const std::uint32_t bytes = options_.max_wr * hw::wqe_bytes(hw::OobSize::small, options_.max_sge);
  const DmaMemory& ring =
      memory_.emplace(control.dma(), std::bit_ceil(std::max(bytes, hw::kMinRingBytes)));
  created_ =
      control.create_srq({context_->page(), domain_->created(), ring, options_.max_sge, number_});
  require_id_fits(created_->id, hw::doorbell::Queue::kMax, kCreateSrq);
  return {ring.bytes(), created_->id};
}

void SharedReceiveQueue::set_limit(std::uint32_t limit) {
  if (limit > options_.max_wr) {
    fail_invalid({"set a shared receive queue's limit",
                  fmt::format("it is {}, and max_wr is {}", limit, options_.max_wr)});
  }
  if (created_ == nullptr) return context_->at_home([&] { queue_.set_limit(limit); });
  created_->limit(limit);
}

std::uint32_t SharedReceiveQueue::limit() {
  if (created_ != nullptr) return created_->limit(std::nullopt);
  std::uint32_t limit = 0;
  context_->at_home([&] { limit = queue_.limit(); });
  return limit;
}

QueuePairOptions SharedReceiveQueue::for_member(QueuePairOptions options,
                                                const ProtectionDomain& domain,
                                                const Context& context) const {
  if (&domain != domain_.get() || &context != context_.get())
    fail_invalid({kCreateQp, "its shared receive queue belongs to another domain or context"});
  if (options.out_of_order == Want::required) {
    throw Error(std::errc::operation_not_supported,
                {kCreateQp, "out-of-order delivery needs receives of the queue pair's own"});
  }
  options.out_of_order = Want::no;
  options.max_recv_wr = created_ != nullptr ? 0 : queues::ReceiveLender::kMostLent;
  options.max_recv_sge = created_ != nullptr ? 0 : options_.max_sge;
  return options;
}

}  // namespace manaq::driver
