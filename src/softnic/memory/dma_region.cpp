#include "softnic/memory/dma_region.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "softnic/memory/command_error.hpp"

namespace manaq::softnic {

DmaRegion::~DmaRegion() { unpin(); }

std::uint64_t DmaRegion::pages_missing() const noexcept {
  return round_up(shape_.first_page_offset + shape_.bytes, shape_.page_bytes) / shape_.page_bytes -
         pages_.all().size();
}

std::uint64_t DmaRegion::bus_address(std::uint64_t offset) const noexcept {
  const std::uint64_t at = shape_.first_page_offset + offset;
  return pages_.all()[at >> std::countr_zero(shape_.page_bytes)] + (at & (shape_.page_bytes - 1));
}

// Cuts a range at multiples of `unit`. Calls `visit` with each piece's bus address, how far into
// the range it is, and its length, for as long as that returns true.
template <class Visitor>
bool DmaRegion::for_each_piece(std::uint64_t offset, std::uint64_t bytes, std::uint64_t unit,
                               Visitor visit) const {
  for (std::uint64_t done = 0; done < bytes;) {
    const std::uint64_t address = bus_address(offset + done);
    const std::uint64_t piece = std::min(bytes - done, unit - (address & (unit - 1)));
    if (!visit(address, done, piece)) return false;
    done += piece;
  }
  return true;
}

void DmaRegion::open_as_ring(std::uint32_t bytes, DmaAccess access) {
  require(pages_missing() == 0, "the region's page list is not whole");
  require(shape_.first_page_offset % kPageBytes == 0, "a ring must start on a page");
  unpin();  // of a create that failed later on
  ring_pages_.clear();
  for (std::uint32_t offset = 0; offset < bytes; offset += kPageBytes) {
    require(!space_.is_remote(bus_address(offset), access), "a ring must lie in shared memory");
    std::byte* const page = space_.find(bus_address(offset), access);
    require(page != nullptr, "a page of the ring is not mapped");
    ring_pages_.push_back(page);
  }
  pin();
}

void DmaRegion::open_as_memory(DmaAccess access) {
  require(pages_missing() == 0, "the region's page list is not whole");
  std::byte* const first = space_.find(bus_address(0), access);
  bool one_piece = true;
  require(for_each_piece(0, shape_.bytes, kPageBytes,
                         [&](std::uint64_t address, std::uint64_t done, std::uint64_t) {
                           const std::byte* found = space_.find(address, access);
                           one_piece = one_piece && found != nullptr &&
                                       address_of(found) == address_of(first) + done;
                           return found != nullptr || space_.is_remote(address, access);
                         }),
          "a page of the memory is not mapped for that access");
  unpin();
  ring_pages_.clear();
  if (!one_piece) return;
  pin();
  direct_ = first;
}

template <class Visitor>
bool DmaRegion::for_each_pinned_page(Visitor visit) const {
  const std::size_t ring_bytes = ring_pages_.all().size() * kPageBytes;
  return for_each_piece(
      0, ring_bytes != 0 ? ring_bytes : shape_.bytes, kPageBytes,
      [&](std::uint64_t address, std::uint64_t, std::uint64_t) { return visit(address); });
}

void DmaRegion::pin() {
  space_.pinners.push_back(this);
  place_ = static_cast<std::uint32_t>(space_.pinners.size() - 1);
  for_each_pinned_page([&](std::uint64_t address) {
    space_.pin(address);
    return true;
  });
}

void DmaRegion::unpin() noexcept {
  if (!place_) return;
  DmaRegion* const last = space_.pinners.back();
  last->place_ = place_;
  space_.pinners[*place_] = last;
  space_.pinners.pop_back();
  place_.reset();
  for_each_pinned_page([&](std::uint64_t address) {
    space_.unpin(address);
    return true;
  });
  direct_ = nullptr;
}

// From the end, since the last takes the place of one that leaves.
void DmaRegion::revoke_unmapped(DmaSpace& space) noexcept {
  for (std::size_t place = space.pinners.size(); place-- != 0;)
    space.pinners[place]->revoke_if_unmapped();
}

void DmaRegion::revoke_if_unmapped() noexcept {
  if (for_each_pinned_page(
          [&](std::uint64_t address) { return space_.find(address, DmaAccess::read) != nullptr; }))
    return;
  unpin();
  if (ring_pages_.all().empty()) return;
  dead_page_ = std::make_unique<std::array<std::byte, kPageBytes>>();
  std::ranges::fill(ring_pages_.all(), dead_page_->data());
}

void DmaRegion::relocate(std::span<const std::byte> pages, std::byte* to) noexcept {
  const std::uintptr_t from = address_of(pages.data());
  const std::uintptr_t first = address_of(direct_);
  if (direct_ == nullptr || first >= from + pages.size() || first + shape_.bytes <= from) return;
  const bool is_whole = first >= from && first + shape_.bytes <= from + pages.size();
  direct_ = is_whole ? to + (first - from) : nullptr;
}

bool DmaRegion::read(std::uint64_t offset, std::span<std::byte> to) const noexcept {
  return for_each_piece(offset, to.size(), shape_.page_bytes,
                        [&](std::uint64_t address, std::uint64_t done, std::uint64_t piece) {
                          return space_.read(address, to.subspan(done, piece));
                        });
}

bool DmaRegion::write(std::uint64_t offset, std::span<const std::byte> from) const noexcept {
  return for_each_piece(offset, from.size(), shape_.page_bytes,
                        [&](std::uint64_t address, std::uint64_t done, std::uint64_t piece) {
                          return space_.write(address, from.subspan(done, piece));
                        });
}

}  // namespace manaq::softnic
