#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "bus/pages.hpp"

namespace manaq::softnic {

// A table that starts as zero bytes, and takes memory only for the pages that are written.
template <class Slot, std::size_t Size>
class SparseArray {
  static_assert(std::is_trivially_destructible_v<Slot> &&
                Size * sizeof(Slot) < bus::kHugePageBytes);

 public:
  [[nodiscard]] Slot& operator[](std::size_t index) const noexcept { return all()[index]; }
  [[nodiscard]] std::span<Slot, Size> all() const noexcept {
    return std::span<Slot, Size>(reinterpret_cast<Slot*>(pages_.bytes().data()), Size);
  }

 private:
  bus::Pages pages_ = bus::Pages::anonymous(Size * sizeof(Slot));
};

}  // namespace manaq::softnic
