#include "driver/objects/queue_pair_rings.hpp"

#include <algorithm>
#include <bit>
#include <numeric>

#include "driver/objects/queue_pair_options.hpp"
#include "hw/memory_queue.hpp"

namespace manaq::driver {
namespace {

std::uint32_t ring_for(std::uint32_t depth, hw::OobSize oob, std::uint32_t slots) noexcept {
  return std::bit_ceil(std::max(depth * hw::wqe_bytes(oob, slots), hw::kMinRingBytes));
}

// Each region starts on a page.
std::size_t space_for(std::span<const std::uint32_t> regions) noexcept {
  return std::transform_reduce(regions.begin(), regions.end(), std::size_t{0}, std::plus(),
                               [](std::size_t bytes) { return round_up(bytes, kPageBytes); });
}

}  // namespace

QueuePairRings::QueuePairRings(bus::DmaAllocator& dma, const QueuePairOptions& options,
                               const Limits& limits)
    : region_bytes_(sizes_for(options, limits)), memory_(dma, space_for(region_bytes_)) {
  // The vendor's provider has it written before the device sees the ring.
  if (options.type == IBV_QPT_RC && options.fixed_wqes == Want::no)
    store(region(hw::rc_send).last(sizeof(hw::Rollback)).data(), hw::Rollback());
}

// Every ring holds a full queue of the largest WQEs, so only the queue's depth ever limits a post.
QueuePairRings::Sizes QueuePairRings::sizes_for(const QueuePairOptions& options,
                                                const Limits& limits) noexcept {
  Sizes sizes{};
  // The further slot is a WRITE's immediate, or a datagram's address vector.
  if (options.max_send_wr != 0)
    sizes[hw::rc_send] = ring_for(options.max_send_wr, hw::OobSize::large, send_slots(options) + 1);
  sizes[hw::rc_receive] = ring_for(options.max_recv_wr, hw::OobSize::small, options.max_recv_sge);
  // The command wants that ring, and nothing is ever posted to it.
  if (options.type == IBV_QPT_UC)
    sizes[hw::rc_memory] = ring_for(options.max_send_wr, hw::OobSize::large, 2);
  if (options.type == IBV_QPT_RC) {
    const auto ring_of = [&](std::uint32_t wqe_bytes) {
      return std::bit_ceil(std::max(options.max_send_wr * wqe_bytes, hw::kMinRingBytes));
    };
    sizes[hw::rc_send] = options.fixed_wqes != Want::no
                             ? ring_of(fixed_wqe_bytes(options))
                             : sizes[hw::rc_send] + std::uint32_t{sizeof(hw::Rollback)};
    if (options.memory_queue != Want::no) sizes[hw::rc_memory] = ring_of(hw::kMemoryWqeBytes);
    sizes[hw::rc_respond] = hw::kMinRingBytes;
    sizes[hw::rc_read] = ring_for(options.max_send_wr, hw::OobSize::small,
                                  std::min(options.max_send_sge, limits.max_recv_sge));
  }
  return sizes;
}

std::span<std::byte> QueuePairRings::region(hw::RcQueue queue) const noexcept {
  return memory_.bytes().subspan(space_for(std::span(region_bytes_).first(queue)),
                                 region_bytes_[queue]);
}

std::span<std::byte> QueuePairRings::ring(hw::RcQueue queue) const noexcept {
  return region(queue).first(std::bit_floor(region_bytes_[queue]));
}

}  // namespace manaq::driver
