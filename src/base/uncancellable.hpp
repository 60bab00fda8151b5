#pragma once

#include <pthread.h>

#include "base/immovable.hpp"

namespace manaq {

// `pthread_cancel` unwinds the stack, which the driver's `noexcept` code cannot allow.
class Uncancellable : Immovable {
 public:
  explicit Uncancellable(bool needed = true) noexcept : needed_(needed) {
    if (needed_) pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before_);
  }
  ~Uncancellable() {
    if (needed_) pthread_setcancelstate(before_, nullptr);
  }

 private:
  bool needed_;
  int before_ = 0;
};

}  // namespace manaq
