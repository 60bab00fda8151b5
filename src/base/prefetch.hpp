#pragma once

#include <cstdint>

// Hints for the cache. They never fault, so any address will do.
namespace manaq {

inline void prefetch_to_read(std::uintptr_t address) noexcept {
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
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
