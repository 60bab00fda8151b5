#pragma once

#include <atomic>
#include <cstdint>
#include <new>

#include "base/immovable.hpp"
#include "verbs/libc.hpp"
#include "verbs/pinning/range.hpp"

namespace manaq::verbs {

// What the regions need of each page. Only `first_pinned` may run beside a change: it takes no
// lock, since every `free` asks it. So the table's own pages are never unmapped.
class PageTable : Immovable {
 public:
  struct State {
    std::uint32_t writers = 0;    // the regions that the device may write
    std::uint8_t protection = 0;  // what the program has asked for, if `is_less_protected`
    bool is_less_protected = false;
    bool is_set_aside = false;  // so it is ours to unmap
  };
  struct Page {
    std::atomic<std::uint32_t> pins;
    State state;
  };

  // Both throw std::bad_alloc.
  PageTable() : leaves_(zeroed<std::atomic<Page*>>()) {}
  void reserve(Range pages) {
    for (std::uintptr_t at = pages.begin; at < pages.end; at = next_leaf(at)) {
      if (leaf_of(at) == nullptr) leaf_of(at) = zeroed<Page>();
    }
  }

  // Of an address that has been reserved.
  [[nodiscard]] Page& operator[](std::uintptr_t address) const noexcept {
    return leaf_of(address).load()[address / kPageBytes % kFanOut];
  }

  // The first page of the range that a region lies in, or 0.
  [[nodiscard]] std::uintptr_t first_pinned(Range range) const noexcept {
    const std::uintptr_t end = std::min(range.end, kFanOut * kLeafBytes);
    for (std::uintptr_t at = round_down(range.begin, kPageBytes); at < end;) {
      const Page* leaf = leaf_of(at).load(std::memory_order_acquire);
      if (leaf != nullptr && leaf[at / kPageBytes % kFanOut].pins != 0) return at;
      at = leaf != nullptr ? at + kPageBytes : next_leaf(at);
    }
    return 0;
  }

  // The pinned pages from that one on, for as long as `key` says the same of them.
  template <class Key>
  [[nodiscard]] Range first_run(Range pages, Key key) const noexcept {
    const std::uintptr_t begin = first_pinned(pages);
    if (begin == 0) return {pages.end, pages.end};
    std::uintptr_t end = begin + kPageBytes;
    while (end < pages.end && first_pinned({end, end + 1}) != 0 &&
           key((*this)[end]) == key((*this)[begin]))
      end += kPageBytes;
    return {begin, end};
  }

 private:
  static constexpr std::uintptr_t kFanOut = 1U << 18;  // two levels cover 48 bits
  static constexpr std::uintptr_t kLeafBytes = kFanOut * kPageBytes;

  template <class Entry>
  static Entry* zeroed() {
    std::byte* entries = libc::map_anonymous(kFanOut * sizeof(Entry));
    if (entries == nullptr) throw std::bad_alloc();
    return reinterpret_cast<Entry*>(entries);
  }
  static std::uintptr_t next_leaf(std::uintptr_t address) noexcept {
    return round_down(address, kLeafBytes) + kLeafBytes;
  }
  [[nodiscard]] std::atomic<Page*>& leaf_of(std::uintptr_t address) const noexcept {
    return leaves_[address / kLeafBytes % kFanOut];
  }

  std::atomic<Page*>* leaves_;
};

}  // namespace manaq::verbs
