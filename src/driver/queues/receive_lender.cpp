#include "driver/queues/receive_lender.hpp"

#include <algorithm>
#include <array>
#include <utility>

#include "driver/queues/receive_queue.hpp"

namespace manaq::queues {

ReceiveLender::ReceiveLender(std::uint32_t max_wr, std::uint32_t max_sge)
    : max_sges_(max_sge),
      sges_(std::size_t{max_wr} * max_sge),
      sge_counts_(max_wr),
      spares_(max_wr) {}

void ReceiveLender::add(std::uint32_t tag, std::span<const ibv_sge> list) noexcept {
  std::ranges::copy(list, &sges_[std::size_t{tag} * max_sges_]);
  sge_counts_[tag] = static_cast<std::uint8_t>(list.size());
  spare(spare_count_++) = tag;
}

void ReceiveLender::take_back(std::uint32_t tag) noexcept { spare(spare_count_++) = tag; }

void ReceiveLender::share_out(std::size_t added) noexcept {
  while (first_empty_ != nullptr && spare_count_ != 0) {
    Borrower& borrower = *first_empty_;
    stop_waiting(borrower);
    top_up(borrower);
  }
  for (std::size_t left = std::min(added, borrowers_.size()); left != 0; --left)
    top_up(*borrowers_[next_borrower_++ % borrowers_.size()]);
}

void ReceiveLender::start(Borrower& borrower) noexcept {
  constexpr std::uint32_t kWhileIdle = 16;
  borrower.place_ = borrowers_.size();
  borrowers_.push_back(&borrower);
  borrower.held_ = 0;
  borrower.wanted_ = kWhileIdle;
  top_up(borrower);
}

void ReceiveLender::stop(Borrower& borrower) noexcept {
  if (std::exchange(borrower.wanted_, 0) == 0) return;
  borrowers_.back()->place_ = borrower.place_;
  borrowers_[borrower.place_] = borrowers_.back();
  borrowers_.pop_back();
  if (borrower.link_ != nullptr) stop_waiting(borrower);
}

void ReceiveLender::stop_waiting(Borrower& borrower) noexcept {
  Borrower* const next = *borrower.link_ = borrower.next_empty_;
  (next != nullptr ? next->link_ : empty_end_) = std::exchange(borrower.link_, nullptr);
}

bool ReceiveLender::note_used(Borrower& borrower) noexcept {
  --borrower.held_;
  if (borrower.wanted_ == 0) return true;
  borrower.wanted_ = std::min(borrower.wanted_ + 1, kMostLent);
  if (4 * borrower.held_ <= 3 * borrower.wanted_) top_up(borrower);
  return borrower.held_ != 0;
}

void ReceiveLender::top_up(Borrower& borrower) noexcept {
  // Its share falls with their number, so the spares last for many more than there are now.
  const std::size_t rivals = borrowers_.size() + 3;
  std::array<RecvRequest, kMostLent> requests;
  std::size_t count = 0;
  for (; borrower.held_ < borrower.wanted_ && borrower.held_ * rivals < spare_count_;
       ++borrower.held_, --spare_count_) {
    const std::uint32_t tag = spare(0);
    first_spare_ = (first_spare_ + 1) % spares_.size();
    requests[count++] = {tag, {&sges_[std::size_t{tag} * max_sges_], sge_counts_[tag]}};
  }
  // Its queue holds `kMostLent` of the largest.
  std::ignore = borrower.queue_.post(std::span(requests).first(count));
  if (borrower.held_ != 0 || borrower.link_ != nullptr) return;
  borrower.next_empty_ = nullptr;
  borrower.link_ = std::exchange(empty_end_, &borrower.next_empty_);
  *borrower.link_ = &borrower;
}

}  // namespace manaq::queues
