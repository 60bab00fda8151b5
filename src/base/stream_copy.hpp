#pragma once

#include <cstddef>
#include <cstring>
#include <span>

#include "base/bytes.hpp"

// A build with checks keeps to `memcpy`, which a sanitizer sees.
#if defined(__x86_64__) && defined(NDEBUG)
#include <cpuid.h>

namespace manaq {

inline const bool kHasFastStrings = [] {
  constexpr unsigned kErms = 1U << 9;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 && (ebx & kErms) != 0;
}();

// Copies to lines that another core has read. A string move takes each without fetching what it
// held, but is slow to start, and on AMD where it would store just ahead of its loads in a page.
inline void stream_copy(std::span<std::byte> to, const std::byte* from) noexcept {
  std::byte* start = to.data();
  std::size_t bytes = to.size();
  if (bytes >= 1024 && kHasFastStrings &&
      (address_of(start) - address_of(from)) % kPageBytes >= 32) {
    asm volatile("rep movsb" : "+D"(start), "+S"(from), "+c"(bytes) : : "memory");
  } else {
    std::memcpy(start, from, bytes);
  }
}

}  // namespace manaq
#else
namespace manaq {

inline void stream_copy(std::span<std::byte> to, const std::byte* from) noexcept {
  std::memcpy(to.data(), from, to.size());
}

}  // namespace manaq
#endif
