#pragma once

#include <cstddef>
#include <cstdint>

#include "base/immovable.hpp"
#include "bus/barriers.hpp"

namespace manaq::bus {

// A doorbell page of the software adapter in this process. The adapter defines it and the two
// functions, so that a doorbell is a direct call.
class EmbeddedPage;
void ring_embedded(EmbeddedPage& page, std::uint32_t offset, std::uint64_t value) noexcept;
void lend_embedded(EmbeddedPage& page) noexcept;

// A doorbell page whose stores travel as messages.
class RelayedPage : Immovable {
 public:
  virtual ~RelayedPage() = default;
  virtual void ring(std::uint32_t offset, std::uint64_t value) noexcept = 0;
};

// A mapped page that may be write-combining. There a store can linger, or merge with the next.
struct CombiningPage {
  std::byte* mapped;
};

// Where the driver rings. It is a view: the bus owns what it points at.
class DoorbellPage {
 public:
  explicit DoorbellPage(std::byte* mapped) noexcept : mapped_(mapped) {}
  explicit DoorbellPage(EmbeddedPage& page) noexcept : embedded_(&page) {}
  explicit DoorbellPage(CombiningPage page) noexcept : combining_(page.mapped) {}
  explicit DoorbellPage(RelayedPage& page) noexcept : relayed_(&page) {}

  // Holds the one barrier between the stores to a ring and the doorbell that announces them.
  void ring(std::uint32_t offset, std::uint64_t value) const noexcept {
    if (mapped_ != nullptr) {
      before_register_write();
      *reinterpret_cast<volatile std::uint64_t*>(mapped_ + offset) = value;
    } else if (combining_ != nullptr) {
      before_register_write();
      *reinterpret_cast<volatile std::uint64_t*>(combining_ + offset) = value;
      flush_combined_writes();
    } else if (embedded_ != nullptr) {
      ring_embedded(*embedded_, offset, value);
    } else {
      relayed_->ring(offset, value);
    }
  }

  // Gives a turn on this lcore to a device that has no core of its own.
  void lend() const noexcept {
    if (embedded_ != nullptr) lend_embedded(*embedded_);
  }

 private:
  std::byte* mapped_ = nullptr;
  EmbeddedPage* embedded_ = nullptr;
  std::byte* combining_ = nullptr;
  RelayedPage* relayed_ = nullptr;
};

}  // namespace manaq::bus
