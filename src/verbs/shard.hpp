#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <atomic>
#include <chrono>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <span>

#include "base/descriptor.hpp"
#include "manaq/completion_queue.hpp"
#include "manaq/requests.hpp"
#include "verbs/calls.hpp"
#include "verbs/lock.hpp"

namespace manaq::verbs {

using Time = std::chrono::steady_clock::time_point;

// Something that must go on while the program sleeps. It is called with its shard's lock held.
class BackgroundWork : Immovable {
 public:
  virtual ~BackgroundWork() = default;

  // After each wake-up. Returns when it must be called again at the latest.
  virtual std::optional<Time> attend() { return std::nullopt; }
  // These two reach only the work of the first shard.
  virtual void hear(const Event& /*event*/) {}
  // The program is ending.
  virtual void leave() {}
};

// A context of the device, and its lock. Threads that use different shards run in parallel.
class Shard : Immovable {
 public:
  // The requests that share a doorbell.
  static constexpr std::size_t kBatch = 128;

  struct Batch {
    std::array<SendRequest, kBatch> sends;
    std::array<RecvRequest, kBatch> receives;
    std::array<ibv_sge, kBatch> made_sges{};
  };

  // Throws Error.
  Shard(const Device& device, const EventFd& wake);

  // Its lock may become another's while a thread waits for it.
  void lock() noexcept {
    for (Lock* held = current_lock();; held = current_lock()) {
      held->lock();
      if (held == current_lock()) [[likely]]
        return;
      held->unlock();
    }
  }
  [[nodiscard]] bool try_lock() noexcept;
  void unlock() noexcept { current_lock()->unlock(); }

  // Has its background work called soon.
  void wake() noexcept {
    wants_attention_ = true;
    wake_.signal();
  }
  [[nodiscard]] bool take_wake() noexcept { return wants_attention_.exchange(false); }
  [[nodiscard]] int event_fd() const noexcept { return context_.event_fd(); }

  // The rest need the lock.
  [[nodiscard]] manaq::Context& context() noexcept { return context_; }
  [[nodiscard]] Batch& batch() noexcept { return batch_; }
  // Other threads read it all the time, so it is written only when it changes.
  void note_use() noexcept {
    if (last_user_.load(std::memory_order_relaxed) != this_thread()) [[unlikely]]
      last_user_.store(this_thread(), std::memory_order_relaxed);
  }
  // Counts them, and returns how many have come in a row.
  unsigned note_poll(bool was_empty) noexcept {
    return empty_polls_ = was_empty ? empty_polls_ + 1 : 0;
  }
  void add(BackgroundWork& work) { background_work_.insert(&work); }
  void remove(BackgroundWork& work) noexcept { background_work_.erase(&work); }
  [[nodiscard]] const std::set<BackgroundWork*>& background_work() const noexcept {
    return background_work_;
  }

 private:
  friend class QueueGroup;
  friend class Shards;

  [[nodiscard]] Lock* current_lock() const noexcept {
    return lock_.load(std::memory_order_acquire);
  }

  alignas(64) Lock own_lock_;
  std::atomic<Lock*> lock_ = &own_lock_;
  unsigned empty_polls_ = 0;
  manaq::Context context_;
  CompletionQueue turns_;  // it has no queue pair: a poll only runs the embedded adapter
  Batch batch_;
  alignas(64) std::atomic<const void*> last_user_ = nullptr;
  std::atomic<bool> wants_attention_ = false;
  const EventFd& wake_;
  std::set<BackgroundWork*> background_work_;
  const void* first_user_ = nullptr;
  unsigned groups_ = 0;
};

class QueueGroup;

// A device's shards. A program may join any two CQs with a QP, so queues get their shard only with
// their first QP, and two shards that a QP joins share one lock until one has no queues.
class Shards : Immovable {
 public:
  static constexpr std::size_t kMost = 16;

  // `wake` is that of the thread which attends to them. Throws Error.
  Shards(const Device& device, const EventFd& wake);

  // The connection manager's, and that of the first queues.
  [[nodiscard]] Shard& first() const noexcept { return *shards_.front(); }
  [[nodiscard]] std::span<const std::unique_ptr<Shard>> all() const noexcept {
    return std::span(shards_).first(count_.load(std::memory_order_acquire));
  }

  // Puts the groups under one lock, and returns the shard for a queue that they all have a part
  // in: that of the first one which has any. No lock may be held.
  Shard& join(std::span<QueueGroup* const> groups);

  // With its lock held, does the background work. Returns when that is next due.
  [[nodiscard]] std::optional<Time> attend(Shard& woken) const;

  // For a thread that finds nothing in one shard, and may be waiting for the work of another of
  // its own. No lock may be held.
  void run_others(const Shard& polled) const noexcept;

 private:
  friend class QueueGroup;

  [[nodiscard]] Shard& least_used();
  void give_own_lock(Shard& shard) noexcept;
  void share_lock(const Shard& kept, const Shard& other) const noexcept;

  const Device& device_;
  const EventFd& wake_;
  std::size_t limit_;
  std::mutex mutex_;
  std::array<std::unique_ptr<Shard>, kMost> shards_;
  std::atomic<std::size_t> count_ = 1;
};

// Queues that must have one lock: a CQ, the CQs of a completion channel, or an SRQ.
class QueueGroup : Immovable {
 public:
  explicit QueueGroup(Shards& shards) noexcept : shards_(shards), shard_(&shards.first()) {}
  ~QueueGroup();

  // It may get its own shard while a thread waits for the first.
  void lock() const noexcept {
    for (Shard* held = &shard();; held = &shard()) {
      held->lock();
      if (held == &shard()) [[likely]]
        return;
      held->unlock();
    }
  }
  void unlock() const noexcept { shard().unlock(); }
  [[nodiscard]] Shard& shard() const noexcept { return *shard_.load(std::memory_order_acquire); }

  // These need the lock.
  void add(BackgroundWork& work);
  void remove(BackgroundWork& work) noexcept;

 private:
  friend class Shards;

  void move_to(Shard& shard);

  Shards& shards_;
  std::atomic<Shard*> shard_;
  bool is_placed_ = false;
  std::set<BackgroundWork*> background_work_;
};

}  // namespace manaq::verbs
