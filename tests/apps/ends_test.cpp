#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <fstream>

#include "apps/perf.hpp"
#include "perf/socket.hpp"

namespace manaq::test {
namespace {

using perf::Socket;

// Prints a line soon, and goes on for a long time.
std::string long_run(const std::string& test) {
  std::string arguments = test + " --json -D 0.2 -s 64";
  for (int i = 0; i < 1000; ++i) arguments += ",64";
  return arguments;
}

pid_t child_of(const Process& process) {
  pid_t child = 0;
  std::ifstream(fmt::format("/proc/{0}/task/{0}/children", process.pid())) >> child;
  return child;
}

Socket call(std::uint16_t port) {
  return Socket::connect("127.0.0.1", port, perf::after(std::chrono::minutes(1)));
}

void write_to(const Socket& socket, std::string_view text) {
  while (!text.empty() && socket.wait(POLLOUT, perf::Deadline::max())) {
    const ssize_t count = send(socket.fd(), text.data(), text.size(), MSG_NOSIGNAL);
    if (count < 0) return;
    text.remove_prefix(count);
  }
}

// Passes the control messages on, but tells each end a wrong salt for the other's pattern.
void relay_with_wrong_salts(const Socket& one, const Socket& other) {
  std::array<pollfd, 2> ends = {{{one.fd(), POLLIN, 0}, {other.fd(), POLLIN, 0}}};
  std::array<std::string, 2> lines;
  while (poll(ends.data(), ends.size(), 60'000) > 0) {
    const std::size_t from = ends[0].revents != 0 ? 0 : 1;
    char letter = 0;
    if (read(ends[from].fd, &letter, 1) != 1) return;
    std::string& line = lines[from] += letter;
    if (line.ends_with("\"salt\":")) line += '1';
    if (letter == '\n') write_to(from == 0 ? other : one, std::exchange(line, ""));
  }
}

TEST(PerfEnds, BothPrintTheSameResult) {
  const std::string arguments = "write-bw -n 300 -q 2 --verify --json";
  Listener listener(arguments + " --profile minimal");
  const Outcome connected = run(connector(listener.port(), arguments));
  const Outcome listened = listener.finish();
  EXPECT_EQ(connected.status, 0) << connected.err;
  EXPECT_EQ(listened.status, 0) << listened.err;
  EXPECT_TRUE(lines_of(connected).at(0).verified);
  EXPECT_EQ(connected.out, listened.out);
}

TEST(PerfEnds, BothNameEveryMismatchWithBothValues) {
  Listener listener("send-bw -s 64 -c UD");
  const Outcome connected = run(connector(listener.port(), "send-lat -s 1k --ipv6"));
  const Outcome listened = listener.finish();
  expect_failure(connected, 2, "the test is send-lat here and send-bw there");
  expect_failure(connected, 2, "(--ipv6) is IPv6 here and IPv4 there");
  expect_failure(listened, 2, "(-s) is 64 here and 1024 there");
  expect_failure(listened, 2, "(-c) is UD here and RC there");
}

TEST(PerfEnds, ConnectSaysThatNobodyListens) {
  // The port of a connection's active end: nobody listens there, and nobody else can take it.
  const Socket door = Socket::listen("127.0.0.1", 0);
  const Socket keeper = call(door.local_port());
  expect_failure(run(connector(keeper.local_port(), "send-lat --patience 0.2")), 1,
                 "nobody listens");
}

TEST(PerfEnds, EndsThatShareNoLinkSaySo) {
  const std::string arguments =
      fmt::format("send-lat --patience 1 --set port.socket=apart-{}", getpid());
  Listener listener(arguments + "-a");
  const Outcome connected = run(connector(listener.port(), arguments + "-b"));
  EXPECT_EQ(connected.status, 1);
  EXPECT_THAT(connected.err, testing::ContainsRegex("link is still down|not answered"));
}

TEST(PerfEnds, AListenerRefusesStrangers) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"GET / HTTP/1.0\n", "not manaq-perf's"},
      {"{\"version\": 99}\n", "version 99 of the control protocol, and this end 2"},
      {"{\"version\": 2, \"type\": \"hello\", \"terms\": 5}\n", "not manaq-perf's"},
      {std::string(100'000, '['), "a line of more than"},
      {"", "has not answered for 1 s"},
  };
  for (const auto& [text, words] : cases) {
    Listener listener(text.empty() ? "send-lat --patience 1" : "send-lat");
    const Socket stranger = call(listener.port());
    write_to(stranger, text);
    if (!text.empty()) shutdown(stranger.fd(), SHUT_WR);
    expect_failure(listener.finish(), 1, words);
  }
}

class WrongData : public testing::TestWithParam<const char*> {};

TEST_P(WrongData, FailsVerification) {
  const std::string arguments =
      fmt::format("{} -s 100 -n 50 --warm-up 0 --verify --json --set port.socket=relay-{}",
                  GetParam(), getpid());
  Listener listener(arguments);
  const Socket door = Socket::listen("127.0.0.1", 0);
  Process measuring(connector(door.local_port(), arguments));
  ASSERT_TRUE(door.wait(POLLIN, perf::after(std::chrono::minutes(1))));
  relay_with_wrong_salts(door.accept(), call(listener.port()));

  const Outcome outcome = measuring.finish();
  expect_failure(outcome, 1, "in message 0 of queue pair 0, byte");
  EXPECT_FALSE(lines_of(outcome).at(0).verified);
  EXPECT_GE(lines_of(outcome).at(0).errors, 50U);
}

INSTANTIATE_TEST_SUITE_P(PerfEnds, WrongData,
                         testing::Values("send-bw", "send-lat -c UD", "write-bw", "write-lat",
                                         "read-bw"),
                         name_of);

TEST(PerfEnds, AFailedCompletionNamesTheStatusTheQueuePairAndThePeer) {
  const Outcome outcome = run(perf_with("write-bw --loss 1 -u 8"));
  expect_failure(outcome, 1, "to peer 192.0.2.2");
  EXPECT_THAT(outcome.err, testing::ContainsRegex("QP 0x[0-9a-f]+.*retr"));
}

TEST(PerfEnds, DatagramsThatNeverArriveDoNotHang) {
  expect_failure(run(perf_with("send-lat -c UD --loss 1 --patience 1")), 1,
                 "has not answered for 1 s");
}

TEST(PerfEnds, ThePassiveEndNoticesThatTheOtherWasKilled) {
  Listener listener(long_run("write-bw"));
  const Process measuring(connector(listener.port(), long_run("write-bw")));
  EXPECT_NE(measuring.await_out(), "");
  kill(measuring.pid(), SIGKILL);
  expect_failure(listener.finish(), 1, "the peer has gone");
}

TEST(PerfEnds, AKilledChildIsReportedWithItsSignal) {
  Process process(perf_with(long_run("send-lat")));
  EXPECT_NE(process.await_out(), "");
  const pid_t child = child_of(process);
  if (child == 0) GTEST_SKIP() << "this kernel does not list a process's children";
  kill(child, SIGKILL);
  expect_failure(process.finish(), 1, "died of SIGKILL");
}

TEST(PerfEnds, AKilledParentTakesItsChildAlong) {
  Process process(perf_with(long_run("read-bw")));
  EXPECT_NE(process.await_out(), "");
  kill(process.pid(), SIGKILL);
  EXPECT_EQ(process.finish().status, -SIGKILL);
}

TEST(PerfEnds, CtrlCEndsBoth) {
  Process process(perf_with(long_run("send-bw")));
  EXPECT_NE(process.await_out(), "");
  kill(-process.pid(), SIGINT);
  expect_failure(process.finish(), 1, "interrupted by SIGINT");
}

TEST(PerfEnds, ThePeerLearnsWhyAnEndStopped) {
  Listener listener(long_run("send-lat"));
  Process measuring(connector(listener.port(), long_run("send-lat")));
  EXPECT_NE(measuring.await_out(), "");
  kill(listener.pid(), SIGTERM);
  expect_failure(listener.finish(), 1, "interrupted by SIGTERM");
  expect_failure(measuring.finish(), 1, "the peer cannot finish the test: interrupted by SIGTERM");
}

TEST(PerfEnds, AWaitingListenerCanBeInterrupted) {
  Listener listener("send-lat");
  kill(listener.pid(), SIGINT);
  expect_failure(listener.finish(), 1, "interrupted by SIGINT");
}

}  // namespace
}  // namespace manaq::test
