#include "runtime/workers/alarms.hpp"

#include <algorithm>

namespace manaq {

void detail::Chore::leave_alarms() noexcept { alarms_->remove(*this); }

namespace workers {

Alarms::~Alarms() {
  for (const Entry& entry : heap_) entry.chore->alarms_ = nullptr;
}

void Alarms::set(detail::Chore& chore, Instant due) {
  chore.disarm();
  heap_.emplace_back();
  chore.alarms_ = this;
  settle(heap_.size() - 1, {due, next_order_++, &chore});
}

void Alarms::remove(detail::Chore& chore) noexcept {
  chore.alarms_ = nullptr;
  const Entry last = heap_.back();
  heap_.pop_back();
  if (last.chore != &chore) settle(chore.place_, last);
}

detail::Chore* Alarms::take_due(Instant now) noexcept {
  if (next_due() > now) return nullptr;
  detail::Chore* chore = heap_.front().chore;
  remove(*chore);
  return chore;
}

void Alarms::abandon_all() {
  std::vector<Entry> entries = heap_;
  std::ranges::sort(entries, {}, &Entry::order);
  for (const Entry& entry : entries) entry.chore->abandon();
}

// Moves the gap at `place` up or down to where the entry belongs.
void Alarms::settle(std::size_t place, Entry entry) noexcept {
  for (; place != 0 && entry < heap_[(place - 1) / 2]; place = (place - 1) / 2)
    put(place, heap_[(place - 1) / 2]);
  for (std::size_t child = 2 * place + 1; child < heap_.size(); child = 2 * place + 1) {
    if (child + 1 < heap_.size() && heap_[child + 1] < heap_[child]) ++child;
    if (entry < heap_[child]) break;
    put(std::exchange(place, child), heap_[child]);
  }
  put(place, entry);
}

void Alarms::put(std::size_t place, const Entry& entry) noexcept {
  heap_[place] = entry;
  entry.chore->place_ = place;
}

}  // namespace workers
}  // namespace manaq
