#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <utility>

#include "base/immovable.hpp"
#include "bus/bus.hpp"

namespace manaq::bus {

// Gives out the addresses behind an IOMMU. Any thread may use it.
class AddressAllocator : Immovable {
 public:
  explicit AddressAllocator(Extent space) { list(space); }

  // Addresses for some pages, for as long as this lives. Those for large memory lie in their huge
  // pages as the memory does, so that a short page list describes it.
  class Range : Immovable {
   public:
    Range(AddressAllocator& allocator, std::span<const std::byte> pages);
    ~Range() { allocator_.give_back(taken_); }

    [[nodiscard]] const Extent& extent() const noexcept { return used_; }

   private:
    AddressAllocator& allocator_;
    Extent taken_{};
    Extent used_{};
  };

 private:
  [[nodiscard]] Extent take(std::uint64_t bytes);
  void give_back(Extent extent) noexcept;
  void list(Extent extent);
  void replace(Extent old, Extent with) noexcept;
  void remove(Extent extent) noexcept;

  std::mutex mutex_;
  // The free ranges: address to length, and the reverse.
  std::map<std::uint64_t, std::uint64_t> by_address_;
  std::set<std::pair<std::uint64_t, std::uint64_t>> by_size_;
};

}  // namespace manaq::bus
