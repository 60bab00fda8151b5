#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory_resource>
#include <mutex>
#include <optional>

#include "base/immovable.hpp"
#include "base/kernel_memory.hpp"
#include "manaq/device.hpp"
#include "verbs/calls.hpp"
#include "verbs/pinning/page_table.hpp"
#include "verbs/pinning/region_index.hpp"

namespace manaq::verbs {

// Keeps registered pages for the software adapter until they are deregistered, as the kernel does
// for hardware. The hooks tell it of each call that would take some away.
//
// Any thread may use it, also from inside an allocator: it takes no memory from `malloc`.
class Pins : Immovable {
 public:
  // One region's hold on its bytes.
  class Pin : Immovable {
   public:
    Pin(Pins& pins, Range bytes, bool writable) : pins_(pins), region_(pins.add(bytes, writable)) {}
    ~Pin() { pins_.remove(region_); }

   private:
    Pins& pins_;
    std::uint64_t region_;
  };

  // Each process has one, for as long as it lasts. From now on it serves this device: one that
  // has been lost no longer reaches any page.
  [[nodiscard]] static Pins& keep_for(const Device& device);

  // Null until this process has registered memory.
  [[nodiscard]] static Pins* active() noexcept {
    Pins* pins = instance().load(std::memory_order_acquire);
    return pins != nullptr && !pins->tag_.is_inherited() ? pins : nullptr;
  }
  // Null unless a region lies in a page of the range. It takes no lock.
  [[nodiscard]] static Pins* in(Range range) noexcept {
    Pins* pins = active();
    return pins != nullptr && !range.empty() && pins->pages_.first_pinned(range) != 0 ? pins
                                                                                      : nullptr;
  }

  // Gives the device the pinned pages of the range at other addresses. The range stays mapped, with
  // no contents to count on unless it is `copied`. False if memory is short, or `in_library`.
  enum class Transfer : std::uint8_t { moved, copied };
  [[nodiscard]] bool set_aside(Range pages, Transfer transfer = Transfer::moved) noexcept;
  // Has the device follow the pages to where `move` puts them. Returns that, which may be null.
  std::byte* follow(Range pages, const std::function<std::byte*()>& move) noexcept;
  // `mprotect`, but a pinned page keeps the access that its regions need until they are gone.
  [[nodiscard]] int protect(Range pages, int protection) noexcept;

  [[nodiscard]] bool is_registered(Range bytes) noexcept;
  // If a region lies in this block from `malloc`, frees it once none does. Returns how many blocks
  // then wait for that, and 0 if the block is the caller's to free.
  [[nodiscard]] std::size_t free_later(Range block) noexcept;

 private:
  explicit Pins(const Device& device) : device_(object_of(device)) {}
  static std::atomic<Pins*>& instance() noexcept {
    static constinit std::atomic<Pins*> pins = nullptr;
    return pins;
  }

  [[nodiscard]] std::uint64_t add(Range bytes, bool writable);
  void remove(std::uint64_t region) noexcept;
  [[nodiscard]] std::optional<Range> unpin_a_part(std::uint64_t region) noexcept;
  [[nodiscard]] void* take_free_block(Range near) noexcept;
  [[nodiscard]] Range set_front_aside(Range run, Transfer transfer) noexcept;
  void note_move(Range from, std::uintptr_t to, bool is_aside) noexcept;

  ProcessTag tag_;
  Device device_;  // under `pages_mutex_`
  // Its holder may wait for the adapter, whose threads call `free`. So `free_later` needs only the
  // second lock, whose holder waits for nothing.
  std::mutex pages_mutex_;
  PageTable pages_;
  std::uint64_t last_region_ = 0;

  std::mutex index_mutex_;
  KernelMemory kernel_memory_;
  std::pmr::unsynchronized_pool_resource nodes_{&kernel_memory_};
  RegionIndex index_{nodes_};
  std::pmr::map<std::uintptr_t, Range> freed_blocks_{&nodes_};  // by their ends
};

}  // namespace manaq::verbs
