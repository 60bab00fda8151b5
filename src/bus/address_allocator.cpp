#include "bus/address_allocator.hpp"

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace manaq::bus {

AddressAllocator::Range::Range(AddressAllocator& allocator, std::span<const std::byte> pages)
    : allocator_(allocator) {
  const std::uint64_t unit = pages.size() >= kHugePageBytes ? kHugePageBytes : kPageBytes;
  taken_ = allocator.take(pages.size() + unit - kPageBytes);
  used_ = {taken_.address + (address_of(pages.data()) - taken_.address) % unit, pages.size()};
}

Extent AddressAllocator::take(std::uint64_t bytes) {
  const std::scoped_lock lock(mutex_);
  const auto best = by_size_.lower_bound({bytes, 0});
  if (best == by_size_.end()) {
    throw Error(std::errc::not_enough_memory, {.action = fmt::format("map {} bytes for DMA", bytes),
                                               .cause = "the device's address space is full"});
  }
  const Extent free{best->second, best->first};
  if (free.bytes > bytes) list({free.address + bytes, free.bytes - bytes});
  remove(free);
  return {free.address, bytes};
}

void AddressAllocator::give_back(Extent extent) noexcept {
  const std::scoped_lock lock(mutex_);
  if (const auto after = by_address_.find(extent.address + extent.bytes);
      after != by_address_.end()) {
    extent.bytes += after->second;
    remove({after->first, after->second});
  }
  if (auto before = by_address_.lower_bound(extent.address); before != by_address_.begin()) {
    --before;
    if (before->first + before->second == extent.address) {
      extent = {before->first, before->second + extent.bytes};
      remove({before->first, before->second});
    }
  }
  try {
    list(extent);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only addresses are lost
  }
}

// In both lists or in neither.
void AddressAllocator::list(Extent extent) {
  auto by_address = decltype(by_address_){{extent.address, extent.bytes}};
  by_size_.emplace(extent.bytes, extent.address);
  by_address_.merge(by_address);
}

void AddressAllocator::remove(Extent extent) noexcept {
  by_address_.erase(extent.address);
  by_size_.erase({extent.bytes, extent.address});
}

}  // namespace manaq::bus
