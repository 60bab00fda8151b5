#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "bus/doorbell_page.hpp"
#include "bus/local_link.hpp"
#include "bus/pages.hpp"

namespace manaq::bus {

enum class DmaAccess : std::uint8_t { read, read_write };

// A run of whole pages in the device's address space.
struct Extent {
  std::uint64_t address;
  std::uint64_t bytes;
};

// Pages that the device can reach for as long as this lives. The extents follow the order of the
// memory, and may lie anywhere in the device's address space.
class DmaMapping : Immovable {
 public:
  virtual ~DmaMapping() = default;
  [[nodiscard]] virtual std::span<const Extent> extents() const noexcept = 0;
};

// Makes memory reachable for a device. Any thread may use it.
class DmaAllocator : Immovable {
 public:
  virtual ~DmaAllocator() = default;

  // Memory of the kind that this bus maps best. It may outlive the bus, and a later one then maps
  // it as well.
  [[nodiscard]] virtual Pages allocate(std::size_t bytes) = 0;
  // `pages` starts and ends on page boundaries. Mappings may overlap.
  [[nodiscard]] virtual std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                        DmaAccess access) = 0;
  // The mappings follow `pages` to the address that `move` returns, unless that is null. Where the
  // kernel pins pages, they do so unasked.
  virtual void relocate(std::span<std::byte> /*pages*/,
                        const std::function<std::byte*()>& move) noexcept {
    move();
  }
};

// The way to one PCI function. Any thread may use it. It outlives its mappings and doorbell pages,
// and when it is destroyed the function stops all DMA.
class Bus : public DmaAllocator {
 public:
  // BAR0. The caller keeps within it.
  [[nodiscard]] virtual std::uint64_t bar_bytes() const noexcept = 0;
  [[nodiscard]] virtual std::uint32_t read32(std::uint64_t offset) noexcept = 0;
  virtual void write32(std::uint64_t offset, std::uint32_t value) noexcept = 0;
  [[nodiscard]] virtual DoorbellPage doorbell_page(std::uint64_t offset) = 0;

  [[nodiscard]] virtual std::uint32_t vectors() const noexcept = 0;
  [[nodiscard]] virtual const EventFd& interrupt(std::uint32_t vector) = 0;

  // A function-level reset: when it returns, the function has dropped every object and does no DMA.
  // A bus that has the function for itself also lets go of it, so that another can open it at once.
  // Its registers then read as all ones, and its doorbells and mappings reach nothing.
  virtual void reset() noexcept = 0;
  // Signalled, for good, once the function has been taken away or is wanted back. Null if it never
  // is.
  [[nodiscard]] virtual const EventFd* removal() const noexcept { return nullptr; }

  // Whether the function can neither vanish nor lose an interrupt, so that nobody need look for
  // that.
  [[nodiscard]] virtual bool is_reliable() const noexcept { return false; }
  // For a function that runs on lent lcores: a descriptor that has an edge when, after a CQ has
  // been armed, it wants that doorbell page's thread to poll. Otherwise -1.
  [[nodiscard]] virtual int poll_request(std::uint64_t /*page_offset*/) { return -1; }
  // The MTU of the function's link, if this process has set that link up.
  [[nodiscard]] virtual std::optional<std::uint32_t> link_mtu() const noexcept { return {}; }
  // Null unless the function is on the local link.
  [[nodiscard]] virtual LocalLink* local_link() noexcept { return nullptr; }
};

}  // namespace manaq::bus
