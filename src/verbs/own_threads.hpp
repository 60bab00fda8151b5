#pragma once

#include <pthread.h>

namespace manaq::verbs {

// `pthread_create` for the device's threads. They are `in_library` for life, and they outlast the
// program's check for leaks, which must find no fault with them.
[[nodiscard]] int start_own_thread(pthread_t* thread, const pthread_attr_t* attributes,
                                   void* (*body)(void*), void* argument) noexcept;

// A ThreadSanitizer that is linked into the program, as clang's is, calls our `pthread_create` with
// a body of its own. A thread may call nothing that it wraps before that has run.
[[nodiscard]] bool threads_start_in_tsan() noexcept;

}  // namespace manaq::verbs
