#include <utility>

#include "apps/perf.hpp"
#include "manaq/version.hpp"

namespace manaq::test {
namespace {

TEST(PerfUsage, AnswersHelpAndVersionOnStandardOutput) {
  const Outcome help = run(perf_with("--help"));
  EXPECT_EQ(help.status, 0);
  for (const char* word : {"send-lat", "--config", "--set", "--profile", "--device", "--verify"}) {
    EXPECT_THAT(help.out, testing::HasSubstr(word));
  }
  const Outcome release = run(perf_with("--version"));
  EXPECT_EQ(release.status, 0);
  EXPECT_EQ(release.out, "manaq-perf " + std::string(version()) + "\n");
}

TEST(PerfUsage, NamesWhatIsWrongAndExitsWithTwo) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "TEST is required"},
      {"swap-bw", "the choices are send-lat, "},
      {"atomic-lat -s 16", "an atomic has 8 bytes"},
      {"send-bw -c UD --ooo", "are for RC"},
      {"send-bw --frob", "--frob"},
      {"send-bw -s 4q", "-s \"4q\": it is not a size"},
      {"send-bw -s 1,", "it is not a size"},
      {"send-bw -s 4G", "below 4 GiB"},
      {"send-bw -n 0", "from 1 to"},
      {"send-bw -n -5", "from 1 to"},
      {"send-bw -D nan", "seconds"},
      {"send-bw -m 1500", "256, 512, 1024, 2048, 4096"},
      {"send-bw -n 5 -D 1", "excludes"},
      {"send-bw --listen --connect 127.0.0.1", "excludes"},
      {"send-bw --loss 1.5", "faults.loss"},
      {"send-bw --profile tiny", "azure"},
      {"send-bw --set port.vlan", "KEY=VALUE"},
      {"send-bw --config /no/such.toml", "/no/such.toml"},
      {"send-bw --set port.kind=none", "--listen"},
      {"write-bw -c UD", "UD has no WRITE"},
      {"read-bw --imm", "no immediate"},
      {"send-lat -b", "for bandwidth tests"},
      // These need the device's limits.
      {"write-lat -s 0", "add --imm"},
      {"send-bw -c UD -s 2k --profile minimal", "2048 bytes in a datagram; the MTU is 1024"},
      {"send-bw -q 8 -r 512 --profile azure", "4120 CQ entries; the device's limit is 2048"},
  };
  for (const auto& [arguments, words] : cases) {
    SCOPED_TRACE(arguments);
    const Outcome outcome = run(perf_with(arguments));
    expect_failure(outcome, 2, words);
    EXPECT_EQ(outcome.out, "");
  }
}

TEST(PerfUsage, ItsOwnOptionsOverrideSettings) {
  EXPECT_EQ(measure("send-bw -n 10 --loss 0 --set faults.loss=1").at(0).messages, 10U);
}

}  // namespace
}  // namespace manaq::test
