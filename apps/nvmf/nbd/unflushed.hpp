#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "nvmf/nbd/bytes.hpp"

namespace manaq::nbd {

// What a range of whole blocks is to hold.
struct Extent {
  enum class Kind : std::uint8_t { data, zeroes, trimmed };

  [[nodiscard]] std::uint64_t end() const noexcept { return offset + length; }
  [[nodiscard]] Extent part(std::uint64_t from, std::uint64_t to) const noexcept {
    return {kind, from, to - from, kind == Kind::data ? data.part(from - offset, to - from) : data};
  }

  Kind kind = Kind::data;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  Bytes data = {};
};

// The changes that the target has acknowledged and no flush has covered. It has only the newest for
// each block, so they can be sent again in any order, and none undoes a later one.
class Unflushed {
 public:
  // How much memory all changes so far have taken, which also dates them.
  enum class Mark : std::uint64_t {};

  // One that is durable only displaces older ones.
  void add(const Extent& extent, bool is_durable);
  [[nodiscard]] Mark mark() const noexcept { return Mark{added_}; }
  void forget_through(Mark mark);

  [[nodiscard]] bool empty() const noexcept { return entries_.empty(); }
  // No less than the memory that it holds.
  [[nodiscard]] std::uint64_t bytes() const noexcept { return empty() ? 0 : added_ - forgotten_; }
  [[nodiscard]] bool overlaps(std::uint64_t begin, std::uint64_t end) const noexcept;
  [[nodiscard]] std::vector<Extent> extents() const;

 private:
  struct Entry {
    Extent extent;
    Mark mark;
  };

  std::map<std::uint64_t, Entry> entries_;  // by their ends
  std::uint64_t added_ = 0;
  std::uint64_t forgotten_ = 0;
};

}  // namespace manaq::nbd
