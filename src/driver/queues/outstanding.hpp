#pragma once

#include <infiniband/verbs.h>

#include <algorithm>
#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "driver/queues/status.hpp"
#include "hw/faults.hpp"
#include "manaq/requests.hpp"

namespace manaq::queues {

// The part of the caller's array that a poll has not filled yet.
struct Completions {
  ibv_wc* next;
  ibv_wc* end;

  [[nodiscard]] bool full() const noexcept { return next == end; }
};

// The requests of one queue that have not completed, oldest first, and the rules by which they
// complete once the queue pair has failed. `Request` has a `wr_id`.
template <class Request>
class Outstanding {
 public:
  Outstanding(std::uint32_t depth, std::uint32_t qp_number)
      : slots_(std::bit_ceil(depth)),
        mask_(std::bit_ceil(depth) - 1),
        depth_(depth),
        qp_number_(qp_number) {}

  // Indices run free, and are masked on use.
  [[nodiscard]] std::uint32_t oldest() const noexcept { return oldest_; }
  [[nodiscard]] std::uint32_t newest_end() const noexcept { return end_; }
  // Requests that are posted in ERR lie beyond this: the device never hears of them.
  [[nodiscard]] std::uint32_t device_end() const noexcept { return device_end_; }
  [[nodiscard]] Request& operator[](std::uint32_t index) noexcept { return slots_[index & mask_]; }

  [[nodiscard]] std::uint32_t qp_number() const noexcept { return qp_number_; }
  [[nodiscard]] std::uint32_t room() const noexcept { return depth_ - (end_ - oldest_); }
  [[nodiscard]] bool empty() const noexcept { return oldest_ == end_; }
  [[nodiscard]] bool device_has_work() const noexcept { return oldest_ != device_end_; }

  void posted_up_to(std::uint32_t end) noexcept { end_ = device_end_ = end; }
  void retired_up_to(std::uint32_t oldest) noexcept { oldest_ = oldest; }

  template <class Posting>
  Posted post_for_flush(std::span<const Posting> requests) noexcept {
    const std::size_t fit = std::min<std::size_t>(requests.size(), room());
    for (const Posting& request : requests.first(fit)) (*this)[end_++].wr_id = request.wr_id;
    return {fit, fit == requests.size() ? PostStatus::ok : PostStatus::queue_full};
  }

  // Completes the oldest request with `fault`. The device is done with the rest.
  void fail_oldest(hw::Fault fault, Completions& out) noexcept {
    *out.next++ = failure((*this)[oldest_].wr_id, qp_number_, fault);
    device_end_ = ++oldest_;
  }

  // Returns whether nothing is left.
  bool flush(hw::Fault cause, Completions& out) noexcept {
    while (!empty() && !out.full()) fail_oldest(cause, out);
    return empty();
  }

  void reset() noexcept { oldest_ = end_ = device_end_ = 0; }

 private:
  std::vector<Request> slots_;
  std::uint32_t mask_;
  std::uint32_t depth_;
  std::uint32_t qp_number_;
  std::uint32_t oldest_ = 0;
  std::uint32_t end_ = 0;
  std::uint32_t device_end_ = 0;
};

}  // namespace manaq::queues
