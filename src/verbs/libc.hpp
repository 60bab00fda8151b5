#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <sys/syscall.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <span>

// The way past the functions that this library defines in the C library's place.
namespace manaq::verbs::libc {

// The definition that ours hides. Allocators call ours before any constructor has run, so this is
// constant-initialised.
template <class Function>
class Next {
 public:
  explicit constexpr Next(const char* name) noexcept : name_(name) {}

  [[nodiscard]] Function* get() noexcept {
    Function* function = if_known();
    if (function == nullptr) [[unlikely]]
      function_ = function = reinterpret_cast<Function*>(dlsym(RTLD_NEXT, name_));
    return function;
  }
  [[nodiscard]] Function* if_known() const noexcept {
    return function_.load(std::memory_order_relaxed);
  }
  template <class... Arguments>
  auto operator()(Arguments... arguments) noexcept {
    return get()(arguments...);
  }

 private:
  const char* name_;
  std::atomic<Function*> function_ = nullptr;
};

inline constinit Next<void(void*)> free("free");
inline constinit Next<long(long, ...)> syscall("syscall");
inline constinit Next<int(pthread_t*, const pthread_attr_t*, void* (*)(void*), void*)>
    pthread_create("pthread_create");

// UCX, Open MPI and libfabric patch the C library's `munmap` and its kin, and their callbacks may
// call verbs. So what runs under a lock goes straight to the kernel. Returns -1 and sets `errno`.
template <class... Arguments>
long kernel(long number, Arguments... arguments) noexcept {
  return syscall(number, std::uintptr_t(arguments)...);
}

// Zeroed pages, or null.
[[nodiscard]] std::byte* map_anonymous(std::size_t bytes) noexcept;

// Whole pages hold bytes that valgrind or ASan forbids a `memcpy` to read, so the kernel copies
// them, if it may.
void copy_pages(std::byte* to, std::span<std::byte> from) noexcept;

}  // namespace manaq::verbs::libc
