#pragma once

#include <coroutine>
#include <cstddef>
#include <cstdint>

#include "nvmf/target/image.hpp"

struct io_uring_sqe;

namespace manaq::nvmf::target {

// The most that is zeroed in one go, so that other hosts get their turn.
inline constexpr std::size_t kSliceBytes = 256 << 10;

// Work on an image. A DiskQueue changes it as it goes: what is left, and what to do next.
struct Work {
  enum class Step : std::uint8_t {
    read,
    write,
    zero,  // which falls back on the next two
    zero_by_hole,
    zero_by_writing,
    deallocate,
    flush,
  };

  // On a block device, punching a hole writes zeros, and only an ioctl discards.
  [[nodiscard]] bool is_discard() const noexcept {
    return step == Step::deallocate && image->is_device();
  }
  // The step, for io_uring or as a system call that blocks. Either gives the bytes
  // that were moved, or minus an errno.
  void prepare(io_uring_sqe& entry) const noexcept;
  [[nodiscard]] int call() const noexcept;

  Image* image = nullptr;
  Step step = Step::flush;
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  std::byte* data = nullptr;
  bool retried = false;
  Image::Ticket ticket = {};
};

// Start it, and await it for an errno or 0. Unlike a Condition's, this wait outlasts the worker's
// stop, since the kernel may still use the memory.
struct Job {
  [[nodiscard]] static bool await_ready() noexcept { return false; }
  void await_suspend(std::coroutine_handle<> task) noexcept { waiter = task; }
  [[nodiscard]] int await_resume() const noexcept { return error; }
  void end(int outcome) {
    error = outcome;
    waiter.resume();
  }

  Work work;
  std::coroutine_handle<> waiter = {};
  int error = 0;
};

}  // namespace manaq::nvmf::target
