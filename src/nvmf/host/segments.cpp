#include "nvmf/host/segments.hpp"

#include <algorithm>
#include <cstring>

#include "base/fail.hpp"

namespace manaq::nvmf {

Segment Segment::read_only(std::span<const std::byte> memory) noexcept {
  Segment segment(std::span(const_cast<std::byte*>(memory.data()), memory.size()));
  segment.read_only_ = true;
  return segment;
}

Segment Segment::lent(const MemoryRegion& region, std::size_t offset, std::size_t length) {
  const std::size_t size = region.bytes().size();
  if (offset > size || length > size - offset) {
    fail_invalid({.action = fmt::format("lend {} bytes at offset {} of a region", length, offset),
                  .cause = fmt::format("it has {} bytes", size)});
  }
  Segment segment(region.bytes().subspan(offset, length));
  segment.region_ = &region;
  return segment;
}

namespace host {
namespace {

// Less is quicker to copy than to give a command of its own.
constexpr std::size_t kShortestLentRun = 4096;

}  // namespace

Task<> Staging::open(Worker& worker, std::uint32_t slots) {
  memory_ = co_await worker.expose(std::size_t{slots} * kSlotBytes);
  free_.reserve(slots);
  for (auto slot = static_cast<std::uint16_t>(slots); slot-- != 0;) free_.push_back(Slot{slot});
}

std::span<std::byte> Cursor::rest() noexcept {
  for (; offset_ >= segment_->size(); ++segment_) offset_ -= segment_->size();
  return segment_->bytes_.subspan(offset_);
}

Cursor::Run Cursor::next_run(std::uint32_t most, std::uint32_t block_bytes) noexcept {
  const std::size_t enough = std::max<std::size_t>(kShortestLentRun, block_bytes);
  std::size_t bytes = rest().size();
  if (segment_->is_lent() && bytes >= std::min<std::size_t>(most, enough)) {
    bytes = round_down(std::min<std::size_t>(bytes, most), block_bytes);
    return {static_cast<std::uint32_t>(bytes), false};
  }
  const std::size_t limit = std::min(most, Staging::kSlotBytes);
  for (const Segment* next = segment_ + 1; bytes < limit; bytes += next++->size()) {
    if (next->is_lent() && next->size() >= enough) break;
  }
  return {static_cast<std::uint32_t>(std::min(round_up(bytes, block_bytes), limit)), true};
}

// A region's data is never sent in a capsule: the SEND may be repeated after the response, when the
// caller no longer has the region.
void Cursor::send(Queue& queue, const Command& command, std::uint32_t bytes) {
  const std::byte* start = rest().data();
  const MemoryRegion* region = segment_->region_;
  if (region == nullptr) return queue.send(command, segment_->buffer_.part(offset_, bytes));
  queue.send(command, region->remote(start - region->bytes().data()), bytes);
}

void Cursor::gather(std::span<std::byte> into) const noexcept {
  for (Cursor at = *this; !into.empty();) {
    const std::size_t bytes = std::min(at.rest().size(), into.size());
    std::memcpy(into.data(), at.rest().data(), bytes);
    at.advance(bytes);
    into = into.subspan(bytes);
  }
}

void Cursor::scatter(std::span<const std::byte> from) const noexcept {
  for (Cursor at = *this; !from.empty();) {
    const std::size_t bytes = std::min(at.rest().size(), from.size());
    std::memcpy(at.rest().data(), from.data(), bytes);
    at.advance(bytes);
    from = from.subspan(bytes);
  }
}

}  // namespace host
}  // namespace manaq::nvmf
