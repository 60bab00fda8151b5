#pragma once

#include <atomic>
#include <cstdint>

#include "base/immovable.hpp"
#include "softnic/memory/command_error.hpp"
#include "softnic/memory/sparse_array.hpp"

namespace manaq::softnic {

class Engine;

// Gives out numbers to queues, and finds a queue by its number. Any engine may ask who owns a
// number; only the owner may have the queue.
template <class Queue>
class QueueTable : Immovable {
 public:
  static constexpr std::uint32_t kSize = 32'768;

  // The numbers below `first` are not given out.
  explicit QueueTable(std::uint32_t first) : first_(first), next_(first) {}

  // Goes round, so that a late packet or doorbell is unlikely to meet a new queue.
  [[nodiscard]] std::uint32_t free_number() {
    for (std::uint32_t tries = first_; tries < kSize; ++tries) {
      const std::uint32_t number = next_;
      if (++next_ == kSize) next_ = first_;
      if (owner(number) == nullptr) return number;
    }
    throw CommandError("no queue id is free");
  }

  void skip(std::uint32_t numbers) noexcept {
    const std::uint32_t span = kSize - first_;
    next_ = first_ + (next_ - first_ + numbers % span) % span;
  }

  void add(std::uint32_t number, Engine& owner, Queue& queue) noexcept {
    slots_[number].queue = &queue;
    slots_[number].owner.store(&owner, std::memory_order_release);
  }
  void remove(std::uint32_t number) noexcept { slots_[number].owner = nullptr; }

  [[nodiscard]] Engine* owner(std::uint32_t number) const noexcept {
    return number < kSize ? slots_[number].owner.load(std::memory_order_acquire) : nullptr;
  }
  [[nodiscard]] Queue* find(std::uint32_t number, const Engine& asker) const noexcept {
    return owner(number) == &asker ? slots_[number].queue : nullptr;
  }
  // While no engine runs.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const Slot& slot : slots_.all()) {
      if (slot.owner != nullptr) visit(*slot.queue);
    }
  }

 private:
  struct Slot {
    std::atomic<Engine*> owner = nullptr;
    Queue* queue = nullptr;
  };

  SparseArray<Slot, kSize> slots_;
  std::uint32_t first_;
  std::uint32_t next_;
};

}  // namespace manaq::softnic
