#include <gmock/gmock.h>
#include <sched.h>

#include <cstdio>
#include <fstream>
#include <future>

#include "runtime/scratch_folder.hpp"
#include "support/paths.hpp"

namespace manaq::eal {
namespace {

using testing::HasSubstr;
using testing::StartsWith;

class Eal : public testing::Test {
 protected:
  // Returns all that eal_probe prints, on either stream.
  static std::string probe_in(const std::string& runtime_directory, const std::string& steps) {
    const std::string command =
        fmt::format("RUNTIME_DIRECTORY='{}' '{}' {} 2>&1", runtime_directory,
                    test::built("tests/runtime/eal_probe"), steps);
    FILE* pipe = popen(command.c_str(), "re");
    if (pipe == nullptr) fail_with_errno("run " + command);
    std::string output;
    for (int c = fgetc(pipe); c != EOF; c = fgetc(pipe)) output += static_cast<char>(c);
    EXPECT_EQ(pclose(pipe), 0) << output;
    return output;
  }

  std::string probe(const std::string& steps) { return probe_in(folder.path(), steps); }

  static std::string main_lcore_with_our_mask() {
    cpu_set_t mask;
    sched_getaffinity(0, sizeof mask, &mask);
    return fmt::format("main=1 cached=1 cpus={}\n", CPU_COUNT(&mask));
  }

  test::ScratchFolder folder;
};

TEST_F(Eal, StartsSilentlyAndLeavesNoFile) {
  EXPECT_EQ(probe("eal.telemetry=off start lcores"), "lcores=1\n");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path()));
  EXPECT_EQ(probe("start lcores"), "lcores=1\n");
  EXPECT_TRUE(std::filesystem::is_empty(folder.path() + "/dpdk/rte"));
}

TEST_F(Eal, StartsWhereNoTelemetrySocketFits) {
  const std::string deep = folder.path() + '/' + std::string(100, 'x');
  std::filesystem::create_directory(deep);
  EXPECT_EQ(probe_in(deep, "start lcores"), "lcores=1\n");
}

TEST_F(Eal, OffersTelemetryElsewhereIfDpdksDirectoryIsTaken) {
  std::ofstream(folder.path() + "/dpdk").close();
  const std::string own = fmt::format("{}/manaq-{}", folder.path(), geteuid());
  EXPECT_THAT(probe("log.level=info start"), HasSubstr("needs RUNTIME_DIRECTORY=" + own));
  EXPECT_TRUE(std::filesystem::is_directory(own + "/dpdk/rte"));
}

TEST_F(Eal, NeedsNoRuntimeDirectory) {
  EXPECT_EQ(probe_in("/dev/null", "start lcores"), "lcores=1\n");
}

TEST_F(Eal, StartsInManyProcessesAtOnce) {
  std::array<std::future<std::string>, 6> outputs;
  for (auto& output : outputs) {
    output = std::async(std::launch::async, [this] { return probe("start lcores"); });
  }
  for (auto& output : outputs) EXPECT_EQ(output.get(), "lcores=1\n");
}

TEST_F(Eal, StartsOnceWhenThreadsRace) { EXPECT_EQ(probe("race lcores"), "lcores=1\n"); }

TEST_F(Eal, TheCallerBecomesTheMainLcoreAndKeepsItsMask) {
  EXPECT_EQ(probe("start thread"), main_lcore_with_our_mask());
}

TEST_F(Eal, MovesTheCallerToTheCpuAskedFor) {
  const int cpu = sched_getcpu();
  EXPECT_EQ(probe(fmt::format("eal.cpu={} start thread cpu", cpu)),
            fmt::format("main=1 cached=1 cpus=1\ncpu={}\n", cpu));
}

TEST_F(Eal, RefusesACpuOutsideTheMaskAndCanStillStart) {
  const std::string output = probe("eal.cpu=1023 start eal.cpu=auto start thread");
  EXPECT_THAT(output, StartsWith("cannot run on CPU 1023: this thread may use only CPU "));
  EXPECT_THAT(output, testing::EndsWith(main_lcore_with_our_mask()));
}

TEST_F(Eal, PassesOnTheUsersArguments) {
  EXPECT_THAT(probe(fmt::format("eal.args='--no-huge --no-pci --no-shconf --no-telemetry "
                                "--lcores=(0-2)@{}' start lcores",
                                sched_getcpu())),
              HasSubstr("lcores=3\n"));
}

TEST_F(Eal, AFailedStartGivesDpdksReasonEachTime) {
  const std::string output = probe("eal.args='--no-huge --lcores=x' start eal.args= start");
  const std::string error = "cannot start DPDK with `--no-huge --lcores=x`: EAL: invalid";
  EXPECT_THAT(output, HasSubstr(error));
  EXPECT_NE(output.find(error), output.rfind(error));
}

TEST_F(Eal, SaysHowToGetHugepagesOrDoWithout) {
  // No hugetlbfs is mounted on the scratch folder, whatever the machine has.
  const std::string arguments = "--no-pci --no-shconf --huge-dir=" + std::string(folder.path());
  EXPECT_THAT(probe("eal.args='" + arguments + "' start"),
              testing::AllOf(HasSubstr("add --no-huge"), HasSubstr("vm/nr_hugepages")));
}

TEST_F(Eal, LeavesAloneAnEalThatRunsAlready) {
  EXPECT_EQ(probe("start eal.args=--no-such-option start"), "");
  EXPECT_THAT(probe("own-start eal.args=--no-such-option start thread"),
              testing::AllOf(HasSubstr("main=1 cached=1"), Not(HasSubstr("cannot start"))));
}

TEST_F(Eal, DpdksLogKeepsItsLevelsInOurs) {
  const std::string time = R"(20[0-9]{2}-[0-9]{2}-[0-9]{2}T[0-9:]{8}\.[0-9]{6}Z )";
  EXPECT_THAT(probe("start log"), testing::MatchesRegex(time + "manaq: warning: a doubt\n" + time +
                                                        "manaq: error: 2 faults\n"));
  EXPECT_THAT(probe("log.level=info start log"), HasSubstr("manaq: info: some news\n"));
}

}  // namespace
}  // namespace manaq::eal
