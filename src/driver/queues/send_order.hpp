#pragma once

#include <infiniband/verbs.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace manaq::queues {

// Puts the completions of sends that went to several queue pairs back into posting order. Each send
// is posted with a ticket for its `wr_id`.
class SendOrder {
 public:
  SendOrder(std::uint32_t depth, std::uint32_t qp_number) : slots_(depth), qp_number_(qp_number) {}

  [[nodiscard]] std::size_t room() const noexcept { return slots_.size() - (end_ - first_); }
  [[nodiscard]] bool empty() const noexcept { return first_ == end_; }
  [[nodiscard]] bool has_completion() const noexcept {
    return !empty() && slots_[first_ % slots_.size()].completion;
  }

  [[nodiscard]] std::uint64_t next_ticket() const noexcept { return end_; }
  // A send has been posted with the next ticket. There must be room.
  void add(std::uint64_t wr_id) noexcept { slots_[end_++ % slots_.size()] = {wr_id, {}}; }
  void note(const ibv_wc& completion) noexcept {
    slots_[completion.wr_id % slots_.size()].completion = completion;
  }

  // Hands out the completions that no unfinished send comes before.
  [[nodiscard]] std::size_t release(std::span<ibv_wc> out) noexcept {
    std::size_t count = 0;
    for (; count < out.size() && !empty(); ++count, ++first_) {
      const Slot& slot = slots_[first_ % slots_.size()];
      if (!slot.completion) break;
      out[count] = *slot.completion;
      out[count].wr_id = slot.wr_id;
      out[count].qp_num = qp_number_;
    }
    return count;
  }

 private:
  struct Slot {
    std::uint64_t wr_id = 0;
    std::optional<ibv_wc> completion;
  };

  std::vector<Slot> slots_;
  std::uint64_t first_ = 0;
  std::uint64_t end_ = 0;
  std::uint32_t qp_number_;
};

}  // namespace manaq::queues
