#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>

#include "base/immovable.hpp"
#include "softnic/memory/dma_space.hpp"
#include "softnic/memory/small_vector.hpp"

namespace manaq::softnic {

// A list of pages from the driver, under a ring or an MR.
//
// It keeps pointers for the data path, which then needs no page-table walk. If the driver unmaps a
// page that is still in use, they are revoked: an MR then faults, and a ring goes dead.
class DmaRegion : Immovable {
 public:
  struct Layout {
    std::uint64_t bytes;
    std::uint64_t first_page_offset;
    std::uint64_t page_bytes;
  };

  DmaRegion(DmaSpace& space, const Layout& shape) noexcept : space_(space), shape_(shape) {}
  ~DmaRegion();

  [[nodiscard]] const Layout& shape() const noexcept { return shape_; }
  [[nodiscard]] std::uint64_t pages_missing() const noexcept;
  void add_page(std::uint64_t address) { pages_.push_back(address); }

  // Both throw CommandError unless the list is whole and mapped for the access.
  void open_as_ring(std::uint32_t bytes, DmaAccess access);
  void open_as_memory(DmaAccess access);
  // Of each that has a page which is no longer mapped.
  static void revoke_unmapped(DmaSpace& space) noexcept;
  // Of memory: `pages` now lie at `to`.
  void relocate(std::span<const std::byte> pages, std::byte* to) noexcept;

  // Of a ring: one pointer for each 4 KiB.
  [[nodiscard]] std::byte* const* ring_pages() const noexcept { return ring_pages_.all().data(); }
  // Of memory, if it lies in one piece here; else null.
  [[nodiscard]] std::byte* direct() const noexcept { return direct_; }

  [[nodiscard]] std::uint64_t bus_address(std::uint64_t offset) const noexcept;

  // The way for memory in any shape. False on a page that is not mapped.
  [[nodiscard]] bool read(std::uint64_t offset, std::span<std::byte> to) const noexcept;
  [[nodiscard]] bool write(std::uint64_t offset, std::span<const std::byte> from) const noexcept;

 private:
  template <class Visitor>
  bool for_each_piece(std::uint64_t offset, std::uint64_t bytes, std::uint64_t unit,
                      Visitor visit) const;
  template <class Visitor>
  bool for_each_pinned_page(Visitor visit) const;
  void pin();
  void unpin() noexcept;
  void revoke_if_unmapped() noexcept;

  std::byte* direct_ = nullptr;
  DmaSpace& space_;
  Layout shape_;
  std::optional<std::uint32_t> place_;  // among the pinners
  SmallVector<std::uint64_t> pages_;
  SmallVector<std::byte*> ring_pages_;
  std::unique_ptr<std::array<std::byte, kPageBytes>> dead_page_;
};

}  // namespace manaq::softnic
