// The system calls and allocations of a run, as programs that are not ours count them.
#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "apps/perf.hpp"
#include "support/paths.hpp"

namespace manaq::test {
namespace {

constexpr long kFew = 2'000;
constexpr long kMany = 42'000;
// Set-up varies a little from run to run. One in a batch of 32 would make 1,250.
constexpr long kSlack = 400;
constexpr int kRetries = 3;

constexpr bool sanitized() { return !std::string_view(MANAQ_SANITIZERS).starts_with("none"); }

Outcome run_under(const std::vector<std::string>& wrapper, const std::string& arguments) {
  Launch launch = perf_with(arguments);
  launch.words.insert(launch.words.begin(), wrapper.begin(), wrapper.end());
  launch.unprivileged = false;  // the wrapper opens files of the build folder
  return run(launch);
}

// The sum of one column over the lines that have `word`.
long total(const Outcome& outcome, const std::string& word, std::size_t column) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  long sum = 0;
  std::istringstream text(outcome.err);
  for (std::string line; std::getline(text, line);) {
    if (line.find(word) != std::string::npos) sum += std::stol(words_of(line).at(column));
  }
  EXPECT_GT(sum, 0) << outcome.err;
  return sum;
}

class CostOfAMessage : public testing::TestWithParam<const char*> {
 protected:
  void SetUp() override {
    if (sanitized()) GTEST_SKIP() << "a sanitizer has its own allocator and system calls";
    cpu_set_t allowed;
    sched_getaffinity(0, sizeof allowed, &allowed);
    if (CPU_COUNT(&allowed) < 2) GTEST_SKIP() << "on one CPU, the ends yield for each message";
  }

  static long growth(const std::vector<std::string>& wrapper, const std::string& word,
                     std::size_t column) {
    const auto with = [&](long count) {
      return total(run_under(wrapper, fmt::format("{} -s 64 -n {}", GetParam(), count)), word,
                   column);
    };
    // A real cost shows every time. The waits of set-up on a loaded machine do not.
    long least = with(kMany) - with(kFew);
    for (int retry = 0; retry < kRetries && least >= kSlack; ++retry) {
      least = std::min(least, with(kMany) - with(kFew));
    }
    return least;
  }
};

TEST_P(CostOfAMessage, HasNoSystemCall) {
  if (run({.words = {"/usr/bin/strace", "-c", "/bin/true"}, .unprivileged = false}).status != 0) {
    GTEST_SKIP() << "strace is missing, or may not trace here";
  }
  // Set-up sleeps while it waits, and the adapter's thread looks at a program that has lost its
  // CPU, as often as the machine is slow.
  const char* calls = "-etrace=!clock_nanosleep,ppoll,epoll_wait,recvfrom,membarrier";
  EXPECT_LT(growth({"/usr/bin/strace", "-cf", "-Ucalls", calls}, " total", 0), kSlack);
}

TEST_P(CostOfAMessage, HasNoHeapAllocation) {
  EXPECT_LT(growth({"/usr/bin/env", "LD_PRELOAD=" + built("tests/bench/count_allocations.so")},
                   "allocations:", 1),
            kSlack);
}

INSTANTIATE_TEST_SUITE_P(Perf, CostOfAMessage,
                         testing::Values("send-lat", "read-bw --verify", "send-bw -c UD"), name_of);

}  // namespace
}  // namespace manaq::test
