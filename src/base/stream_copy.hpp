#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "base/bytes.hpp"

namespace manaq {

// Whether the CPU has fast ones, and no sanitizer is there to miss them.
extern const bool kUsesStringMoves;

// Copies to lines that another core has read. A string move takes each without fetching what it
// held, but is slow to start, and on AMD where it would store just ahead of its loads in a page.
inline void stream_copy(std::span<std::byte> to, const std::byte* from) noexcept {
  std::byte* start = to.data();
  std::size_t bytes = to.size();
#ifdef __x86_64__
  if (bytes >= 1024 && kUsesStringMoves &&
      (address_of(start) - address_of(from)) % kPageBytes >= 32) {
    asm volatile("rep movsb" : "+D"(start), "+S"(from), "+c"(bytes) : : "memory");
    return;
  }
#endif
  std::memcpy(start, from, bytes);
}

}  // namespace manaq
