#pragma once

#include <array>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/bytes.hpp"
#include "base/immovable.hpp"
#include "bus/bus.hpp"
#include "softnic/memory/rcu.hpp"

namespace manaq::softnic {

using bus::DmaAccess;
class DmaRegion;

// Memory that is not in this process. Each transfer lies within one page, and may take long.
class RemoteMemory : Immovable {
 public:
  virtual ~RemoteMemory() = default;
  [[nodiscard]] virtual bool allows(std::uint64_t address, DmaAccess access) const noexcept = 0;
  [[nodiscard]] virtual bool read(std::uint64_t address, std::span<std::byte> to) noexcept = 0;
  [[nodiscard]] virtual bool write(std::uint64_t address,
                                   std::span<const std::byte> from) noexcept = 0;
};

// The adapter's IOMMU: a page table from bus addresses to this process's memory. The data path
// reads it with no lock; all else is for the one thread that holds the function.
class DmaSpace : Immovable {
 public:
  static constexpr std::uint64_t kBytes = std::uint64_t{1} << 48;

  explicit DmaSpace(const Rcu& rcu) noexcept : rcu_(rcu) {}
  ~DmaSpace();

  // Both take whole pages below kBytes. A new mapping needs its range to be free.
  [[nodiscard]] bool map(std::uint64_t address, std::span<std::byte> memory, DmaAccess access);
  // Calls `revoke` if someone has pinned a page of the range. On return, nobody uses the range.
  template <class Revoke>
  void unmap(std::uint64_t address, std::uint64_t bytes, Revoke revoke) {
    std::vector<std::unique_ptr<Leaf>> emptied;
    if (clear(address, bytes, emptied)) revoke();
    rcu_.synchronize();
  }

  // What was mapped from `pages` now lies at `to`. No turn may be under way.
  void relocate(std::span<const std::byte> pages, const std::byte* to) noexcept;

  // Null unless the byte is mapped for that access. The pointer is good to the end of its page.
  [[nodiscard]] std::byte* find(std::uint64_t address, DmaAccess access) const noexcept {
    const Leaf* leaf = leaf_of(address);
    if (leaf == nullptr) return nullptr;
    const std::uintptr_t entry = leaf->entries[slot(address, 0)].load(std::memory_order_acquire);
    if ((entry & (access == DmaAccess::read ? kReadable : kWritable)) == 0) return nullptr;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): an entry is a pointer with flags
    return reinterpret_cast<std::byte*>(round_down(entry, kPageBytes)) + address % kPageBytes;
  }

  // What `find` does not find may lie there.
  void fall_back_on(RemoteMemory* remote) noexcept { remote_ = remote; }
  [[nodiscard]] bool is_remote(std::uint64_t address, DmaAccess access) const noexcept {
    return remote_ != nullptr && remote_->allows(address, access);
  }

  // False if a page is neither mapped nor remote for it.
  [[nodiscard]] bool read(std::uint64_t address, std::span<std::byte> to) const noexcept;
  [[nodiscard]] bool write(std::uint64_t address, std::span<const std::byte> from) const noexcept;

  // Whoever keeps a pointer from `find` pins its page, so that unmapping it is noticed.
  void pin(std::uint64_t address) noexcept { ++leaf_of(address)->pins[slot(address, 0)]; }
  void unpin(std::uint64_t address) noexcept;

  [[nodiscard]] std::uint64_t mapped_pages() const noexcept { return mapped_pages_; }

  std::vector<DmaRegion*> pinners;  // each keeps its own entry

 private:
  static constexpr std::size_t kFanOut = 4096;
  static constexpr std::uintptr_t kReadable = 1;
  static constexpr std::uintptr_t kWritable = 2;

  struct Leaf {
    std::array<std::atomic<std::uintptr_t>, kFanOut> entries{};
    std::array<std::uint32_t, kFanOut> pins{};
    std::size_t used = 0;
  };
  using Branch = std::array<std::atomic<Leaf*>, kFanOut>;

  static std::size_t slot(std::uint64_t address, unsigned level) noexcept {
    return (address >> 12 * (level + 1)) % kFanOut;
  }
  [[nodiscard]] Leaf* leaf_of(std::uint64_t address) const noexcept {
    if (address >= kBytes) return nullptr;
    const Branch* branch = root_[slot(address, 2)].load(std::memory_order_acquire);
    return branch != nullptr ? (*branch)[slot(address, 1)].load(std::memory_order_acquire)
                             : nullptr;
  }
  Leaf& make_leaf(std::uint64_t address);
  bool clear(std::uint64_t address, std::uint64_t bytes,
             std::vector<std::unique_ptr<Leaf>>& emptied);

  const Rcu& rcu_;
  RemoteMemory* remote_ = nullptr;
  std::array<std::atomic<Branch*>, kFanOut> root_{};
  std::uint64_t mapped_pages_ = 0;
};

}  // namespace manaq::softnic
