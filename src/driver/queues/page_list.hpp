#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "base/bytes.hpp"
#include "driver/queues/rights.hpp"
#include "hw/memory_queue.hpp"

namespace manaq::queues {

// Writes what the WQE of a fast registration points at, into a page.
class PageList {
 public:
  explicit PageList(std::span<std::byte> memory) noexcept : memory_(memory) {}

  void add(std::uint64_t bus_address) noexcept {
    store(&memory_[pages_++ * sizeof bus_address], bus_address | Block::kPagePresent);
  }

  // Returns how many bytes it all takes.
  [[nodiscard]] std::uint32_t finish(std::uint64_t address, std::uint64_t bytes, unsigned access,
                                     std::uint32_t page_type = 0) const noexcept {
    const std::uint32_t rights = rights_of(access) | hw::may_invalidate | hw::fast_registered;
    const std::uint32_t offset = Block::offset_after(pages_);
    store(&memory_[offset],
          Block{.options = Block::PageType::with(page_type) | Block::Rights::with(rights) |
                           Block::Addressing::with(Block::kVirtualAddresses),
                .address = address,
                .bytes = bytes});
    return offset + sizeof(Block);
  }

 private:
  using Block = hw::FastRegistration;

  std::span<std::byte> memory_;
  std::uint32_t pages_ = 0;
};

}  // namespace manaq::queues
