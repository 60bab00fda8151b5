#include "bus/vfio_user/private_memory.hpp"

#include <algorithm>

namespace manaq::bus::vfio_user {

void PrivateMemory::add(std::uint64_t address, std::span<std::byte> pages, DmaAccess access) {
  const std::scoped_lock lock(mutex_);
  mappings_.emplace(address, Mapping{pages, access});
}

void PrivateMemory::remove(std::uint64_t address) noexcept {
  const std::scoped_lock lock(mutex_);
  mappings_.erase(address);
}

void PrivateMemory::clear() noexcept {
  const std::scoped_lock lock(mutex_);
  mappings_.clear();
}

std::byte* PrivateMemory::find(Extent range, DmaAccess access) const noexcept {
  const auto found = mappings_.lower_bound(range.address);
  if (found == mappings_.end()) return nullptr;
  const auto& [pages, allowed] = found->second;
  const std::uint64_t offset = range.address - found->first;
  if (offset >= pages.size() || range.bytes > pages.size() - offset) return nullptr;
  return access == DmaAccess::read || access == allowed ? &pages[offset] : nullptr;
}

bool PrivateMemory::read(std::uint64_t address, std::span<std::byte> to) noexcept {
  const std::scoped_lock lock(mutex_);
  const std::byte* from = find({address, to.size()}, DmaAccess::read);
  if (from != nullptr) std::copy_n(from, to.size(), to.begin());
  return from != nullptr;
}

bool PrivateMemory::write(std::uint64_t address, std::span<const std::byte> from) noexcept {
  const std::scoped_lock lock(mutex_);
  std::byte* to = find({address, from.size()}, DmaAccess::read_write);
  if (to != nullptr) std::ranges::copy(from, to);
  return to != nullptr;
}

}  // namespace manaq::bus::vfio_user
