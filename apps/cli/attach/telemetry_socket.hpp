#pragma once

#include <sys/types.h>

#include <string>
#include <utility>

namespace manaq::cli {

// Owns a file descriptor.
class OpenFile {
 public:
  explicit OpenFile(int descriptor = -1) noexcept : descriptor_(descriptor) {}
  OpenFile(OpenFile&& other) noexcept : descriptor_(std::exchange(other.descriptor_, -1)) {}
  OpenFile& operator=(OpenFile other) noexcept {
    std::swap(descriptor_, other.descriptor_);
    return *this;
  }
  ~OpenFile();

  [[nodiscard]] int get() const noexcept { return descriptor_; }
  explicit operator bool() const noexcept { return descriptor_ >= 0; }

 private:
  int descriptor_;
};

// The telemetry socket of one process of this user. Once found it is held, so it never stands for
// a later process with the same id.
class TelemetrySocket {
 public:
  // `id` may be any thread's. Throws Error.
  explicit TelemetrySocket(pid_t id);

  // A connection that does not block; none if too many wait for the process to accept them. Throws
  // Error.
  [[nodiscard]] OpenFile connect() const;
  // Throws Error if the process cannot answer, since a signal or a debugger has stopped it.
  void require_running() const;

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  // For an Error: "ask process 12".
  [[nodiscard]] std::string action() const;

 private:
  pid_t pid_ = 0;
  OpenFile file_;
};

}  // namespace manaq::cli
