#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <unordered_set>
#include <utility>
#include <vector>

#include "base/immovable.hpp"
#include "base/opaque.hpp"
#include "base/random.hpp"
#include "hw/faults.hpp"
#include "hw/gdma_commands.hpp"
#include "hw/memory_queue.hpp"
#include "softnic/memory/dma_region.hpp"
#include "softnic/memory/dynamic_key.hpp"
#include "softnic/memory/ring_memory.hpp"
#include "softnic/memory/sparse_array.hpp"

namespace manaq::softnic {

struct ProtectionDomain {
  bool allows_bus_addresses;
};

struct MemoryRegion {
  std::uint32_t key = 0;
  std::uint32_t rights = 0;
  std::uint64_t start = 0;
  std::uint64_t bytes = 0;
  std::shared_ptr<const ProtectionDomain> domain;
  std::shared_ptr<DmaRegion> pages;  // null if its addresses are bus addresses
  // Of a fast region or a window. It has no `domain` here, so the usual checks pass it by.
  std::shared_ptr<DynamicKey> dynamic_key = {};
};

// The MRs by key. The data path reads it with no lock.
//
// Bits 23:8 of a key are its slot. The slot and the other bits are random, so that a key says
// nothing about the next, and a stale one is unlikely to come back.
class KeyTable : Immovable {
 public:
  // Sets the region's key.
  void add(MemoryRegion& region, const Random& random);
  // The region is in use until the read sections under way are over.
  void remove(const MemoryRegion& region) noexcept {
    slots_[slot_of(region.key)] = nullptr;
    windows_.erase(region.dynamic_key.get());
  }
  // While no engine runs.
  void swap_keys(MemoryRegion& one, MemoryRegion& other) noexcept {
    std::swap(one.key, other.key);
    for (const MemoryRegion* region : {&one, &other}) slots_[slot_of(region->key)] = region;
  }

  [[nodiscard]] const MemoryRegion* find(std::uint32_t key) const noexcept {
    const MemoryRegion* region = slots_[slot_of(key)].load(std::memory_order_acquire);
    return region != nullptr && region->key == key ? region : nullptr;
  }

  // Whichever variant of its key this is.
  [[nodiscard]] DynamicKey* find_dynamic_key(std::uint32_t key) const noexcept {
    const MemoryRegion* region = slots_[slot_of(key)].load(std::memory_order_acquire);
    const bool matches = region != nullptr && (region->key ^ key) <= hw::KeyVariant::kMask;
    return matches ? region->dynamic_key.get() : nullptr;
  }

  // These two need the function's lock. The first invalidates those of type 2 that were bound
  // through it.
  void end_windows_of(std::uint64_t connection) const noexcept;
  [[nodiscard]] std::size_t count_windows(const MemoryRegion& bound_to) const noexcept;

 private:
  static constexpr std::size_t kSlots = 1U << 16;
  static_assert(kMaxMrs < kSlots);
  static std::size_t slot_of(std::uint32_t key) noexcept { return (key >> 8) % kSlots; }

  SparseArray<std::atomic<const MemoryRegion*>, kSlots> slots_;
  std::unordered_set<DynamicKey*> windows_;
};

enum class AccessError : std::uint8_t { none, key, rights, range };

// The memory that a queue pair can reach. Every access is checked anew, since an MR can go away in
// the middle of a message. An SGE of no length is never checked.
class Memory : Immovable {
 public:
  Memory(const KeyTable& keys, const DmaSpace& space,
         std::shared_ptr<const ProtectionDomain> domain) noexcept
      : keys_(keys), space_(space), domain_(std::move(domain)) {
    renew();
  }

  ~Memory() { renew(); }

  // Invalidates the windows of type 2 that were bound through it.
  void renew() noexcept;

  [[nodiscard]] AccessError check(const hw::Sge& sge, hw::Right right) const noexcept {
    const MemoryRegion* region = nullptr;
    const AccessError error = sge.length == 0 ? AccessError::none : find(sge, right, region);
    return error != AccessError::key ? error
                                     : copy_by_dynamic_key(sge, right, 0, std::span<std::byte>());
  }
  [[nodiscard]] AccessError check(const SgeList& list, hw::Right right) const noexcept;

  // `Bytes` is a span: of const bytes to write them, and of mutable bytes to read into them. They
  // lie within the SGE from `offset` on; all of the SGE is checked.
  template <class Bytes>
  [[nodiscard]] AccessError copy(const hw::Sge& sge, hw::Right right, std::uint32_t offset,
                                 Bytes bytes) const noexcept {
    if (bytes.empty()) [[unlikely]]
      return AccessError::none;
    const MemoryRegion* region = nullptr;
    if (const AccessError error = find(sge, right, region); error != AccessError::none)
        [[unlikely]] {
      if (error != AccessError::key) return error;
      const hw::Sge apart{opaque(sge.address), opaque(sge.key), opaque(sge.length)};
      return copy_by_dynamic_key(apart, right, offset, bytes);
    }
    const std::uint64_t at = sge.address - region->start + offset;
    std::byte* direct = region->pages != nullptr ? region->pages->direct() : nullptr;
    if (direct == nullptr) [[unlikely]]
      return copy_by_page(*region, at, bytes) ? AccessError::none : AccessError::range;
    if constexpr (std::is_const_v<typename Bytes::element_type>) {
      place(direct + at, bytes, right);
    } else {
      std::memcpy(bytes.data(), direct + at, bytes.size());
    }
    return AccessError::none;
  }

