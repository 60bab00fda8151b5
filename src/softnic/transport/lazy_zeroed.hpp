#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstring>
#include <mutex>
#include <span>
#include <type_traits>
#include <vector>

#include "base/bytes.hpp"
#include "base/immovable.hpp"
#include "bus/pages.hpp"

namespace manaq::softnic {

// An object of zero bytes that takes no memory until it is written: it lies among others of its
// kind, on pages that nothing has touched. So the data path need not allocate what few of them use.
template <class Object>
class LazyZeroed : Immovable {
  static_assert(std::is_trivially_destructible_v<Object>);

 public:
  LazyZeroed() {
    Store& store = the_store();
    const std::scoped_lock lock(store.mutex);
    if (store.free.empty()) store.grow();
    object_ = store.free.back();
    store.free.pop_back();
  }
  ~LazyZeroed() {
    clear(std::as_writable_bytes(std::span(object_, 1)));
    Store& store = the_store();
    const std::scoped_lock lock(store.mutex);
    store.free.push_back(object_);
  }

  [[nodiscard]] Object* operator->() const noexcept { return object_; }

 private:
  static constexpr std::size_t kPerChunk = 64;

  struct Store {
    void grow() {
      const std::size_t all = (chunks.size() + 1) * kPerChunk;
      if (free.capacity() < all) free.reserve(2 * all);
      chunks.push_back(bus::Pages::anonymous(kPerChunk * sizeof(Object)));
      auto* const first = reinterpret_cast<Object*>(chunks.back().bytes().data());
      for (std::size_t i = kPerChunk; i-- != 0;) free.push_back(first + i);
    }

    std::mutex mutex;
    std::vector<bus::Pages> chunks;
    std::vector<Object*> free;
  };

  // Writes only to pages that have been written. The comparison reads padding, and valgrind's
  // suppression for that knows it by `memcmp`.
  static void clear(std::span<std::byte> rest) noexcept {
    static constexpr std::array<std::byte, kPageBytes> kZeros{};
    while (!rest.empty()) {
      const std::size_t bytes =
          std::min(rest.size(), kPageBytes - address_of(rest.data()) % kPageBytes);
      if (std::memcmp(rest.data(), kZeros.data(), bytes) != 0) std::memset(rest.data(), 0, bytes);
      rest = rest.subspan(bytes);
    }
  }

  // Never destroyed: a static object may hold a device.
  static Store& the_store() {
    static auto* const kStore = new Store;
    return *kStore;
  }

  Object* object_;
};

}  // namespace manaq::softnic
