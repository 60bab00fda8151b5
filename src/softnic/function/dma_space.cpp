#include "softnic/function/dma_space.hpp"

#include <algorithm>
#include <cstring>
#include <utility>

namespace manaq::softnic {
namespace {

// Calls `copy` with each page's part of a range, and how far into the range that is.
template <class Copy>
bool for_each_page(const DmaSpace& space, std::uint64_t address, std::size_t bytes,
                   DmaAccess access, Copy copy) {
  for (std::size_t done = 0; done < bytes;) {
    std::byte* memory = space.find(address + done, access);
    if (memory == nullptr) return false;
    const std::size_t part = std::min(bytes - done, kPageBytes - (address + done) % kPageBytes);
    copy(std::span(memory, part), done);
    done += part;
  }
  return true;
}

}  // namespace

DmaSpace::~DmaSpace() {
  for (const std::atomic<Branch*>& entry : root_) {
    const std::unique_ptr<Branch> branch(entry);
    if (branch == nullptr) continue;
    for (const std::atomic<Leaf*>& leaf : *branch) delete leaf.load();
  }
}

DmaSpace::Leaf& DmaSpace::make_leaf(std::uint64_t address) {
  std::atomic<Branch*>& branch = root_[slot(address, 2)];
  if (branch == nullptr) branch = new Branch{};
  std::atomic<Leaf*>& leaf = (*branch)[slot(address, 1)];
  if (leaf == nullptr) leaf = new Leaf;
  return *leaf;
}

bool DmaSpace::map(std::uint64_t address, std::span<std::byte> memory, DmaAccess access) {
  if ((address | address_of(memory.data()) | memory.size()) % kPageBytes != 0) return false;
  if (address > kBytes || memory.size() > kBytes - address) return false;
  for (std::size_t offset = 0; offset < memory.size(); offset += kPageBytes) {
    if (make_leaf(address + offset).entries[slot(address + offset, 0)] != 0) return false;
  }
  const std::uintptr_t flags = kReadable | (access == DmaAccess::read_write ? kWritable : 0);
  for (std::size_t offset = 0; offset < memory.size(); offset += kPageBytes) {
    Leaf& leaf = *leaf_of(address + offset);
    leaf.entries[slot(address + offset, 0)].store(address_of(&memory[offset]) | flags,
                                                  std::memory_order_release);
    ++leaf.used;
  }
  mapped_pages_ += memory.size() / kPageBytes;
  return true;
}

// Returns whether a page was pinned.
bool DmaSpace::clear(std::uint64_t address, std::uint64_t bytes,
                     std::vector<std::unique_ptr<Leaf>>& emptied) {
  constexpr std::uint64_t kLeafBytes = kFanOut * kPageBytes;
  if (address >= kBytes) return false;
  const std::uint64_t end = address + std::min(bytes, kBytes - address);
  bool pinned = false;
  while (address < end) {
    Branch* branch = root_[slot(address, 2)];
    const std::uint64_t step = branch != nullptr ? kLeafBytes : kFanOut * kLeafBytes;
    const std::uint64_t stop = std::min(end, round_down(address, step) + step);
    if (Leaf* leaf = leaf_of(address)) {
      for (std::uint64_t page = address; page < stop; page += kPageBytes) {
        if (leaf->entries[slot(page, 0)].exchange(0) == 0) continue;
        pinned |= std::exchange(leaf->pins[slot(page, 0)], 0) != 0;
        --leaf->used;
        --mapped_pages_;
      }
      if (leaf->used == 0) emptied.emplace_back((*branch)[slot(address, 1)].exchange(nullptr));
    }
    address = stop;
  }
  return pinned;
}

// Unmapping a page has dropped its pins.
void DmaSpace::unpin(std::uint64_t address) noexcept {
  if (find(address, DmaAccess::read) != nullptr) --leaf_of(address)->pins[slot(address, 0)];
}

bool DmaSpace::read(std::uint64_t address, std::span<std::byte> to) const noexcept {
  return for_each_page(*this, address, to.size(), DmaAccess::read,
                       [&](std::span<std::byte> part, std::size_t done) {
                         std::memcpy(&to[done], part.data(), part.size());
                       });
}

bool DmaSpace::write(std::uint64_t address, std::span<const std::byte> from) const noexcept {
  return for_each_page(*this, address, from.size(), DmaAccess::read_write,
                       [&](std::span<std::byte> part, std::size_t done) {
                         std::memcpy(part.data(), &from[done], part.size());
                       });
}

}  // namespace manaq::softnic
