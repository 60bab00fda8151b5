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
  if (free.bytes > bytes) {
    by_address_.emplace(free.address + bytes, free.bytes - bytes);
    by_size_.emplace(free.bytes - bytes, free.address + bytes);
  }
  remove(free);
  return {free.address, bytes};
}

void AddressAllocator::give_back(Extent extent) {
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
  by_address_.emplace(extent.address, extent.bytes);
  by_size_.emplace(extent.bytes, extent.address);
}

void AddressAllocator::remove(Extent extent) noexcept {
  by_address_.erase(extent.address);
  by_size_.erase({extent.bytes, extent.address});
}

}  // namespace manaq::bus
