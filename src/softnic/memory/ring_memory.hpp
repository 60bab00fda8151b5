#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <span>

#include "base/bytes.hpp"
#include "hw/wqe.hpp"
#include "softnic/memory/dma_region.hpp"

namespace manaq::softnic {

// A ring in the driver's memory, whose pages may lie anywhere.
class RingMemory {
 public:
  RingMemory() = default;
  // The ring is the largest power of two within the region. Throws CommandError.
  RingMemory(std::shared_ptr<DmaRegion> region, std::uint64_t max_bytes, DmaAccess access);
  // One in the adapter's own memory, of at most a page. `start` outlives it.
  RingMemory(std::byte* const* start, std::uint32_t bytes) noexcept
      : pages_(start), mask_(bytes - 1) {}

  [[nodiscard]] std::uint32_t bytes() const noexcept { return mask_ + 1; }
  [[nodiscard]] std::byte* at(std::uint32_t position) const noexcept {
    const std::uint32_t offset = position & mask_;
    return pages_[offset / kPageBytes] + offset % kPageBytes;
  }

 private:
  std::byte* const* pages_ = nullptr;
  std::shared_ptr<DmaRegion> region_;
  std::uint32_t mask_ = 0;
};

// The SGEs of a WQE, where they lie.
struct SgeList {
  const RingMemory* ring = nullptr;
  std::uint32_t position = 0;
  std::uint32_t count = 0;

  [[nodiscard]] hw::Sge operator[](std::uint32_t index) const noexcept {
    return load<hw::Sge>(ring->at(position + hw::kSgeBytes * index));
  }
  [[nodiscard]] SgeList without_first() const noexcept {
    return {ring, position + hw::kSgeBytes, count - 1};
  }
  // Of a direct list: its bytes from `offset` on.
  void read_direct(std::uint32_t offset, std::span<std::byte> to) const noexcept {
    for (std::uint32_t at = position + offset; !to.empty();) {
      const std::size_t piece = std::min(to.size(), kPageBytes - at % kPageBytes);
      std::memcpy(to.data(), ring->at(at), piece);
      to = to.subspan(piece);
      at += static_cast<std::uint32_t>(piece);
    }
  }
  [[nodiscard]] std::uint32_t direct_length(const hw::WqeHeader& header) const noexcept {
    return (count - 1) * hw::kSgeBytes +
           std::min(hw::wqe::LastBytes::of(header.padding), hw::kSgeBytes);
  }
  // A list has at least one SGE.
  [[nodiscard]] std::uint64_t length() const noexcept {
    std::uint64_t total = (*this)[0].length;
    for (std::uint32_t i = 1; i < count; ++i) total += (*this)[i].length;
    return total;
  }
};

}  // namespace manaq::softnic
