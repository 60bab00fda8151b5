#include "common/child_process.hpp"

#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <thread>

#include "common/program.hpp"
#include "manaq/shortage.hpp"

namespace manaq::app {

ChildProcess::ChildProcess(const std::string& action, const std::function<int(int)>& body) {
  std::fflush(nullptr);  // or both would write what is buffered
  const pid_t parent = getpid();
  const std::string remedy = remedy_for_thread();  // now, since it changes errno
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    fail_system_call(action);
  pid_ = fork();
  close(ends[pid_ == 0 ? 0 : 1]);
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != parent) _exit(static_cast<int>(Exit::failed_run));  // it has died already
    std::signal(SIGINT, SIG_IGN);
    std::exit(body(ends[1]));
  }
  socket_ = Descriptor(ends[0]);
  if (pid_ < 0) fail_system_call(action, remedy);
}

std::optional<int> ChildProcess::wait(std::optional<std::chrono::milliseconds> limit) noexcept {
  const auto start = std::chrono::steady_clock::now();
  for (int status = 0; !status_; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
    if (waitpid(pid_, &status, limit ? WNOHANG : 0) != 0) return status_ = status;
    if (std::chrono::steady_clock::now() - start >= limit) break;
  }
  return status_;
}

std::optional<int> ChildProcess::terminate() noexcept {
  if (!status_) ::kill(pid_, SIGTERM);
  return wait();
}

std::optional<int> ChildProcess::kill() noexcept {
  if (!status_) ::kill(pid_, SIGKILL);
  return wait(std::chrono::seconds(5));
}

}  // namespace manaq::app
