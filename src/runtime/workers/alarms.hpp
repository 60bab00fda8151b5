#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/pinned.hpp"
#include "manaq/waiting.hpp"

namespace manaq::workers {

// `from + delay`, with no overflow.
[[nodiscard]] constexpr Instant later(Instant from, Duration delay) noexcept {
  return delay >= Instant::max() - from ? Instant::max() : from + delay;
}

// Chores by their time, and among equals by their coming: a heap that any of them can leave.
class Alarms : Pinned {
 public:
  ~Alarms();

  void set(detail::Chore& chore, Instant due);
  void remove(detail::Chore& chore) noexcept;

  [[nodiscard]] Instant next_due() const noexcept {
    return heap_.empty() ? Instant::max() : heap_.front().due;
  }
  // Null if none is due.
  [[nodiscard]] detail::Chore* take_due(Instant now) noexcept;
  void abandon_all();

 private:
  struct Entry {
    Instant due;
    std::uint64_t order;
    detail::Chore* chore;

    friend auto operator<=>(const Entry&, const Entry&) = default;
  };

  void settle(std::size_t place, Entry entry) noexcept;
  void put(std::size_t place, const Entry& entry) noexcept;

  std::vector<Entry> heap_;
  std::uint64_t next_order_ = 0;
};

}  // namespace manaq::workers
