#include "driver/queues/receive_queue.hpp"

#include <algorithm>

#include "hw/doorbell.hpp"

namespace manaq::queues {

// From CqeType::send on.
const std::array<ReceiveQueue::Type, 4> ReceiveQueue::kRcTypes{{
    {IBV_WC_RECV, 0},
    {IBV_WC_RECV, IBV_WC_WITH_IMM},
    {IBV_WC_RECV, IBV_WC_WITH_INV},
    {IBV_WC_RECV_RDMA_WITH_IMM, IBV_WC_WITH_IMM},
}};

// From CqeType::ud on.
const std::array<ReceiveQueue::Type, 2> ReceiveQueue::kUdTypes{{
    {IBV_WC_RECV, IBV_WC_GRH},
    {IBV_WC_RECV, IBV_WC_GRH | IBV_WC_WITH_IMM},
}};

ReceiveQueue::ReceiveQueue(const QueuePairLayout& layout)
    : ring_(layout.receive),
      requests_(layout.max_recv_wr, raw(layout.receive.id)),
      page_(layout.page),
      max_sges_(layout.max_recv_sge) {
  const bool rc = layout.transport == Transport::rc;
  types_ = rc ? std::span<const Type>(kRcTypes) : kUdTypes;
  first_type_ = raw(rc ? hw::CqeType::send : hw::CqeType::ud);
  source_qp_mask_ = rc ? 0 : hw::cqe::Number::kMask;
  doorbell_count_mask_ = rc ? hw::kMaxWqesPerRqDoorbell : 0;
}

[[gnu::always_inline]] inline Posted ReceiveQueue::post_up_to_one_doorbell(
    std::span<const RecvRequest> requests) noexcept {
  const std::size_t fit = std::min<std::size_t>(requests.size(), requests_.room());
  PostStatus status = fit == requests.size() ? PostStatus::ok : PostStatus::queue_full;
  const WqeRing ring = ring_;
  std::uint32_t index = requests_.newest_end();
  std::uint32_t tail = tail_;

  // Writes all of a WQE, or nothing. Inlined twice, so that one SGE takes no loop.
  const auto append = [&](std::span<const ibv_sge> list) {
    const auto slots = static_cast<std::uint32_t>(list.size());
    const std::uint32_t end = tail + hw::wqe_bytes(hw::OobSize::small, slots);
    if (!ring.holds(start_, end)) return PostStatus::queue_full;
    ring.at<hw::RecvWqe>(tail) = {{0, hw::wqe_shape(hw::OobSize::small, slots)}, 0, 0};
    ring.write_list(tail + sizeof(hw::RecvWqe), list);
    tail = end;
    return PostStatus::ok;
  };

  for (const RecvRequest& request : requests.first(fit)) {
    PostStatus written = PostStatus::too_many_sges;
    if (request.sges.size() == 1) [[likely]] {
      written = append(request.sges.first(1));
    } else if (request.sges.size() <= max_sges_) {
      written = append(or_dummy(request.sges));
    }
    if (written != PostStatus::ok) [[unlikely]] {
      status = written;
      break;
    }
    requests_[index++] = {.wr_id = request.wr_id, .end = tail};
  }

  const std::uint32_t count = index - requests_.newest_end();
  if (count != 0) {
    requests_.posted_up_to(index);
    tail_ = tail;
    posted_ += count;
    ++doorbells_;
    page_.ring(hw::kRqDoorbell, hw::rq_doorbell(ring.id(), count & doorbell_count_mask_, tail));
  }
  return {count, status};
}

Posted ReceiveQueue::post(std::span<const RecvRequest> requests) noexcept {
  // An RC doorbell counts its WQEs in eight bits, so a larger batch takes several.
  const std::size_t most = doorbell_count_mask_ != 0 ? doorbell_count_mask_ : requests.size();
  std::size_t done = 0;
  for (;;) {
    const Posted part =
        post_up_to_one_doorbell(requests.subspan(done, std::min(requests.size() - done, most)));
    done += part.count;
    if (!part || done == requests.size()) return {done, part.status};
  }
}

void ReceiveQueue::reset() noexcept {
  requests_.reset();
  start_ = tail_ = 0;
}

}  // namespace manaq::queues
