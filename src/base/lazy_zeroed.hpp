#pragma once

#include <cstddef>
#include <span>
#include <type_traits>

#include "base/immovable.hpp"

namespace manaq {

// Zero bytes that take no memory until they are written: they lie among others of their size, on
// pages that nothing has touched. So the data path need not allocate what it may never use.
[[nodiscard]] std::byte* take_lazy_zeros(std::size_t bytes);
void give_back_lazy_zeros(std::span<std::byte> bytes) noexcept;

// Objects in such bytes.
template <class Object>
class LazyZeroed : Immovable {
  static_assert(std::is_trivially_destructible_v<Object>);

 public:
  explicit LazyZeroed(std::size_t count = 1)
      : objects_(reinterpret_cast<Object*>(take_lazy_zeros(count * sizeof(Object))), count) {}
  ~LazyZeroed() { give_back_lazy_zeros(std::as_writable_bytes(objects_)); }

  [[nodiscard]] Object* operator->() const noexcept { return objects_.data(); }
  [[nodiscard]] std::span<Object> all() const noexcept { return objects_; }

 private:
  std::span<Object> objects_;
};

}  // namespace manaq
