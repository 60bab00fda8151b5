#pragma once

#include <array>
#include <cstddef>
#include <span>

#include "driver/objects/dma_memory.hpp"
#include "hw/wqe.hpp"
#include "manaq/device_types.hpp"
#include "manaq/queue_pair_options.hpp"

namespace manaq::driver {

// The rings of a queue pair, in one piece of DMA memory. UD has two of them, and UC three.
class QueuePairRings {
 public:
  QueuePairRings(bus::DmaAllocator& dma, const QueuePairOptions& options, const Limits& limits);

  [[nodiscard]] const DmaMemory& memory() const noexcept { return memory_; }
  [[nodiscard]] std::span<std::byte> ring(hw::RcQueue queue) const noexcept;
  // The ring, and after an RC send ring of variable WQEs its rollback block. Empty for a queue
  // that the queue pair lacks.
  [[nodiscard]] std::span<std::byte> region(hw::RcQueue queue) const noexcept;

 private:
  using Sizes = std::array<std::uint32_t, hw::rc_queues>;
  static Sizes sizes_for(const QueuePairOptions& options, const Limits& limits) noexcept;

  Sizes region_bytes_;
  DmaMemory memory_;
};

}  // namespace manaq::driver
