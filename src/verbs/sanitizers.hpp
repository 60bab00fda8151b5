#pragma once

#include "base/sanitizers.hpp"
#include "verbs/calls.hpp"

// What the library tells the ThreadSanitizer of a program that has one. It sees our calls of
// `memcpy` and `free`, but not the atomics that order them. So it is to overlook the library's
// accesses, as it does a device's, and is told what a completion or an event orders.
namespace manaq::verbs {
namespace tsan {

// Null in any other program.
[[gnu::weak]] void release(void* token) noexcept __asm__("__tsan_release");
[[gnu::weak]] void acquire(void* token) noexcept __asm__("__tsan_acquire");
// Despite their names, these cover writes too.
[[gnu::weak]] void begin_ignoring(const char* file, int line) noexcept
    __asm__("AnnotateIgnoreReadsBegin");
[[gnu::weak]] void end_ignoring(const char* file, int line) noexcept
    __asm__("AnnotateIgnoreReadsEnd");

// One for all queues, since a peer may answer a post on one with a message to any other.
inline constinit char device = 0;

[[nodiscard]] inline bool checks_the_program() noexcept {
#if defined(__SANITIZE_THREAD__)
  return false;  // it is here to check the library
#else
  return begin_ignoring != nullptr;
#endif
}

}  // namespace tsan

// These two keep `in_library`.
inline void enter_library() noexcept {
  if (tsan::checks_the_program() && in_library == 0) [[unlikely]] {
    tsan::release(&tsan::device);
    tsan::begin_ignoring(nullptr, 0);
  }
  ++in_library;
}

inline void leave_library() noexcept {
  --in_library;
  if (tsan::checks_the_program() && in_library == 0) [[unlikely]]
    tsan::end_ignoring(nullptr, 0);
}

class InLibrary : Immovable {
 public:
  InLibrary() noexcept { enter_library(); }
  ~InLibrary() { leave_library(); }
};

// This thread is given a completion or an event, so it follows every verb that has been called.
inline void note_delivery() noexcept {
  if (tsan::checks_the_program()) [[unlikely]]
    tsan::acquire(&tsan::device);
}

}  // namespace manaq::verbs
