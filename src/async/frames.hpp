#pragma once

#include <cstddef>

#include "manaq/task.hpp"

namespace manaq::async {

// A base for what is made with each task, and so takes its memory where tasks do.
struct FrameAllocated {
  static void* operator new(std::size_t bytes) { return detail::allocate_frame(bytes); }
  static void operator delete(void* address, std::size_t bytes) noexcept {
    detail::free_frame(address, bytes);
  }
};

}  // namespace manaq::async
