#pragma once

#include <cstddef>
#include <cstdint>

// Hints for the cache. They never fault, so any address will do.
namespace manaq {

inline constexpr std::uint32_t kCacheLineBytes = 64;

inline void prefetch_to_read(std::uintptr_t address) noexcept {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

inline void prefetch_to_read(std::uintptr_t address, std::size_t bytes) noexcept {
#pragma GCC unroll 8
  for (std::size_t at = 0; at < bytes; at += kCacheLineBytes) prefetch_to_read(address + at);
}

inline void prefetch_to_write(std::uintptr_t address) noexcept {
#ifdef __x86_64__
  // Compilers use it only for CPUs that announce it, though the others ignore it.
  asm volatile("prefetchw (%0)" : : "r"(address));
#else
  __builtin_prefetch(reinterpret_cast<const void*>(address), 1);
#endif
}

}  // namespace manaq
