#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

#include "manaq/worker.hpp"

namespace manaq::nbd {

// Lets the tasks of one worker take turns on ranges that overlap, in the order in which they came.
class RangeLock {
 public:
  // Joins the queue. Await `released` until it `is_granted`.
  class Claim {
   public:
    Claim(RangeLock& lock, std::uint64_t begin, std::uint64_t end)
        : lock_(lock), begin_(begin), end_(end) {
      lock.claims_.push_back(this);
    }
    Claim(const Claim&) = delete;
    Claim& operator=(const Claim&) = delete;
    ~Claim() {
      lock_.claims_.erase(std::ranges::find(lock_.claims_, this));
      lock_.released_.notify_all();
    }

    [[nodiscard]] bool is_granted() const noexcept {
      const auto overlaps = [this](const Claim* other) {
        return other == this || (other->begin_ < end_ && begin_ < other->end_);
      };
      return *std::ranges::find_if(lock_.claims_, overlaps) == this;
    }

   private:
    RangeLock& lock_;
    std::uint64_t begin_;
    std::uint64_t end_;
  };

  explicit RangeLock(Worker& worker) noexcept : released_(worker) {}

  Wait released() noexcept { return released_.wait(); }

 private:
  std::vector<const Claim*> claims_;  // oldest first
  Condition released_;
};

}  // namespace manaq::nbd
