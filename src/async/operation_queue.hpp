#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <span>
#include <utility>
#include <vector>

#include "async/request.hpp"
#include "base/immovable.hpp"

namespace manaq::async {

// The operations of one queue, in order: those that the device has, then those that wait. The
// waiting ones lie side by side as the driver takes them, so a turn's batch needs no copy.
template <class Posting>
class OperationQueue : Immovable {
 public:
  explicit OperationQueue(std::uint32_t depth) noexcept : room_(depth) {}

  // After this, `stage` cannot fail.
  void make_room() {
    if (staged_.size() == staged_.capacity()) [[unlikely]]
      grow();
  }
  Posting& stage(const Posting& posting) noexcept {
    if (staged_.size() == staged_.capacity()) __builtin_unreachable();
    return staged_.emplace_back(posting);
  }
  [[nodiscard]] bool has_waiting() const noexcept { return first_ != staged_.size(); }
  [[nodiscard]] bool has_posted() const noexcept { return oldest_ != nullptr; }
  [[nodiscard]] bool has_room() const noexcept { return room_ != 0; }

  // The waiting ones that the queue has room for.
  [[nodiscard]] std::span<Posting> batch() noexcept {
    return {staged_.data() + first_, std::min<std::size_t>(staged_.size() - first_, room_)};
  }
  void posted(std::size_t count) noexcept {
    for (const Posting& posting : std::span(staged_.data() + first_, count)) {
      Request& request = Request::named(posting.wr_id);
      *std::exchange(end_, &request.next) = &request;
    }
    *end_ = nullptr;
    room_ -= static_cast<std::uint32_t>(count);
    drop_waiting(count);
  }

  // One that has gone ahead of those that wait.
  void posted_ahead(Request& request) noexcept {
    request.next = nullptr;
    *std::exchange(end_, &request.next) = &request;
    --room_;
  }

  [[nodiscard]] Request& take_posted() noexcept {
    Request& request = *std::exchange(oldest_, oldest_->next);
    if (oldest_ == nullptr) end_ = &oldest_;
    ++room_;
    return request;
  }
  [[nodiscard]] Request& take_waiting() noexcept {
    Request& request = Request::named(staged_[first_].wr_id);
    drop_waiting(1);
    return request;
  }
  [[nodiscard]] bool is_last_waiting(Request& request) const noexcept {
    return has_waiting() && staged_.back().wr_id == request.wr_id();
  }
  // False if it is not waiting.
  [[nodiscard]] bool withdraw(Request& request) noexcept {
    const auto first = staged_.begin() + static_cast<std::ptrdiff_t>(first_);
    const auto found = std::ranges::find(first, staged_.end(), request.wr_id(), &Posting::wr_id);
    if (found == staged_.end()) return false;
    std::rotate(first, found, found + 1);
    drop_waiting(1);
    return true;
  }
  void put_first(std::span<const Posting> postings) {
    staged_.insert(staged_.begin() + static_cast<std::ptrdiff_t>(first_), postings.begin(),
                   postings.end());
  }

 private:
  [[gnu::noinline]] void grow() { staged_.reserve(2 * staged_.size() + 1); }
  void drop_waiting(std::size_t count) noexcept {
    first_ += count;
    if (first_ == staged_.size()) {
      staged_.clear();
      first_ = 0;
    } else if (2 * first_ > staged_.size()) {
      staged_.erase(staged_.begin(), staged_.begin() + std::exchange(first_, 0));
    }
  }

  std::vector<Posting> staged_;
  std::size_t first_ = 0;
  Request* oldest_ = nullptr;
  Request** end_ = &oldest_;
  std::uint32_t room_;
};

}  // namespace manaq::async
