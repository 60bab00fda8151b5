#pragma once

#include <sys/types.h>

#include <string>

#include "common/descriptor.hpp"

namespace manaq::cli {

// The telemetry socket of one process of this user. Once found it is held, so it never stands for
// a later process with the same id.
class TelemetrySocket {
 public:
  // `id` may be any thread's. Throws Error.
  explicit TelemetrySocket(pid_t id);

  // A connection that does not block; none if too many wait for the process to accept them. Throws
  // Error.
  [[nodiscard]] app::Descriptor connect() const;
  // Throws Error if the process cannot answer, since a signal or a debugger has stopped it.
  void require_running() const;

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  // For an Error: "ask process 12".
  [[nodiscard]] std::string action() const;

 private:
  pid_t pid_ = 0;
  app::Descriptor file_;
};

}  // namespace manaq::cli
