#pragma once

#include <sys/types.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>

#include "common/descriptor.hpp"

namespace manaq::app {

// A forked process, with a stream socket to it. It outlives neither this object nor its parent, and
// leaves Ctrl-C, which reaches both, to the parent.
class ChildProcess {
 public:
  // The child runs `body` with its end of the socket, and exits with the result.
  ChildProcess(const std::string& action, const std::function<int(int socket)>& body);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess() { kill(); }

  [[nodiscard]] pid_t pid() const noexcept { return pid_; }
  [[nodiscard]] int socket() const noexcept { return socket_.get(); }
  [[nodiscard]] int release_socket() noexcept { return socket_.release(); }

  // These return the status of waitpid(2), or nothing if the child has not ended in time.
  std::optional<int> wait(std::optional<std::chrono::milliseconds> limit = {}) noexcept;
  std::optional<int> terminate() noexcept;
  // Gives up on a child that is stuck in the kernel.
  std::optional<int> kill() noexcept;

 private:
  pid_t pid_ = 0;
  Descriptor socket_;
  std::optional<int> status_;
};

}  // namespace manaq::app
