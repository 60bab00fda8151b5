#include <unistd.h>

#include <csignal>

#include "capi/fixture.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::test::from_c {
namespace {

Launch example(const std::string& line) {
  return {words_of(built("examples/") + line + " --set port.socket=c-examples-" +
                   std::to_string(getpid()))};
}

TEST(Examples, TheDpdkServerAnswersClientsInCAndCppAndEndsOnCtrlC) {
  Process server(example("c_echo_server --no-huge -m 256 --no-pci --no-shconf --no-telemetry --"));
  ASSERT_THAT(server.await_out(), testing::HasSubstr("listening"));
  for (const Launch& client : {example("c_echo_client"), example("echo_client"),
                               example("c_echo_client --profile azure")}) {
    const Outcome greeted = Process(client).finish();
    EXPECT_EQ(greeted.out, "hello\n") << greeted.err;
    EXPECT_EQ(greeted.status, 0);
  }
  kill(server.pid(), SIGINT);
  const Outcome ended = server.finish();
  EXPECT_EQ(ended.status, 0) << ended.err;
}

TEST(Examples, TheCClientIsAnsweredByAWorker) {
  const Process server(example("echo_server"));
  Outcome greeted{.status = 1};
  for (int attempts = 0; greeted.status != 0 && attempts < 20; ++attempts)  // it may not listen yet
    greeted = Process(example("c_echo_client")).finish();
  EXPECT_EQ(greeted.out, "hello\n") << greeted.err;
}

TEST(Examples, TheCClientSaysWhyItFails) {
  const Outcome alone =
      Process(example("c_echo_client --set device.resolve_timeout=50ms")).finish();
  EXPECT_EQ(alone.status, 1);
  EXPECT_THAT(alone.err, testing::HasSubstr("there is no route to 192.0.2.1"));
  EXPECT_THAT(Process(example("c_echo_client --set nope=1")).finish().err,
              testing::HasSubstr("nope"));
}

}  // namespace
}  // namespace manaq::test::from_c
