#include <unistd.h>

#include <csignal>

#include "sim/fixture.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::test {
namespace {

Outcome simulate_store(const std::string& words) {
  return Process({words_of(built("examples/simulated_store ") + words)}).finish();
}

TEST(Store, LosesNothingWithAnySeed) {
  const Outcome outcome = simulate_store(MANAQ_FAST_BUILD ? "1 1000" : "1 20");
  EXPECT_THAT(outcome.out, testing::MatchesRegex("[1-9][0-9]{2,} puts, none lost\n"));
  EXPECT_EQ(outcome.err, "");
}

TEST(Store, APlantedBugIsFoundAndFoundAgainByAnotherProcess) {
  const Outcome outcome = simulate_store("1 1000 0");
  EXPECT_THAT(outcome.out, testing::MatchesRegex("seed [0-9]+: [ab]=[0-7] is lost\n"));
  const std::string seed = std::to_string(std::stoi(outcome.out.substr(5)));
  EXPECT_EQ(simulate_store(seed + " " + seed + " 0").out, outcome.out);
}

TEST(Store, RunsUnchangedAsProcessesAndOutlivesABackup) {
  const auto part = [](int number, const std::string& words) {
    return Launch{words_of(built("examples/replicated_store ") + words +
                           " --set device.addresses=192.0.2." + std::to_string(number) +
                           " --set port.socket=store-" + std::to_string(getpid()))};
  };
  const auto ask = [&](const std::string& request) {
    Outcome outcome{.status = 1, .out = {}, .err = {}};
    for (int attempts = 0; attempts < 20 && (outcome.status != 0 || outcome.out == "unsure\n");
         ++attempts)  // the others may not be there yet
      outcome = Process(part(4, "ask 192.0.2.1 " + request)).finish();
    return outcome.out + outcome.err;
  };
  const Process first(part(2, "backup"));
  const Process second(part(3, "backup"));
  Process primary(part(1, "primary 192.0.2.2 192.0.2.3"));
  EXPECT_EQ(ask("colour=red"), "ok\n");
  kill(first.pid(), SIGKILL);
  EXPECT_EQ(ask("colour=blue"), "ok\n");
  EXPECT_EQ(ask("colour"), "blue\n");
  kill(primary.pid(), SIGINT);
  EXPECT_EQ(primary.finish().status, 0);
}

}  // namespace
}  // namespace manaq::test
