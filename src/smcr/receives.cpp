#include "smcr/receives.hpp"

#include <algorithm>
#include <atomic>

#include "smcr/cdc.hpp"
#include "smcr/llc.hpp"
#include "smcr/sge.hpp"

namespace manaq::smcr {
namespace {

constexpr std::size_t kShortSlotBytes = 64;
// Receives take the halves of the shared buffer by turns, so two long messages in a row both stay.
constexpr std::uint32_t kTails = 2;

std::size_t tail_offset(std::uint32_t count) noexcept {
  return count % kTails * kLongestMessageBytes;
}

bool starts_long_message(const std::byte* slot) noexcept {
  const auto header = load<llc::Header>(slot);
  const std::size_t length = header.length[0] | header.length[1] << 8;
  return header.code != 0 && header.code != cdc::kType && length > kMessageBytes;
}

}  // namespace

Receives::Receives(Worker& worker, Layout layout)
    : stride_(layout == Layout::full_size ? kLongestMessageBytes : kShortSlotBytes),
      slots_(worker.buffer(kCount * stride_)),
      shared_(layout == Layout::shared_tail ? worker.buffer(kTails * kLongestMessageBytes)
                                            : Buffer()) {
  for (std::uint32_t i = 0; i < kCount; ++i) *slot(i) = {};
}

Operation Receives::post(Connection& link) {
  const std::uint32_t count = posted_++;
  const std::size_t offset = count % kCount * stride_;
  if (shared_.size() == 0) return link.receive(sge_of(slots_, offset, stride_));
  const std::array<ibv_sge, 2> pieces{
      sge_of(slots_, offset, kMessageBytes),
      sge_of(shared_, tail_offset(count), kLongestMessageBytes - kMessageBytes)};
  return link.receive(std::span<const ibv_sge>(pieces));
}

std::optional<std::vector<std::byte>> Receives::whole(std::size_t bytes) const {
  if (shared_.size() == 0 || bytes <= kMessageBytes) return std::vector(start(), start() + bytes);
  std::vector<std::byte> message(bytes);
  std::ranges::copy(shared_.bytes().subspan(tail_offset(taken_), bytes - kMessageBytes),
                    &message[kMessageBytes]);
  std::copy_n(start(), kMessageBytes, message.begin());
  // A message's start lands before its tail, so this sees any that has touched the copy.
  std::atomic_thread_fence(std::memory_order_acquire);
  for (std::uint32_t ahead = kTails; ahead < posted_ - taken_; ahead += kTails) {
    if (starts_long_message(slot(taken_ + ahead))) return std::nullopt;
  }
  return message;
}

}  // namespace manaq::smcr
