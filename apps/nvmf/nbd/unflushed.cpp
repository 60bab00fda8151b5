#include "nvmf/nbd/unflushed.hpp"

#include <algorithm>

namespace manaq::nbd {
namespace {

// Its own node, and that of an older entry which it cuts in two.
constexpr std::uint64_t kBytesPerEntry = 256;

}  // namespace

void Unflushed::add(const Extent& extent, bool is_durable) {
  if (empty()) forgotten_ = added_;
  auto next = entries_.upper_bound(extent.offset);
  while (next != entries_.end() && next->second.extent.offset < extent.end()) {
    Entry& older = next->second;
    if (older.extent.offset < extent.offset) {
      entries_.emplace_hint(
          next, extent.offset,
          Entry{older.extent.part(older.extent.offset, extent.offset), older.mark});
    }
    if (older.extent.end() > extent.end()) {
      older.extent = older.extent.part(extent.end(), older.extent.end());
    } else {
      next = entries_.erase(next);
    }
  }
  added_ += kBytesPerEntry + (is_durable ? 0 : extent.data.size());
  if (!is_durable) entries_.emplace_hint(next, extent.end(), Entry{extent, mark()});
}

void Unflushed::forget_through(Mark mark) {
  std::erase_if(entries_, [mark](const auto& entry) { return entry.second.mark <= mark; });
  forgotten_ = std::max(forgotten_, static_cast<std::uint64_t>(mark));
}

bool Unflushed::overlaps(std::uint64_t begin, std::uint64_t end) const noexcept {
  const auto first = entries_.upper_bound(begin);
  return first != entries_.end() && first->second.extent.offset < end;
}

std::vector<Extent> Unflushed::extents() const {
  std::vector<Extent> extents;
  extents.reserve(entries_.size());
  for (const auto& [end, entry] : entries_) extents.push_back(entry.extent);
  return extents;
}

}  // namespace manaq::nbd
