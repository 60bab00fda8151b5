#include "support/process.hpp"

#include <fcntl.h>
#include <grp.h>
#include <gtest/gtest.h>
#include <poll.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>
#include <iterator>
#include <sstream>

#include "base/fail.hpp"

namespace manaq::test {
namespace {

constexpr int kPatienceMs = 90'000;
constexpr int kStepMs = 5;
constexpr uid_t kNobody = 65534;

std::string contents(const Descriptor& file) {
  std::ifstream stream(fmt::format("/proc/self/fd/{}", file.get()));
  return {std::istreambuf_iterator<char>(stream), {}};
}

Descriptor new_file() {
  Descriptor file(memfd_create("output", MFD_CLOEXEC));
  if (!file || fcntl(file.get(), F_SETFL, O_APPEND) != 0) fail_with_errno("make an output file");
  return file;
}

// Between fork and exec, so system calls only.
[[noreturn]] void become(const Launch& launch, char* const* argv) {
  setpgid(0, 0);
  if (launch.one_cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
  }
  // Opened first, because the build folder may be closed to other users.
  const int program = open(argv[0], O_RDONLY | O_CLOEXEC);
  if (launch.unprivileged && getuid() == 0 && setgroups(0, nullptr) == 0 && setgid(kNobody) == 0 &&
      setuid(kNobody) != 0) {
    _exit(126);
  }
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  fexecve(program, argv, environ);
  _exit(127);
}

}  // namespace

Process::Process(const Launch& launch) : out_(new_file()), err_(new_file()) {
  std::vector<std::string> words = launch.words;
  std::vector<char*> argv(words.size() + 1);
  for (std::size_t i = 0; i < words.size(); ++i) argv[i] = words[i].data();
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail_with_errno("make a pipe");
  lifeline_ = Descriptor(ends[0]);
  const Descriptor held(ends[1]);

  pid_ = fork();
  if (pid_ < 0) fail_with_errno("start " + words[0]);
  if (pid_ != 0) return;
  dup2(out_.get(), STDOUT_FILENO);
  dup2(err_.get(), STDERR_FILENO);
  fcntl(held.get(), F_SETFD, 0);
  become(launch, argv.data());
}

Process::~Process() {
  if (pid_ < 0) return;
  kill(-pid_, SIGKILL);
  kill(pid_, SIGKILL);  // it may not have made its group yet
  waitpid(pid_, nullptr, 0);
}

bool Process::all_ended(int milliseconds) const {
  pollfd watched{.fd = lifeline_.get(), .events = POLLIN, .revents = 0};
  return poll(&watched, 1, milliseconds) > 0;
}

std::string Process::await_line(const Descriptor& file) const {
  for (int waited = 0; waited < kPatienceMs; waited += kStepMs) {
    const bool ended = all_ended(kStepMs);
    std::string text = contents(file);
    if (text.find('\n') != std::string::npos) return text;
    if (ended) break;
  }
  throw std::runtime_error("the program wrote no line; its standard error:\n" + contents(err_));
}

Outcome Process::finish() {
  if (!all_ended(kPatienceMs)) {
    ADD_FAILURE() << "a process of the program is still running";
    kill(-pid_, SIGKILL);
  }
  int status = 0;
  waitpid(std::exchange(pid_, -1), &status, 0);
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -WTERMSIG(status),
          .out = contents(out_),
          .err = contents(err_)};
}

std::vector<std::string> words_of(const std::string& line) {
  std::istringstream stream(line);
  return {std::istream_iterator<std::string>(stream), {}};
}

}  // namespace manaq::test
