// The C library gives back a thread's stack with no call that we see. So when a thread ends, the
// device gets a copy of the pages of its stack that are registered.
#include <pthread.h>

#include <cerrno>
#include <memory>
#include <new>
#include <tuple>

#include "verbs/own_threads.hpp"
#include "verbs/pinning/pins.hpp"

namespace manaq::verbs {

namespace {

// Empty if the attributes leave the stack to the C library.
Range stack_in(const pthread_attr_t& attributes) noexcept {
  void* start = nullptr;
  std::size_t bytes = 0;
  pthread_attr_getstack(&attributes, &start, &bytes);
  const bool is_given = start != nullptr && reinterpret_cast<std::uintptr_t>(start) + bytes != 0;
  return is_given ? Range::of(start, bytes) : Range{};
}

struct ThreadStack : Immovable {
  ThreadStack() = default;
  ~ThreadStack() {
    pthread_attr_t attributes;
    if (Pins::active() == nullptr || pthread_getattr_np(pthread_self(), &attributes) != 0) return;
    const Range stack = stack_in(attributes);
    pthread_attr_destroy(&attributes);
    if (Pins* pins = Pins::in(stack))
      std::ignore = pins->set_aside(stack.pages(), Pins::Transfer::copied);
  }
};

struct ThreadStart {
  void* (*body)(void*);
  void* argument;
};

void* run_thread(void* pointer) {
  const ThreadStart start = *std::unique_ptr<ThreadStart>(static_cast<ThreadStart*>(pointer));
  static thread_local const ThreadStack kStack;
  return start.body(start.argument);
}

}  // namespace

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): theirs are reserved
extern "C" int pthread_create(pthread_t* thread, const pthread_attr_t* attributes,
                              void* (*body)(void*), void* argument) noexcept {
  if (threads_start_in_tsan()) return libc::pthread_create(thread, attributes, body, argument);
  if (in_library != 0) return start_own_thread(thread, attributes, body, argument);
  // The program gives back a stack of its own by a call that we see.
  if (attributes != nullptr && !stack_in(*attributes).empty())
    return libc::pthread_create(thread, attributes, body, argument);
  std::unique_ptr<ThreadStart> start(new (std::nothrow) ThreadStart{body, argument});
  if (!start) return EAGAIN;
  const int error = libc::pthread_create(thread, attributes, &run_thread, start.get());
  if (error == 0) std::ignore = start.release();
  return error;
}

}  // namespace manaq::verbs
