#include "perf/fast_keys.hpp"

#include <array>

namespace manaq::perf {

FastKeys::FastKeys(const Wiring& wiring) {
  const Slots& slots = wiring.plan.own_slots();
  buffers_ = wiring.memory.sge(slots.offset(wiring.lane, 0),
                               static_cast<std::uint32_t>(slots.count * slots.stride));
  for (std::uint32_t i = 0; i < wiring.plan.fast_regions; ++i)
    regions_.emplace_back(wiring.queues.domain(), wiring.plan.fast_pages);
}

void FastKeys::renew(const Wiring& wiring, std::span<ibv_sge> sges) {
  FastRegion& region = regions_[renewals_ % regions_.size()];
  const std::array requests{
      region.invalidation(),
      region.registration(wiring.memory, {&buffers_, 1}, IBV_ACCESS_LOCAL_WRITE)};
  const bool has_key = renewals_++ >= regions_.size();
  wiring.queues.post(wiring.lane, std::span(requests).last(has_key ? 2 : 1));
  for (ibv_sge& sge : sges) sge.lkey = region.remote().rkey;  // the addresses stay the same
}

}  // namespace manaq::perf
