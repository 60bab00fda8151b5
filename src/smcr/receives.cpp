#include "smcr/receives.hpp"

#include <algorithm>
#include <atomic>

#include "smcr/cdc.hpp"
#include "smcr/llc.hpp"

namespace manaq::smcr {
namespace {

constexpr std::size_t kShortSlotBytes = 64;

bool starts_long_message(const std::byte* slot) noexcept {
  const auto header = load<llc::Header>(slot);
  const std::size_t length = header.length[0] | header.length[1] << 8;
  return header.code != 0 && header.code != cdc::kType && length > kMessageBytes;
}

}  // namespace

Receives::Receives(Worker& worker, Layout layout)
    : stride_(layout == Layout::full_size ? kLongestMessageBytes : kShortSlotBytes),
      slots_(worker.buffer(kCount * stride_)),
      tail_(layout == Layout::shared_tail ? worker.buffer(kLongestMessageBytes) : Buffer()) {
  for (std::uint32_t i = 0; i < kCount; ++i) *slot(i) = {};
}

Operation Receives::post(Connection& link) {
  const std::size_t offset = posted_++ % kCount * stride_;
  if (tail_.size() == 0) return link.receive(slots_.part(offset, stride_).sge());
  const std::array<ibv_sge, 2> pieces{
      slots_.part(offset, kMessageBytes).sge(),
      tail_.part(kMessageBytes, kLongestMessageBytes - kMessageBytes).sge()};
  return link.receive(std::span<const ibv_sge>(pieces));
}

std::optional<std::vector<std::byte>> Receives::whole(std::size_t bytes) const {
  if (tail_.size() == 0 || bytes <= kMessageBytes) return std::vector(start(), start() + bytes);
  std::vector message(tail_.bytes().data(), tail_.bytes().data() + bytes);
  std::copy_n(start(), kMessageBytes, message.begin());
  // A message's start lands before its tail, so this sees any that has touched the copy.
  std::atomic_thread_fence(std::memory_order_acquire);
  for (std::uint32_t later = taken_ + 1; later != posted_; ++later) {
    if (starts_long_message(slot(later))) return std::nullopt;
  }
  return message;
}

}  // namespace manaq::smcr
