#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "base/bytes.hpp"
#include "hw/entries.hpp"

namespace manaq::queues {

class QueuePair;

enum class Side : std::uint8_t { send, receive };

// Finds the queue that a CQE belongs to. An open-addressed table, because a standard map's lookup
// alone costs as many instructions as the rest of a completion.
class Routes {
 public:
  struct Route {
    QueuePair* qp = nullptr;
    hw::CqeSource source = kFree;
    Side side = Side::send;
  };

  // Null for an unknown source.
  [[nodiscard]] const Route* find(hw::CqeSource source) const noexcept {
    const Route& route = slots_[slot_of(source)];
    return route.source == source ? &route : nullptr;
  }

  // After this, `more` routes can be added.
  void make_room(std::size_t more);
  void add(const Route& route) noexcept;
  void remove(hw::CqeSource source) noexcept;

  template <class Visitor>
  void for_each(Visitor visit) const {
    for (const Route& route : slots_) {
      if (route.qp != nullptr) visit(route);
    }
  }

  [[nodiscard]] std::size_t capacity() const noexcept { return slots_.size(); }

 private:
  static constexpr hw::CqeSource kFree{0xFFFF'FFFF};

  [[nodiscard]] std::size_t home_of(hw::CqeSource source) const noexcept {
    return (raw(source) * 0x9E37'79B1U) >> shift_;
  }
  [[nodiscard]] std::size_t after(std::size_t slot) const noexcept {
    return (slot + 1) & (slots_.size() - 1);
  }
  [[nodiscard]] std::size_t slot_of(hw::CqeSource source) const noexcept {
    std::size_t slot = home_of(source);
    while (slots_[slot].source != source) [[unlikely]] {
      if (slots_[slot].source == kFree) break;
      slot = after(slot);
    }
    return slot;
  }

  std::vector<Route> slots_ = std::vector<Route>(2);  // a power of two, at most half full
  unsigned shift_ = 31;
  std::size_t used_ = 0;
};

}  // namespace manaq::queues
