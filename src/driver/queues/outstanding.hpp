#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <span>
#include <utility>

#include "base/immovable.hpp"
#include "base/lazy_zeroed.hpp"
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
// complete once the queue pair has failed. `Request` has a `wr_id` and a `next`.
//
// The slots are linked in a ring, so that a step costs one load. One slot is spare: it keeps the
// request that retired last, and so says where the device's part of the work queue starts. They
// are linked only before the first post, so a queue that is never used leaves them untouched.
template <class Request>
class Outstanding : Immovable {
 public:
  Outstanding(std::uint32_t depth, std::uint32_t qp_number)
      : slots_(std::size_t{depth} + 1), qp_number_(qp_number) {
    reset();
  }

  // Nothing can be posted before this.
  void link() noexcept {
    const std::span<Request> slots = slots_.all();
    if (slots.front().next != nullptr) return;
    for (Request& slot : slots) slot.next = &slot + 1;
    slots.back().next = slots.data();
  }

  [[nodiscard]] Request* retired() const noexcept { return retired_; }
  [[nodiscard]] Request* oldest() const noexcept { return retired_->next; }
  [[nodiscard]] Request* newest() const noexcept { return newest_; }
  // Requests that are posted in ERR lie beyond this: the device never hears of them.
  [[nodiscard]] Request* device_newest() const noexcept { return device_newest_; }

  [[nodiscard]] std::uint32_t qp_number() const noexcept { return qp_number_; }
  [[nodiscard]] bool has_room_after(const Request* request) const noexcept {
    return request->next != retired_;
  }
  [[nodiscard]] std::size_t room() const noexcept {
    const std::size_t slots = slots_.all().size();
    return (retired_ - newest_ + slots - 1) % slots;
  }
  [[nodiscard]] bool empty() const noexcept { return retired_ == newest_; }
  [[nodiscard]] bool device_has_work() const noexcept { return retired_ != device_newest_; }

  void posted_through(Request* request) noexcept { newest_ = device_newest_ = request; }
  void retired_through(Request* request) noexcept { retired_ = request; }

  template <class Posting>
  Posted post_for_flush(std::span<const Posting> requests) noexcept {
    link();
    for (std::size_t i = 0; i < requests.size(); ++i) {
      if (!has_room_after(newest_)) return {i, PostStatus::queue_full};
      // It has no WQE, so it ends where the one before it does.
      Request* const added = newest_->next;
      Request* const after = added->next;
      *added = *std::exchange(newest_, added);
      newest_->next = after;
      newest_->wr_id = requests[i].wr_id;
    }
    return {requests.size(), PostStatus::ok};
  }

  // A request has failed that may not be the oldest. It gets `fault` when its turn comes.
  void blame(const Request* request, hw::Fault fault) noexcept {
    blamed_ = request;
    blamed_fault_ = fault;
  }

  // Completes the oldest request with `fault`. The device is done with the rest.
  void fail_oldest(hw::Fault fault, Completions& out) noexcept {
    device_newest_ = retired_ = oldest();
    if (retired_ == blamed_) {
      fault = blamed_fault_;
      blamed_ = nullptr;
    }
    if (first_fault_ == hw::Fault::none && status_of(fault) != IBV_WC_WR_FLUSH_ERR) {
      first_failed_wr_id_ = retired_->wr_id;
      first_fault_ = fault;
    }
    *out.next++ = failure(retired_->wr_id, qp_number_, fault);
  }

  // Returns whether nothing is left.
  bool flush(hw::Fault cause, Completions& out) noexcept {
    while (!empty() && !out.full()) fail_oldest(cause, out);
    return empty();
  }

  void reset() noexcept {
    retired_ = newest_ = device_newest_ = slots_.all().data();
    if (retired_->next != nullptr) *retired_ = Request{.next = retired_->next};
    blamed_ = nullptr;
    first_fault_ = hw::Fault::none;
  }

 private:
  friend class Inspector;

  Request* device_newest_ = nullptr;
  Request* retired_ = nullptr;
  Request* newest_ = nullptr;
  LazyZeroed<Request> slots_;
  std::uint32_t qp_number_;
  hw::Fault blamed_fault_ = hw::Fault::none;
  hw::Fault first_fault_ = hw::Fault::none;  // that was no flush
  const Request* blamed_ = nullptr;
  std::uint64_t first_failed_wr_id_ = 0;
};

}  // namespace manaq::queues
