#include "driver/queues/routes.hpp"

#include <algorithm>
#include <bit>
#include <utility>

namespace manaq::queues {

void Routes::make_room(std::size_t more) {
  const std::size_t needed = std::bit_ceil(std::max<std::size_t>(2 * (used_ + more), 32));
  if (needed <= slots_.size()) return;
  const std::vector<Route> old = std::exchange(slots_, std::vector<Route>(needed));
  shift_ = 32 - static_cast<unsigned>(std::countr_zero(needed));
  for (const Route& route : old) {
    if (route.qp != nullptr) slots_[slot_of(route.source)] = route;
  }
}

void Routes::add(const Route& route) noexcept {
  slots_[slot_of(route.source)] = route;
  ++used_;
}

void Routes::remove(hw::CqeSource source) noexcept {
  std::size_t slot = slot_of(source);
  slots_[slot] = {};
  --used_;
  // The routes behind the gap may have probed past it.
  for (slot = after(slot); slots_[slot].qp != nullptr; slot = after(slot)) {
    const Route moved = std::exchange(slots_[slot], {});
    slots_[slot_of(moved.source)] = moved;
  }
}

}  // namespace manaq::queues
