#pragma once

#include <algorithm>
#include <bit>
#include <cstddef>
#include <memory>
#include <span>
#include <type_traits>

#include "base/immovable.hpp"

namespace manaq::softnic {

// A list of words that needs no allocation for just one. Most rings have one page.
template <class Word>
class SmallVector : Immovable {
  static_assert(std::is_scalar_v<Word>);

 public:
  SmallVector() noexcept : one_() {}
  ~SmallVector() { clear(); }

  [[nodiscard]] std::span<Word> all() noexcept { return {size_ > 1 ? many_ : &one_, size_}; }
  [[nodiscard]] std::span<const Word> all() const noexcept {
    return {size_ > 1 ? many_ : &one_, size_};
  }

  void push_back(Word word) {
    if (size_ == 0) {
      one_ = word;
    } else {
      if (std::has_single_bit(size_)) grow();
      many_[size_] = word;
    }
    ++size_;
  }
  void clear() noexcept {
    release();
    size_ = 0;
  }

 private:
  void grow() {
    Word* const larger = std::allocator<Word>().allocate(2 * size_);
    std::ranges::copy(all(), larger);
    release();
    many_ = larger;
  }
  void release() noexcept {
    if (size_ > 1) std::allocator<Word>().deallocate(many_, std::bit_ceil(size_));
  }

  union {
    Word one_;    // NOLINT(*-identifier-naming): private, through the union
    Word* many_;  // NOLINT(*-identifier-naming)
  };
  std::size_t size_ = 0;
};

}  // namespace manaq::softnic
