#include "softnic/queues/deferred_completions.hpp"

#include <algorithm>
#include <bit>

namespace manaq::softnic {

void DeferredCompletions::make_room(std::size_t receives) {
  // More than any port could bring while its acknowledgements wait.
  constexpr std::size_t kMostEntries = std::size_t{1} << 20;
  entries_.reserve(std::bit_ceil(std::min(receives_ + receives + 1, kMostEntries)));
  receives_ += receives;
}

std::uint32_t DeferredCompletions::extend() noexcept {
  entries_.emplace_back();
  return static_cast<std::uint32_t>(entries_.size() - 1);
}

void DeferredCompletions::move_first(List& from, List& to) noexcept {
  const std::uint32_t index = from.first_;
  from.first_ = std::exchange(entries_[index].next, kNone);
  append(to, index, index);
}

void DeferredCompletions::move_of(hw::CqeSource source, List& from, List& to) noexcept {
  List others;
  while (!from.empty()) move_first(from, entries_[from.first_].source == source ? to : others);
  from = others;
}

}  // namespace manaq::softnic
