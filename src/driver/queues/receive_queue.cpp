#include "driver/queues/receive_queue.hpp"

#include <algorithm>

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
      max_sges_(layout.max_recv_sge),
      pkey_index_mask_(layout.pkey_indexes ? hw::extension::PkeyIndex::kMax : 0) {
  const bool connected = layout.is_connected();
  types_ = connected ? std::span<const Type>(kRcTypes) : kUdTypes;
  first_type_ = raw(connected ? hw::CqeType::send : hw::CqeType::ud);
  plain_types_ = layout.shared == nullptr ? static_cast<std::uint32_t>(types_.size()) : 0;
  doorbell_count_mask_ = connected ? hw::kMaxWqesPerRqDoorbell : 0;
}

Posted ReceiveQueue::post_and_ring(std::span<const RecvRequest> requests) noexcept {
  const WqeRing ring = ring_;
  const std::uint32_t start = requests_.retired()->end;
  Request* newest = requests_.newest();
  std::uint32_t tail = newest->end;

  // Writes all of a WQE, or nothing. Inlined twice, so that one SGE takes no loop.
  const auto append = [&](std::uint64_t wr_id, std::span<const ibv_sge> list) {
    const auto slots = static_cast<std::uint32_t>(list.size());
    const std::uint32_t end = tail + hw::wqe_bytes(hw::OobSize::small, slots);
    if (!requests_.has_room_after(newest) || !ring.holds(start, end)) return PostStatus::queue_full;
    newest = newest->next;
    newest->wr_id = wr_id;
    newest->end = end;
    ring.at<hw::RecvWqe>(tail) = {{0, hw::wqe_shape(hw::OobSize::small, slots)}, 0, 0};
    ring.write_list(tail + sizeof(hw::RecvWqe), list);
    tail = end;
    return PostStatus::ok;
  };

  Posted posted;
  for (const RecvRequest& request : requests) {
    if (request.sges.size() == 1) [[likely]] {
      posted.status = append(request.wr_id, request.sges.first(1));
    } else if (request.sges.size() <= max_sges_) {
      posted.status = append(request.wr_id, or_dummy(request.sges));
    } else {
      posted.status = PostStatus::too_many_sges;
    }
    if (!posted) [[unlikely]]
      break;
    ++posted.count;
  }

  if (posted.count != 0) {
    requests_.posted_through(newest);
    posted_ += posted.count;
    ++doorbells_;
    const std::uint32_t count = static_cast<std::uint32_t>(posted.count) & doorbell_count_mask_;
    page_.ring(hw::kRqDoorbell, hw::rq_doorbell(ring.id(), count, tail));
  }
  return posted;
}

// An RC doorbell counts its WQEs in eight bits, so a larger batch takes several.
Posted ReceiveQueue::post_in_parts(std::span<const RecvRequest> requests) noexcept {
  for (std::size_t done = 0;;) {
    const auto size = std::min<std::size_t>(requests.size() - done, hw::kMaxWqesPerRqDoorbell);
    const Posted part = post_and_ring(requests.subspan(done, size));
    done += part.count;
    if (!part || done == requests.size()) return {done, part.status};
  }
}

}  // namespace manaq::queues
