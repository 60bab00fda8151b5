#include "driver/queues/shared_receive_queue.hpp"

#include <numeric>
#include <utility>

#include "hw/doorbell.hpp"
#include "hw/extensions.hpp"

namespace manaq::queues {

SharedReceiveQueue::SharedReceiveQueue(const Layout& layout,
                                       std::function<void(const Event&)> raise)
    : ring_(layout.ring),
      page_(layout.page),
      max_sges_(layout.max_sge),
      number_(layout.number),
      wr_ids_(layout.max_wr),
      free_tags_(layout.max_wr),
      raise_(std::move(raise)) {
  std::iota(free_tags_.rbegin(), free_tags_.rend(), 0U);
  if (!ring_.exists()) lender_.emplace(layout.max_wr, layout.max_sge);
}

// The device copies a WQE when it takes it, in order. So a free tag means that the ring has room.
Posted SharedReceiveQueue::post(std::span<const RecvRequest> requests) noexcept {
  Posted posted;
  for (const RecvRequest& request : requests) {
    if (request.sges.size() > max_sges_) posted.status = PostStatus::too_many_sges;
    if (free_tags_.empty()) posted.status = PostStatus::queue_full;
    if (!posted) break;
    const std::uint32_t tag = free_tags_.back();
    free_tags_.pop_back();
    wr_ids_[tag] = request.wr_id;
    lender_ ? lender_->add(tag, request.sges) : write_wqe(tag, or_dummy(request.sges));
    ++posted.count;
  }
  if (lender_) {
    lender_->share_out(posted.count);
  } else if (posted.count != 0) {
    page_.ring(hw::extension::kSrqDoorbell, hw::sq_doorbell(ring_.id(), tail_));
  }
  return posted;
}

void SharedReceiveQueue::write_wqe(std::uint32_t tag, std::span<const ibv_sge> list) noexcept {
  const auto slots = static_cast<std::uint32_t>(list.size());
  ring_.at<hw::RecvWqe>(tail_) = {{0, hw::wqe_shape(hw::OobSize::small, slots)}, tag, 0};
  ring_.write_list(tail_ + sizeof(hw::RecvWqe), list);
  tail_ += hw::wqe_bytes(hw::OobSize::small, max_sges_);
}

std::optional<std::uint64_t> SharedReceiveQueue::release(std::uint64_t tag) noexcept {
  if (tag >= wr_ids_.size() || !wr_ids_[tag]) return std::nullopt;
  free_tags_.push_back(static_cast<std::uint32_t>(tag));
  if (wr_ids_.size() - free_tags_.size() < limit_) [[unlikely]]
    reach_limit();
  return std::exchange(wr_ids_[tag], std::nullopt);
}

void SharedReceiveQueue::reach_limit() noexcept {
  if (std::exchange(limit_, 0) != 0)
    raise({.type = IBV_EVENT_SRQ_LIMIT_REACHED, .srq_num = number_});
}

}  // namespace manaq::queues
