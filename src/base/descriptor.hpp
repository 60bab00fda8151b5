#pragma once

#include <poll.h>

#include <chrono>
#include <span>
#include <utility>

namespace manaq {

// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int fd) noexcept : fd_(fd) {}
  Descriptor(Descriptor&& other) noexcept : fd_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    Descriptor old(std::exchange(fd_, other.release()));
    return *this;
  }
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  [[nodiscard]] int get() const noexcept { return fd_; }
  [[nodiscard]] int release() noexcept { return std::exchange(fd_, -1); }
  explicit operator bool() const noexcept { return fd_ >= 0; }

 private:
  int fd_ = -1;
};

// A flag that can be waited for with poll(2).
class EventFd {
 public:
  EventFd();
  explicit EventFd(Descriptor descriptor) noexcept : descriptor_(std::move(descriptor)) {}

  void signal() const noexcept;
  // Returns whether it had been signalled.
  bool clear() const noexcept;  // NOLINT(modernize-use-nodiscard): few callers care
  [[nodiscard]] bool wait(std::chrono::milliseconds limit) const noexcept;
  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

// Becomes readable at a time that any thread may set, and setting it wakes nobody.
class TimerFd {
 public:
  TimerFd();

  void start(std::chrono::nanoseconds delay) const noexcept;
  void clear() const noexcept;
  [[nodiscard]] int get() const noexcept { return descriptor_.get(); }

 private:
  Descriptor descriptor_;
};

// ppoll(2), which waits for ever if `limit` is the largest duration. Returns whether any is ready.
bool wait_for_any(std::span<pollfd> watched, std::chrono::nanoseconds limit) noexcept;

}  // namespace manaq
