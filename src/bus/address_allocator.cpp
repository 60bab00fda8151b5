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
  free.bytes > bytes ? replace(free, {free.address + bytes, free.bytes - bytes}) : remove(free);
  return {free.address, bytes};
}

void AddressAllocator::give_back(Extent extent) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto next = by_address_.lower_bound(extent.address);
  const auto listed = [](auto entry) { return Extent{entry->first, entry->second}; };
  const Extent before = next != by_address_.begin() ? listed(std::prev(next)) : Extent{};
  const Extent after = next != by_address_.end() ? listed(next) : Extent{};
  const bool joins_before = before.bytes != 0 && before.address + before.bytes == extent.address;
  const bool joins_after = after.address == extent.address + extent.bytes;
  if (joins_after) extent.bytes += after.bytes;
  if (joins_before) {
    if (joins_after) remove(after);
    return replace(before, {before.address, before.bytes + extent.bytes});
  }
  if (joins_after) return replace(after, extent);
  try {
    list(extent);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only these addresses are lost
  }
}

void AddressAllocator::replace(Extent old, Extent with) noexcept {
  auto by_address = by_address_.extract(old.address);
  auto by_size = by_size_.extract({old.bytes, old.address});
  by_address.key() = with.address;
  by_address.mapped() = with.bytes;
  by_size.value() = {with.bytes, with.address};
  by_address_.insert(std::move(by_address));
  by_size_.insert(std::move(by_size));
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
