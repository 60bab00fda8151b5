#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "driver/gdma/function.hpp"
#include "driver/objects/dma_memory.hpp"

namespace manaq::driver {

// A DMA region: a list of pages that the device has been given. The command that builds a queue or
// an MR on it takes it over; if that fails, it is destroyed with this.
class Region {
 public:
  Region(Function& function, const DmaMemory& memory, std::span<const std::byte> part,
         std::uint64_t page_bytes = kPageBytes);

  [[nodiscard]] hw::RegionHandle handle() const noexcept { return (*held_)->region; }
  void taken_over() noexcept { held_->taken_over(); }

 private:
  std::optional<Held<hw::DestroyRegion>> held_;
};

// The largest page size that describes the memory of an MR. Runs must meet at page boundaries, and
// the MR's address, if it has one, must lie in its page as its bus address does.
// Linux: ib_umem_find_best_pgsz.
[[nodiscard]] std::uint64_t best_page_bytes(const DmaMemory& memory,
                                            std::span<const std::byte> part,
                                            std::optional<std::uint64_t> iova);

}  // namespace manaq::driver
