#pragma once

#include <algorithm>
#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>

#include "bus/barriers.hpp"
#include "bus/doorbell_page.hpp"
#include "hw/doorbell.hpp"
#include "hw/entries.hpp"

namespace manaq::queues {

// The memory and the id of one of the device's queues. The control plane owns both.
struct Ring {
  std::span<std::byte> memory;  // a power of two of bytes
  hw::QueueId id{};
};

// The driver's end of a CQ or an EQ. The device owns the producer index, and this the consumer's.
template <class Entry, std::uint32_t Doorbell>
class EntryReader {
 public:
  // Adjacent entries with one tag: of a CQ, they belong to one work queue. Reading them in one go
  // saves finding that queue for each.
  class Run {
   public:
    [[nodiscard]] const Entry& entry() const noexcept { return *entry_; }
    [[nodiscard]] std::uint32_t tag() const noexcept { return tag_; }

    // Consumes the entry. Returns whether the caller wants `more` and the run has more.
    bool advance(bool more) noexcept {
      if (++entry_ == reader_.end_ || !more || tag_of(*entry_) != tag_) return false;
      bus::after_dma_flag_read();
      return true;
    }

   private:
    friend EntryReader;
    explicit Run(const EntryReader& reader) noexcept
        : reader_(reader), entry_(reader.next_), tag_(tag_of(*entry_)) {}

    const EntryReader& reader_;
    Entry* entry_;
    std::uint32_t tag_;
  };

  EntryReader(Ring ring, bus::DoorbellPage page) noexcept
      : next_(reinterpret_cast<Entry*>(ring.memory.data())),
        end_(next_ + ring.memory.size() / sizeof(Entry)),
        slots_(next_),
        page_(page),
        id_(ring.id) {}

  [[nodiscard]] std::uint32_t entries() const noexcept {
    return static_cast<std::uint32_t>(end_ - slots_);
  }
  [[nodiscard]] const bus::DoorbellPage& page() const noexcept { return page_; }

  // False if there is an entry, or an overflow.
  [[nodiscard]] bool empty() const noexcept { return owner_of(*next_) == stale_owner_; }

  // Has `visit` consume the start of the oldest run. Returns false if there is no entry.
  template <class Visitor>
  [[gnu::always_inline]] bool read_run(Visitor visit) noexcept {
    Run run(*this);
    if (hw::Owner::of(run.tag()) != owner_) return false;
    bus::after_dma_flag_read();
    visit(run);
    move_to(run.entry_);
    return true;
  }

  // The oldest unread entry, or null.
  [[nodiscard]] const Entry* peek() const noexcept {
    if (owner_of(*next_) != owner_) return nullptr;
    bus::after_dma_flag_read();
    return next_;
  }

  void pop() noexcept { move_to(next_ + 1); }

  [[nodiscard]] bool overflowed() const noexcept {
    const std::uint32_t owner = owner_of(*next_);
    return owner != owner_ && owner != stale_owner_;
  }

  // Goes on a lap later, at the same slot: the way back from an overflow.
  void skip_lap() noexcept { stale_owner_ = std::exchange(owner_, ++lap_ % hw::kLaps); }

  // Asks for one notification when an entry comes, or at once if one is unread.
  void arm() noexcept {
    // Hardware may ignore an index that it has already answered, and loses one that is ahead.
    std::uint64_t at = index();
    if (armed_at_ >= at) at = armed_at_ + (find(armed_at_) != nullptr ? 1 : 0);
    armed_at_ = at;
    ring(at, true);
  }

  template <class Visitor>
  void for_each_unread(Visitor visit) noexcept {
    for (std::uint64_t i = index(); Entry* entry = find(i); ++i) visit(*entry);
  }

 private:
  friend class Inspector;

  // Pairs with the device's release of the tag.
  static std::uint32_t tag_of(Entry& entry) noexcept {
    return std::atomic_ref(entry.tag).load(std::memory_order_acquire);
  }
  static std::uint32_t owner_of(Entry& entry) noexcept { return hw::Owner::of(tag_of(entry)); }

  [[nodiscard]] std::uint64_t index() const noexcept {
    return lap_ * entries() + static_cast<std::uint64_t>(next_ - slots_);
  }

  [[nodiscard]] Entry* find(std::uint64_t at) const noexcept {
    Entry& entry = slots_[at % entries()];
    if (owner_of(entry) != at / entries() % hw::kLaps) return nullptr;
    bus::after_dma_flag_read();
    return &entry;
  }

  void move_to(Entry* next) noexcept {
    next_ = next;
    if (next == end_) [[unlikely]]
      start_lap();
  }

  [[gnu::noinline]] void start_lap() noexcept {
    next_ = slots_;
    skip_lap();
    // Hardware must hear of the consumer at least every four laps. This doorbell also disarms, so
    // it gives way to an arm that is still waiting for its entry.
    if (lap_ % 2 == 1) ring(std::max(index() - 1, armed_at_), armed_at_ >= index());
  }

  void ring(std::uint64_t at, bool arm) const noexcept {
    const auto wrapped = static_cast<std::uint32_t>(at % (std::uint64_t{hw::kLaps} * entries()));
    page_.ring(Doorbell, hw::index_doorbell(id_, wrapped, arm));
  }

  Entry* next_;
  std::uint32_t owner_ = 1;  // of this lap's entries
  std::uint32_t stale_owner_ = 0;
  std::uint64_t lap_ = 1;
  Entry* end_;
  Entry* slots_;
  bus::DoorbellPage page_;
  std::uint64_t armed_at_ = 0;
  hw::QueueId id_;
};

using CqReader = EntryReader<hw::Cqe, hw::kCqDoorbell>;
using EqReader = EntryReader<hw::Eqe, hw::kEqDoorbell>;

}  // namespace manaq::queues
