// Calls of a sanitizer that the program may have, whether or not this library was built with it.
// Each is null in a program that has not.
#pragma once

#include <cstddef>

namespace manaq {

[[gnu::weak]] void start_asan() noexcept __asm__("__asan_init");
[[gnu::weak]] void start_tsan() noexcept __asm__("__tsan_init");
// LeakSanitizer looks for pointers in no other mapping.
[[gnu::weak]] void add_leak_root(const void* start, std::size_t bytes) noexcept
    __asm__("__lsan_register_root_region");
[[gnu::weak]] void remove_leak_root(const void* start, std::size_t bytes) noexcept
    __asm__("__lsan_unregister_root_region");

}  // namespace manaq
