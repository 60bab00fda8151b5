#include <unistd.h>

#include <csignal>
#include <thread>

#include "async/fixture.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::test {
namespace {

Launch example(const std::string& line) {
  return {words_of(built("examples/") + line + " --set port.socket=examples-" +
                   std::to_string(getpid()))};
}

TEST(Examples, TheEchoServerAnswersOneClientAfterAnotherAndEndsOnCtrlC) {
  Process server(example("echo_server --set workers.count=2 --set workers.idle=sleep"));
  int greeted = 0;
  for (int attempts = 0; greeted < 2 && attempts < 20; ++attempts) {  // it may not listen yet
    const Outcome client = Process(example("echo_client")).finish();
    if (client.status != 0 && greeted == 0) continue;
    EXPECT_EQ(client.out, "hello\n") << client.err;
    ++greeted;
  }
  EXPECT_EQ(greeted, 2);
  kill(server.pid(), SIGINT);
  const Outcome outcome = server.finish();
  EXPECT_EQ(outcome.status, 0);
  EXPECT_EQ(outcome.err, "");
}

TEST(Examples, TheEchoServerAnswersAPingAndAProgramsOwnQueuePair) {
  const Process server(example("echo_server --set workers.idle=sleep"));
  const auto output_of = [](const std::string& name) {
    Outcome outcome{.status = 1, .out = {}, .err = {}};
    for (int attempts = 0; outcome.status != 0 && attempts < 20;
         ++attempts)  // it may not listen yet
      outcome = Process(example(name + " --set device.addresses=192.0.2.2")).finish();
    EXPECT_EQ(outcome.status, 0) << outcome.err;
    return outcome.out;
  };
  EXPECT_THAT(output_of("ping"), testing::MatchesRegex("[1-9][0-9]* ns\n"));
  EXPECT_EQ(output_of("own_queue_pair"), "hello\n");
}

TEST(Examples, TheEchoServerHasAReceiveForEveryRequest) {
  Launch launch = example("echo_server --set workers.idle=sleep");
  launch.unprivileged = false;  // a link joins the processes of one user
  const Process server(launch);
  Runtime runtime({.device = {.addresses = {IpAddress::parse("192.0.2.2")},
                              .resolve_timeout = std::chrono::seconds(30)},
                   .port = {.socket = "examples-" + std::to_string(getpid())}});
  runtime.run([](Worker& worker) -> Task<> {
    std::optional<Connection> peer;
    for (int attempts = 0; !peer; ++attempts) {
      try {
        peer = co_await worker.connect("192.0.2.1", 7471);
      } catch (const Rejection&) {  // it does not listen yet
        if (attempts == 1000) throw;
      }
      if (!peer) co_await worker.sleep(std::chrono::milliseconds(10));
    }
    for (int i = 0; i < 100; ++i) {
      const Operation answer = peer->receive(worker.buffer(64));
      (co_await peer->send(worker.buffer(64))).check();
      (co_await answer).check();
    }
    EXPECT_EQ(worker.device().counters().at("requester_rnr_naks"), 0);
  });
}

TEST(Examples, ThoseOfTheBurstApiDoWhatTheySay) {
  for (const auto& [launch, said] :
       {std::pair(example("loopback"), "hello\n"), std::pair(example("bursts"), "1000 completed\n"),
        std::pair(example("extensions"), "the counter is 1\nthe key came and went\n")}) {
    const Outcome outcome = Process(launch).finish();
    EXPECT_EQ(outcome.out, said) << outcome.err;
    EXPECT_EQ(outcome.status, 0);
  }
}

TEST(Examples, AClientWithNoServerSaysWhy) {
  const Outcome client = Process(example("echo_client --set device.addresses=192.0.2.2 "
                                         "--set device.resolve_timeout=100ms"))
                             .finish();
  EXPECT_EQ(client.status, 1);
  EXPECT_THAT(client.err, testing::HasSubstr("cannot connect to 192.0.2.1:7471"));
}

TEST(Examples, BadUsageIsNamedAndEndsWithTwo) {
  for (const char* words : {"--set nope=1", "--nope"}) {
    const Outcome outcome = Process(example(std::string("echo_server ") + words)).finish();
    EXPECT_EQ(outcome.status, 2);
    EXPECT_THAT(outcome.err, testing::HasSubstr("nope"));
  }
}

TEST(Examples, OneSidedReadsBackWhatItWrote) {
  const Outcome outcome = Process(example("one_sided")).finish();
  EXPECT_EQ(outcome.out, "written, then read\n") << outcome.err;
  EXPECT_EQ(outcome.status, 0);
}

TEST(Examples, AProgramsOwnLoopGetsItsCallbacks) {
  const Outcome outcome = Process(example("own_loop")).finish();
  EXPECT_EQ(outcome.out, "one\ntwo\nthree\n") << outcome.err;
  EXPECT_EQ(outcome.status, 0);
}

TEST(Examples, ADatagramIsAnswered) {
  const Outcome outcome = Process(example("datagrams --profile azure")).finish();
  EXPECT_EQ(outcome.out, "ping\npong\n") << outcome.err;
  EXPECT_EQ(outcome.status, 0);
}

}  // namespace
}  // namespace manaq::test
