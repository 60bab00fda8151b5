#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <iterator>
#include <mutex>
#include <optional>
#include <vector>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "verbs/calls.hpp"
#include "verbs/sanitizers.hpp"

namespace manaq::verbs {

// Counts the events of one object that the program has been given and has not acknowledged.
class UnackedEvents : Immovable {
 public:
  void issue() noexcept { add(1); }
  void acknowledge(unsigned events) noexcept { add(-std::int64_t{events}); }
  void await_all() noexcept;

 private:
  void add(std::int64_t events) noexcept;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::int64_t open_ = 0;
  ProcessTag tag_;
};

// A descriptor that the program may poll, or make non-blocking.
class Semaphore {
 public:
  Semaphore();

  [[nodiscard]] int fd() const noexcept { return descriptor_.get(); }
  void raise() const noexcept;
  // One `read`, so EAGAIN, signals and cancellation work as usual. If false, `errno` says why.
  [[nodiscard]] bool lower() const;
  void try_lower() const noexcept;

 private:
  Descriptor descriptor_;
  ProcessTag tag_;
};

// Events on their way to the program. Any thread may use it.
template <class Item>
class Channel : Immovable {
 public:
  [[nodiscard]] int fd() const noexcept { return semaphore_.fd(); }

  // `unacked` is null for an event that names no object.
  void push(Item item, UnackedEvents* unacked) {
    const std::scoped_lock lock(mutex_);
    entries_.push_back({std::move(item), unacked});
    semaphore_.raise();
  }

  [[nodiscard]] bool empty() {
    const std::scoped_lock lock(mutex_);
    return entries_.empty();
  }

  // Waits as `Semaphore::lower` does. The event may have been withdrawn since it woke us.
  [[nodiscard]] std::optional<Item> take() {
    while (semaphore_.lower()) {
      const std::scoped_lock lock(mutex_);
      if (entries_.empty()) continue;
      Entry entry = std::move(entries_.front());
      entries_.pop_front();
      if (entry.unacked != nullptr) entry.unacked->issue();
      note_delivery();
      return std::move(entry.item);
    }
    return std::nullopt;
  }

  // Takes back an object's undelivered events.
  std::vector<Item> withdraw(const UnackedEvents& unacked) {
    const std::scoped_lock lock(mutex_);
    const auto is_theirs = [&](const Entry& entry) { return entry.unacked == &unacked; };
    std::vector<Item> items;
    for (Entry& entry : entries_) {
      if (!is_theirs(entry)) continue;
      items.push_back(std::move(entry.item));
      semaphore_.try_lower();
    }
    std::erase_if(entries_, is_theirs);
    return items;
  }

 private:
  struct Entry {
    Item item;
    UnackedEvents* unacked;
  };

  Semaphore semaphore_;
  std::mutex mutex_;
  std::deque<Entry> entries_;
};

}  // namespace manaq::verbs
