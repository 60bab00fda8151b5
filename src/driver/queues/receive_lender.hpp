#pragma once

#include <infiniband/verbs.h>

#include <bit>
#include <cstdint>
#include <span>
#include <vector>

#include "base/immovable.hpp"

namespace manaq::queues {

class ReceiveQueue;

// Shares receives on a device that cannot, by posting a few to each queue pair's own queue, with
// their tags for `wr_id`. They come back only with a flush or a reset, so an idle queue pair gets
// few, and most stay here for those that are busy or still to come.
class ReceiveLender : Immovable {
 public:
  // The depth of a borrower's queue.
  static constexpr std::uint32_t kMostLent = 64;

  class Borrower : Immovable {
   public:
    explicit Borrower(ReceiveQueue& queue) noexcept : queue_(queue) {}

   private:
    friend ReceiveLender;
    ReceiveQueue& queue_;
    std::size_t place_ = 0;      // among the borrowers
    Borrower** link_ = nullptr;  // what points at it, while it is in the list of those with none
    Borrower* next_empty_ = nullptr;
    std::uint32_t held_ = 0;
    std::uint32_t wanted_ = 0;  // 0 while it may not borrow
  };

  ReceiveLender(std::uint32_t max_wr, std::uint32_t max_sge);

  void add(std::uint32_t tag, std::span<const ibv_sge> list) noexcept;
  // After so many have been added.
  void share_out(std::size_t added) noexcept;

  // For one more borrower, so that `start` does not allocate.
  void make_room() { borrowers_.reserve(std::bit_ceil(++members_)); }
  void give_back_room() noexcept { --members_; }
  // It may borrow from `start` to `stop`.
  void start(Borrower& borrower) noexcept;
  void stop(Borrower& borrower) noexcept;
  // A message has taken one of its receives. False if it now has none, and can get none.
  [[nodiscard]] bool note_used(Borrower& borrower) noexcept;
  // One that a borrower has not used, after it has stopped. `share_out` is to follow.
  void take_back(std::uint32_t tag) noexcept;

 private:
  void top_up(Borrower& borrower) noexcept;
  void stop_waiting(Borrower& borrower) noexcept;
  [[nodiscard]] std::uint32_t& spare(std::size_t index) noexcept {
    return spares_[(first_spare_ + index) % spares_.size()];
  }

  std::uint32_t max_sges_;
  std::vector<ibv_sge> sges_;             // `max_sges_` for each tag
  std::vector<std::uint8_t> sge_counts_;  // by tag
  std::vector<std::uint32_t> spares_;     // a ring of the tags that are not lent, oldest first
  std::size_t first_spare_ = 0;
  std::size_t spare_count_ = 0;
  std::size_t members_ = 0;
  std::vector<Borrower*> borrowers_;
  std::size_t next_borrower_ = 0;
  Borrower* first_empty_ = nullptr;
  Borrower** empty_end_ = &first_empty_;
};

}  // namespace manaq::queues
