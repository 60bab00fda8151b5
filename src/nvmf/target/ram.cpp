#include "nvmf/target/ram.hpp"

#include <algorithm>
#include <cstring>

#include "nvmf/target/work.hpp"

namespace manaq::nvmf::target {
namespace {

constexpr std::size_t kStripeBytes = 16 << 10;  // whole blocks of every size
constexpr std::size_t kStripeLocks = 256;

}  // namespace

Ram::Ram(const ProtectionDomain& domain, std::uint64_t bytes, Sharing sharing) {
  if (sharing != Sharing::none) locks_ = std::make_shared<std::vector<Lock>>(kStripeLocks);
  append(domain, bytes);
}

Ram::Ram(const Ram& smaller, const ProtectionDomain& domain, std::uint64_t more_bytes)
    : segments_(smaller.segments_), locks_(smaller.locks_) {
  append(domain, more_bytes);
}

void Ram::append(const ProtectionDomain& domain, std::uint64_t bytes) {
  const std::uint64_t start = segments_.empty() ? 0 : segments_.back().end();
  segments_.push_back({start, std::make_shared<MemoryRegion>(
                                  MemoryRegion::allocate(domain, bytes, IBV_ACCESS_LOCAL_WRITE))});
}

const Ram::Segment& Ram::segment_at(std::uint64_t offset) const noexcept {
  const Segment* segment = &segments_.back();
  while (segment->start > offset) --segment;
  return *segment;
}

Task<> Ram::read(Worker&, std::uint64_t offset, Buffer into) {
  co_return copy_out(offset, into.bytes());
}

Task<> Ram::write(Worker&, std::uint64_t offset, Buffer from) {
  co_return copy_in(offset, from.bytes());
}

Task<> Ram::flush(Worker&) { co_return; }

Task<> Ram::write_zeroes(Worker& worker, std::uint64_t offset, std::uint64_t bytes) {
  for (std::uint64_t done = 0; done < bytes; done += kSliceBytes) {
    if (done != 0) co_await worker.sleep({});
    zero(offset + done, std::min<std::uint64_t>(bytes - done, kSliceBytes));
  }
}

std::optional<ibv_sge> Ram::in_place(std::uint64_t offset, std::uint32_t bytes) const noexcept {
  const Segment& segment = segment_at(offset);
  if (offset + bytes > segment.end()) return std::nullopt;
  return segment.region->sge(offset - segment.start, bytes);
}

// The action gets a part of the range, and the number of bytes before it.
template <class Action>
void Ram::for_each_stripe(std::uint64_t offset, std::size_t bytes, const Action& action) const {
  for (std::size_t done = 0; done < bytes;) {
    const std::uint64_t stripe = (offset + done) / kStripeBytes;
    std::size_t end = bytes;
    std::unique_lock<std::mutex> lock;
    if (locks_ != nullptr) {
      lock = std::unique_lock((*locks_)[stripe % kStripeLocks].mutex);
      end = std::min(bytes, (stripe + 1) * kStripeBytes - offset);
    }
    while (done < end) {
      const Segment& segment = segment_at(offset + done);
      const std::size_t length = std::min(end, segment.end() - offset) - done;
      action(segment.region->bytes().subspan(offset + done - segment.start, length), done);
      done += length;
    }
  }
}

void Ram::copy_out(std::uint64_t offset, std::span<std::byte> into) const {
  for_each_stripe(offset, into.size(), [&](std::span<std::byte> part, std::size_t done) {
    std::memcpy(&into[done], part.data(), part.size());
  });
}

void Ram::copy_in(std::uint64_t offset, std::span<const std::byte> from) const {
  for_each_stripe(offset, from.size(), [&](std::span<std::byte> part, std::size_t done) {
    std::memcpy(part.data(), &from[done], part.size());
  });
}

void Ram::zero(std::uint64_t offset, std::size_t bytes) const {
  for_each_stripe(offset, bytes, [](std::span<std::byte> part, std::size_t) {
    std::memset(part.data(), 0, part.size());
  });
}

}  // namespace manaq::nvmf::target
