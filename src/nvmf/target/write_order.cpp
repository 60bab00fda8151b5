#include "nvmf/target/write_order.hpp"

#include <algorithm>

namespace manaq::nvmf::target {
namespace {

bool may_be_one_write(const WriteOrder::Write& one, const WriteOrder::Write& other) noexcept {
  return one.path != other.path && one.namespace_id == other.namespace_id &&
         one.offset < other.offset + other.bytes && other.offset < one.offset + one.bytes;
}

}  // namespace

WriteOrder::Number WriteOrder::enter(Claim& claim, const Write& write) {
  const std::scoped_lock lock(mutex_);
  claim.write_ = write;
  claim.number_ = ++last_;
  claim.blocks_others_ = false;
  const Number rival = stamp(write, claim.number_);
  std::uint32_t blockers = 0;
  for (detail::ListNode* node = &claims_.next(); node != &claims_; node = &node->next()) {
    auto& earlier = static_cast<Claim&>(*node);
    if (earlier.number_ > rival) break;
    if (!may_be_one_write(earlier.write_, write)) continue;
    earlier.blocks_others_ = true;
    ++blockers;
  }
  claim.blockers_.store(blockers, std::memory_order_relaxed);
  claim.move_before(claims_);
  return rival;
}

void WriteOrder::leave(Claim& claim) {
  const std::scoped_lock lock(mutex_);
  for (detail::ListNode* node = &claim.next(); claim.blocks_others_ && node != &claims_;
       node = &node->next()) {
    auto& later = static_cast<Claim&>(*node);
    if (may_be_one_write(claim.write_, later.write_) && --later.blockers_ == 0)
      (*later.write_.wake)();
  }
  claim.unlink();
  claim.number_ = 0;
}

WriteOrder::Number WriteOrder::stamp(const Write& write, Number number) noexcept {
  constexpr std::uint64_t kStampsBetweenNamespaces = 1597;
  const std::uint64_t first = write.offset / kGrainBytes;
  const std::uint64_t grains = (write.offset + write.bytes - 1) / kGrainBytes - first + 1;
  const std::uint64_t start = first + write.namespace_id * kStampsBetweenNamespaces;
  Number rival = 0;
  for (std::uint64_t i = 0; i < std::min(grains, kStamps); ++i) {
    Stamp& one = stamps_[(start + i) % kStamps];
    one = {number, one.path == write.path ? one.last_of_others : one.last, write.path};
    rival = std::max(rival, one.last_of_others);
  }
  return rival;
}

}  // namespace manaq::nvmf::target
