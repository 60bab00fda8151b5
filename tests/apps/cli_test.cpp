#include <gtest/gtest.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>

#include "cli/machine_info.hpp"
#include "cli/self_test/runner.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::test {
namespace {

using cli::Verdict;

Outcome run_cli(const std::string& arguments) {
  Launch launch{.words = words_of(arguments)};
  launch.words.insert(launch.words.begin(), built("manaq-cli"));
  return Process(launch).finish();
}

void expect_parts(const std::string& text, std::initializer_list<const char*> parts) {
  for (const char* part : parts) {
    EXPECT_NE(text.find(part), std::string::npos) << '"' << part << "\" is not in:\n" << text;
  }
}

std::vector<cli::Outcome> outcomes_of(const std::vector<cli::Step>& steps,
                                      std::chrono::milliseconds limit = std::chrono::minutes(1)) {
  std::vector<cli::Outcome> outcomes;
  cli::run_steps(steps, limit,
                 [&](const cli::Step&, const cli::Outcome& each) { outcomes.push_back(each); });
  return outcomes;
}

TEST(Cli, TakesOneTaskAtATime) { EXPECT_EQ(run_cli("--list-devices --self-test").status, 2); }

TEST(Cli, ListsTheSoftwareAdapterFirst) {
  const Outcome outcome = run_cli("--list-devices");
  EXPECT_EQ(outcome.status, 0);
  EXPECT_TRUE(outcome.out.starts_with("soft                ready      software adapter\n"));
}

TEST(Cli, ShowsWhatADeviceLacks) {
  const std::vector<DeviceInfo> devices{{"vfio:7870:00:00.0", "mana", {{"why", "how"}}}};
  EXPECT_EQ(cli::describe_devices(devices),
            "vfio:7870:00:00.0   not ready  MANA function, driver mana\n  why\n    remedy: how\n");
}

TEST(SelfTest, PassesOnEveryProfile) {
  for (const char* profile : {"full", "azure", "minimal"}) {
    const Outcome outcome = run_cli(std::string("--self-test --profile ") + profile);
    EXPECT_EQ(outcome.status, 0);
    expect_parts(outcome.out, {"\nkernel ", "ok        RC fence", "rx_read_requests",
                               " passed, 0 failed, 1 skipped\n"});
    EXPECT_EQ(outcome.out.find("debug"), std::string::npos);
  }
}

TEST(SelfTest, GoesOnAfterAFailure) {
  const Outcome outcome = run_cli("--self-test --set port.kind=shm --set port.socket=self-test-" +
                                  std::to_string(getpid()));
  EXPECT_EQ(outcome.status, 1);
  expect_parts(outcome.out, {"FAILED    link", " passed, 1 failed, 0 skipped\n"});
}

TEST(SelfTest, ShowsTheErrorAndLogOfAFailedOpen) {
  const Outcome outcome = run_cli("--self-test --device vfio:FFFFFFF:FF:1F.7");
  EXPECT_EQ(outcome.status, 1);
  expect_parts(outcome.out, {"FAILED    open", "fffffff:ff:1f.7: there is no such device",
                             "| manaq: debug: starting DPDK", "\n0 passed, 1 failed, "});
  EXPECT_EQ(run_cli("--self-test --device vfio:eth0").status, 2);
}

TEST(Steps, KeepTheirLogsWhenTheProcessDies) {
  const auto outcomes = outcomes_of({{"", [] { return "learnt"; }},
                                     {"",
                                      []() -> std::string {
                                        std::fputs("first\n", stderr);
                                        throw std::runtime_error("two\nlines");
                                      }},
                                     {"",
                                      [] {
                                        std::fputs("last words\n", stderr);
                                        return std::to_string(raise(SIGUSR1));
                                      }},
                                     {"", [] { return "unreached"; }}});
  ASSERT_EQ(outcomes.size(), 4U);
  EXPECT_EQ(outcomes[0].verdict, Verdict::passed);
  EXPECT_EQ(outcomes[0].text, "learnt");
  EXPECT_EQ(outcomes[1].verdict, Verdict::failed);
  EXPECT_EQ(outcomes[1].text, "two\nlines");
  EXPECT_EQ(outcomes[1].log, "first\n");
  EXPECT_EQ(outcomes[2].verdict, Verdict::failed);
  expect_parts(outcomes[2].text, {"died of signal 10"});
  EXPECT_EQ(outcomes[2].log, "last words\n");
  EXPECT_EQ(outcomes[3].verdict, Verdict::skipped);
}

TEST(Steps, FailWhenTheyHang) {
  const auto outcomes =
      outcomes_of({{"", [] { return std::to_string(pause()); }}}, std::chrono::milliseconds(20));
  EXPECT_EQ(outcomes.at(0).verdict, Verdict::failed);
  EXPECT_EQ(outcomes.at(0).text, "it did not end within 20 ms");
}

}  // namespace
}  // namespace manaq::test
