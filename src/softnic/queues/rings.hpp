#pragma once

#include <atomic>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "base/bytes.hpp"
#include "hw/doorbell.hpp"
#include "hw/entries.hpp"
#include "hw/wqe.hpp"
#include "softnic/memory/ring_memory.hpp"

namespace manaq::softnic {

// Where a WQE's parts are.
struct WqeExtent {
  SgeList list;
  std::uint32_t end = 0;
};

// The device's end of a work queue. It owns the bytes from `head` to `tail`. The driver can change
// them at any time, so each is copied out before it is checked.
class WorkQueue {
 public:
  WorkQueue() = default;
  WorkQueue(RingMemory memory, hw::CqeSource source) noexcept
      : memory_(std::move(memory)), source_(source) {}

  [[nodiscard]] bool exists() const noexcept { return memory_.bytes() >= hw::kMinRingBytes; }
  [[nodiscard]] std::uint32_t bytes() const noexcept { return memory_.bytes(); }
  [[nodiscard]] hw::CqeSource source() const noexcept { return source_; }
  [[nodiscard]] std::uint32_t head() const noexcept { return head_; }
  [[nodiscard]] std::uint32_t tail() const noexcept { return tail_; }
  [[nodiscard]] bool empty() const noexcept { return head_ == tail_; }

  // False, and nothing changes, if the tail is not one that a driver could have reached.
  [[nodiscard]] bool ring(std::uint64_t doorbell) noexcept {
    const auto tail = static_cast<std::uint32_t>(hw::doorbell::Tail::of(doorbell));
    if (tail % hw::kUnitBytes != 0 || tail - head_ > memory_.bytes() ||
        tail - head_ < tail_ - head_)
      return false;
    tail_ = tail;
    return true;
  }
  void release_up_to(std::uint32_t position) noexcept { head_ = position; }
  // Where the adapter itself has put the WQE.
  void hold(std::uint32_t start, std::uint32_t end) noexcept {
    head_ = start;
    tail_ = end;
  }
  void reset() noexcept { head_ = tail_ = 0; }

  template <class Part>
  [[nodiscard]] Part read(std::uint32_t position) const noexcept {
    static_assert(sizeof(Part) <= hw::kUnitBytes);
    return load<Part>(memory_.at(position));
  }

  // False unless the WQE has from 1 to `max_sges` SGEs and ends by the tail.
  [[nodiscard]] bool measure(std::uint32_t position, const hw::WqeHeader& header,
                             std::uint32_t max_sges, WqeExtent& extent) const noexcept {
    const auto oob = static_cast<hw::OobSize>(hw::wqe::Oob::of(header.shape));
    const std::uint32_t slots = hw::wqe::Slots::of(header.shape);
    const std::uint32_t used = slots - hw::wqe::PadSlots::of(header.padding);
    const std::uint32_t bytes = hw::wqe_bytes(oob, slots);
    extent = {{&memory_, position + hw::list_offset(oob), used}, position + bytes};
    return used - 1 < max_sges && bytes <= tail_ - position && bytes <= hw::kMaxSendWqeBytes;
  }

  // The same for a receive WQE.
  [[nodiscard]] bool measure_receive(std::uint32_t position, std::uint32_t max_sges,
                                     WqeExtent& extent) const noexcept {
    const auto header = read<hw::WqeHeader>(position);
    return hw::wqe::Oob::of(header.shape) == raw(hw::OobSize::small) &&
           measure(position, header, max_sges, extent);
  }

 private:
  [[no_unique_address]] RingMemory memory_;
  std::uint32_t head_ = 0;
  std::uint32_t tail_ = 0;
  hw::CqeSource source_{};
};

// The device's end of a CQ or an EQ. Like hardware, it does not know how far the driver has read.
template <class Entry>
class EntryWriter {
 public:
  EntryWriter(RingMemory memory, bool armed) noexcept
      : memory_(std::move(memory)),
        lap_shift_(static_cast<unsigned>(std::countr_zero(entries()))),
        index_(entries()),
        armed_(armed) {}

  // `fill` sets the fields of the next entry, apart from its tag. Returns whether the driver has
  // asked to be told.
  template <class Fill>
  [[nodiscard]] bool push(std::uint32_t tag, Fill fill) noexcept {
    const std::uint32_t index = index_++;
    auto& slot =
        *reinterpret_cast<Entry*>(memory_.at(index * static_cast<std::uint32_t>(sizeof(Entry))));
    fill(slot);
    // Pairs with the driver's acquire of the tag.
    std::atomic_ref(slot.tag).store(tag | hw::Owner::with(index >> lap_shift_),
                                    std::memory_order_release);
    return std::exchange(armed_, false);
  }

  // Returns whether the driver is to be told at once, because the entry that it names exists.
  [[nodiscard]] bool ring(std::uint64_t doorbell) noexcept {
    const auto index = static_cast<std::uint32_t>(hw::doorbell::Index::of(doorbell));
    const std::uint32_t behind = (index_ - index) % (hw::kLaps * entries());
    const bool arm = hw::doorbell::Arm::of(doorbell) != 0;
    const bool exists = behind >= 1 && behind <= hw::kLaps / 2 * entries();
    armed_ = arm && !exists;
    return arm && exists;
  }

 private:
  [[nodiscard]] std::uint32_t entries() const noexcept {
    return memory_.bytes() / static_cast<std::uint32_t>(sizeof(Entry));
  }

  RingMemory memory_;
  unsigned lap_shift_;
  std::uint32_t index_;
  bool armed_;
};

}  // namespace manaq::softnic
