#pragma once

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdint>

#include "nvmf/host/connect.hpp"

namespace manaq::nvmf::host {

// A target's write cache, which one controller or several stand before. Slots are used again.
struct Cache {
  friend bool operator==(const Cache&, const Cache&) = default;

  std::uint32_t slot = 0;
  std::uint32_t serial = 0;  // how many of its slot were lost before it
};

// Which caches have writes to one namespace that no flush has covered. Each flush ends an epoch, so
// that between two flushes the workers only read this memory.
class Ledger {
 public:
  // These two are for any worker. The rest needs the group's lock.
  void note_write(Cache cache) noexcept {
    const std::uint64_t now = epoch_;
    std::atomic<std::uint64_t>& written = marks_[cache.slot].written;
    for (std::uint64_t seen = written; seen < now && !written.compare_exchange_weak(seen, now);) {
    }
  }
  // Caches that may have been lost with such writes.
  [[nodiscard]] std::uint64_t losses() const noexcept { return losses_; }

  [[nodiscard]] bool is_dirty(Cache cache) const noexcept {
    return marks_[cache.slot].written > marks_[cache.slot].flushed;
  }
  [[nodiscard]] std::uint64_t end_epoch() noexcept { return epoch_++; }
  void note_flush(Cache cache, std::uint64_t epoch) noexcept {
    marks_[cache.slot].flushed = std::max(marks_[cache.slot].flushed, epoch);
  }
  void lose(Cache cache) noexcept {
    if (is_dirty(cache)) ++losses_;
    note_flush(cache, end_epoch());
  }

 private:
  struct Marks {
    std::atomic<std::uint64_t> written = 0;
    std::uint64_t flushed = 0;
  };

  std::atomic<std::uint64_t> epoch_ = 1;
  std::atomic<std::uint64_t> losses_ = 0;
  std::array<Marks, kMaxPaths> marks_;
};

}  // namespace manaq::nvmf::host