  // The same for the bytes of a list, which has at least one SGE, from `offset` on.
  template <class Bytes>
  [[nodiscard]] AccessError copy(const SgeList& list, hw::Right right, std::uint32_t offset,
                                 Bytes bytes) const noexcept {
    const hw::Sge first = list[0];
    if (offset + bytes.size() <= first.length) [[likely]]
      return copy(first, right, offset, bytes);
    return copy_across(list, right, offset, bytes);
  }

  // Where `copy` would read those bytes, if it would read them in one piece; else null.
  [[nodiscard]] const std::byte* locate(const hw::Sge& sge, hw::Right right, std::uint32_t offset,
                                        std::size_t bytes) const noexcept {
    const MemoryRegion* region = nullptr;
    if (offset + bytes > sge.length || find(sge, right, region) != AccessError::none)
      return nullptr;
    const std::byte* direct = region->pages != nullptr ? region->pages->direct() : nullptr;
    return direct != nullptr ? direct + (sge.address - region->start + offset) : nullptr;
  }
  [[nodiscard]] const std::byte* locate(const SgeList& list, hw::Right right, std::uint32_t offset,
                                        std::size_t bytes) const noexcept {
    return locate(list[0], right, offset, bytes);
  }

  // What an atomic does to a word.
  struct Update {
    std::uint64_t swap_or_add;
    std::optional<std::uint64_t> compare;  // none to add
  };
  // The SGE names one aligned word. `before` gets what it held.
  [[nodiscard]] AccessError update(const hw::Sge& sge, const Update& update,
                                   std::uint64_t& before) const noexcept;

  // keys_changes.cpp: what memory WQEs do. `list` names the payload of a fast registration.
  [[nodiscard]] hw::Fault register_pages(std::uint32_t key, const hw::Sge& list) const noexcept;
  [[nodiscard]] hw::Fault bind(std::uint32_t key, std::uint32_t rights,
                               const hw::Sge& range) const noexcept;
  [[nodiscard]] hw::Fault invalidate_locally(std::uint32_t key) const noexcept;
  // For a peer, which must name the very key.
  [[nodiscard]] hw::Fault invalidate(std::uint32_t key) const noexcept;

 private:
  // Checks an SGE of any kind of key, and calls `visit` with the bus address of each piece of the
  // `bytes` from `offset` on, how far into them it is, and its length.
  template <class Visitor>
  [[nodiscard]] AccessError reach(const hw::Sge& sge, hw::Right right, std::uint32_t offset,
                                  std::size_t bytes, Visitor visit) const noexcept;
  [[nodiscard, gnu::noinline]] AccessError copy_by_dynamic_key(
      hw::Sge sge, hw::Right right, std::uint32_t offset, std::span<std::byte> to) const noexcept;
  [[nodiscard, gnu::noinline]] AccessError copy_by_dynamic_key(
      hw::Sge sge, hw::Right right, std::uint32_t offset,
      std::span<const std::byte> from) const noexcept;
  // Sets `fault` if there is none in this domain.
  [[nodiscard]] DynamicKey* find_dynamic_key(std::uint32_t key, hw::Fault& fault) const noexcept;

  template <class Bytes>
  [[nodiscard, gnu::noinline]] AccessError copy_across(SgeList list, hw::Right right,
                                                       std::uint32_t offset,
                                                       Bytes bytes) const noexcept {
    for (std::uint32_t i = 0; !bytes.empty(); ++i) {
      if (i == list.count) [[unlikely]]
        return AccessError::range;
      const hw::Sge sge = list[i];
      if (offset >= sge.length) {
        offset -= sge.length;
        continue;
      }
      const Bytes part = bytes.first(std::min<std::size_t>(bytes.size(), sge.length - offset));
      if (const AccessError error = copy(sge, right, offset, part); error != AccessError::none)
        return error;
      bytes = bytes.subspan(part.size());
      offset = 0;
    }
    return AccessError::none;
  }

  // Programs wait for a WRITE by polling its last byte, so that one lands last.
  static void place(std::byte* to, std::span<const std::byte> from, hw::Right right) noexcept {
    const std::size_t unordered = from.size() - (right == hw::remote_write ? 1 : 0);
    std::memcpy(to, from.data(), unordered);
    if (unordered != from.size())
      std::atomic_ref(to[unordered]).store(from.back(), std::memory_order_release);
  }

  [[nodiscard]] AccessError find(const hw::Sge& sge, hw::Right right,
                                 const MemoryRegion*& region) const noexcept {
    region = keys_.find(sge.key);
    if (region == nullptr || region->domain != domain_) [[unlikely]]
      return AccessError::key;
    if ((region->rights & right) == 0) [[unlikely]]
      return AccessError::rights;
    const std::uint64_t at = sge.address - region->start;
    if (at > region->bytes || sge.length > region->bytes - at) [[unlikely]]
      return AccessError::range;
    return AccessError::none;
  }

  [[nodiscard]] bool copy_by_page(const MemoryRegion& region, std::uint64_t at,
                                  std::span<std::byte> to) const noexcept;
  [[nodiscard]] bool copy_by_page(const MemoryRegion& region, std::uint64_t at,
                                  std::span<const std::byte> from) const noexcept;

  const KeyTable& keys_;
  const DmaSpace& space_;
  std::shared_ptr<const ProtectionDomain> domain_;
  std::uint64_t connection_ = 0;  // never used again
  mutable bool has_bound_ = false;
};

}  // namespace manaq::softnic
