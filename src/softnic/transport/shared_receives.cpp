#include "softnic/transport/shared_receives.hpp"

#include <algorithm>

#include "hw/extensions.hpp"

namespace manaq::softnic {

bool SharedReceives::ring(std::uint64_t doorbell) noexcept {
  const auto tail = static_cast<std::uint32_t>(hw::doorbell::Tail::of(doorbell));
  return (tail - parts_.wqes.head()) % parts_.stride == 0 && parts_.wqes.ring(doorbell);
}

void SharedReceives::Member::take(WorkQueue& queue) noexcept {
  using Unit = std::array<std::byte, hw::kUnitBytes>;
  Parts& parts = shared_->parts_;
  WorkQueue& wqes = parts.wqes;
  if (wqes.empty()) return;
  for (std::uint32_t offset = 0; offset < parts.stride; offset += hw::kUnitBytes)
    store(&copy_[offset], wqes.read<Unit>(wqes.head() + offset));
  wqes.release_up_to(wqes.head() + parts.stride);

  // The copy lies at the position that its CQE must name. One that is too long fails its check.
  const auto wqe = load<hw::RecvWqe>(start_);
  const std::uint32_t start = hw::extension::position_of(wqe.read_psn);
  const std::uint32_t bytes =
      hw::wqe_bytes(hw::OobSize::small, hw::wqe::Slots::of(wqe.header.shape));
  queue.hold(start, start + std::min(bytes, parts.stride));

  if (wqes.tail() - wqes.head() >= shared_->limit_ * parts.stride) return;
  shared_->limit_ = 0;
  parts.events->push(hw::extension::kSrqLimit, parts.cookie);
}

void SharedReceives::Member::put_back(WorkQueue& queue) const noexcept {
  Parts& parts = shared_->parts_;
  parts.wqes.hold(parts.wqes.head() - parts.stride, parts.wqes.tail());
  queue.release_up_to(queue.tail());
}

}  // namespace manaq::softnic
