#include "softnic/function/keys.hpp"

#include <sys/random.h>

#include "softnic/function/refusal.hpp"

namespace manaq::softnic {

void KeyTable::add(MemoryRegion& region) {
  do {
    require(getrandom(&region.key, sizeof region.key, 0) == sizeof region.key,
            "there is no randomness for a key");
  } while (region.key == 0 || slots_[slot_of(region.key)] != nullptr);
  slots_[slot_of(region.key)] = &region;
}

Denial Memory::check(const SgeList& list, hw::Right right) const noexcept {
  for (std::uint32_t i = 0; i < list.count; ++i) {
    if (const Denial denial = check(list[i], right); denial != Denial::none) return denial;
  }
  return Denial::none;
}

bool Memory::copy_by_page(const MemoryRegion& region, std::uint64_t at,
                          std::span<std::byte> to) const noexcept {
  return region.pages != nullptr ? region.pages->read(at, to) : space_.read(at, to);
}

bool Memory::copy_by_page(const MemoryRegion& region, std::uint64_t at,
                          std::span<const std::byte> from) const noexcept {
  return region.pages != nullptr ? region.pages->write(at, from) : space_.write(at, from);
}

}  // namespace manaq::softnic
