#include <csignal>
#include <thread>

#include <fmt/core.h>

#include "apps/perf.hpp"

namespace manaq::test {
namespace {

using testing::HasSubstr;

constexpr const char* kFaults =
    "--loss 0.01 --reorder 0.01 --duplicate 0.01 --corrupt 0.01 --seed 7";

std::vector<std::uint64_t> sizes_of(const std::vector<JsonResult>& lines) {
  std::vector<std::uint64_t> sizes;
  sizes.reserve(lines.size());
  for (const JsonResult& line : lines) sizes.push_back(line.size);
  return sizes;
}

void expect_all_verified(const std::vector<JsonResult>& lines, std::uint64_t messages) {
  for (const JsonResult& line : lines) {
    EXPECT_EQ(line.messages, messages) << line.size << " bytes";
    EXPECT_TRUE(line.verified) << line.size << " bytes";
  }
}

class EveryTest : public testing::TestWithParam<const char*> {
 protected:
  static bool datagrams() { return std::string_view(GetParam()).ends_with("UD"); }
  static bool latency() { return std::string(GetParam()).find("-lat") != std::string::npos; }
};

TEST_P(EveryTest, DeliversAndVerifiesEverySize) {
  const std::uint64_t large = datagrams() ? 4096 : 70'001;
  const auto lines = measure(fmt::format("{} --verify -n 700 -s 1,61,{}", GetParam(), large));
  EXPECT_THAT(sizes_of(lines), testing::ElementsAre(1, 61, large));
  expect_all_verified(lines, 700);
}

TEST_P(EveryTest, ReportsTheFieldsOfTheContract) {
  const JsonResult line = measure(fmt::format("{} -n 1000 -s 1k", GetParam())).at(0);
  EXPECT_THAT(GetParam(), testing::StartsWith(line.test));
  EXPECT_EQ(line.transport, datagrams() ? "UD" : "RC");
  EXPECT_EQ(line.messages, 1000U);
  EXPECT_FALSE(line.verified);
  EXPECT_GT(line.mmsg_s, 0);
  EXPECT_NEAR(line.gbit_s / line.mmsg_s, 8.192, 1e-6);

  std::vector<std::uint64_t> latencies;
  for (const char* name : {"min", "p50", "p99", "p999", "max"}) {
    latencies.push_back(line.latency_ns.at(name));
  }
  EXPECT_EQ(line.latency_ns.size(), latencies.size());
  EXPECT_TRUE(std::ranges::is_sorted(latencies));
  EXPECT_EQ(latencies.front() != 0, latency());
}

TEST_P(EveryTest, FitsTheLeastDeviceWithManyQueuePairsOverIpv6) {
  const auto lines =
      measure(fmt::format("{} --verify -n 900 -s 1000 -q 37 --profile minimal --ipv6 {}",
                          GetParam(), latency() ? "" : "-b"));
  expect_all_verified(lines, latency() ? 900 : 1800);
}

TEST_P(EveryTest, SurvivesFaults) {
  const std::uint64_t count = latency() ? 150 : 1500;
  const JsonResult line = measure(fmt::format("{} --verify -n {} -s {} -m 1024 --warm-up 5 {}",
                                              GetParam(), count, datagrams() ? 600 : 1500, kFaults))
                              .at(0);
  EXPECT_TRUE(line.verified);
  if (datagrams()) {
    EXPECT_LT(line.messages, count);
    EXPECT_GT(line.messages, count / 2);
  } else {
    EXPECT_EQ(line.messages, count);
    EXPECT_GT(line.retransmits, 0U);
  }
}

INSTANTIATE_TEST_SUITE_P(Perf, EveryTest,
                         testing::Values("send-lat", "send-bw", "write-lat", "write-bw", "read-lat",
                                         "read-bw", "send-lat -c UD", "send-bw -c UD"),
                         name_of);

class QueueLayout : public testing::TestWithParam<const char*> {};

TEST_P(QueueLayout, IsDeliveredWhole) {
  expect_all_verified(measure(fmt::format("{} --verify -n 500", GetParam())), 500);
}

INSTANTIATE_TEST_SUITE_P(
    Perf, QueueLayout,
    testing::Values("write-lat --imm -s 0,9", "send-lat -s 0 -t 1 -r 1",
                    "send-bw --imm -s 0,9 -t 1 -r 1", "read-bw -s 0,9 -t 5 -l 5",
                    "write-bw -s 5k -m 256 -t 10 -l 7 -Q 6 -r 3", "send-bw -c UD -s 0,9 -r 2",
                    "send-bw -c UD -q 64 --profile azure", "atomic-lat -q 3",
                    "atomic-bw -A CMP_AND_SWAP --loss 0.02 --duplicate 0.02",
                    "write-bw -s 5k --fixed-wqe", "send-bw --fixed-wqe --api async -s 9",
                    "read-bw -s 5k --mmq", "send-bw --mmq -s 0,5k -t 10 -l 3 -q 2 --loss 0.01",
                    "write-lat --mmq -t 2", "atomic-bw --mmq --ooo --api async", "write-lat --ooo",
                    "write-bw --ooo --reorder 0.1", "send-lat --api async", "write-lat --api async",
                    "atomic-lat --api async", "send-bw --api async -s 0,5k -q 37 --profile minimal",
                    "write-bw --api async --loss 0.01", "read-bw --api async -s 9",
                    "send-bw --api async -c UD -s 64"),
    name_of);

TEST(Perf, DuplicatedDatagramsCountOnce) {
  const Outcome outcome = run(perf_with("send-bw -c UD -s 64 -n 2000 --duplicate 0.05 --json"));
  EXPECT_LE(lines_of(outcome).at(0).messages, 2000U);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("[1-9][0-9]* repeated"));
}

TEST(Perf, ACleanLinkLosesNoDatagramOfALongStream) {
  EXPECT_EQ(measure("send-bw -c UD -s 64 -n 100000 -t 1024").at(0).messages, 100'000U);
}

// The responder's ring then stalls while READs wait for their turn.
TEST(Perf, ReadsGoOnThoughTheRequesterKeepsStopping) {
  Process perf(perf_with("read-bw -s 64KiB -D 0.5 --loss 0.01 --ooo -u 18"));
  for (int i = 0; i < 400; ++i) {
    kill(perf.pid(), i % 2 == 0 ? SIGSTOP : SIGCONT);
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
  const Outcome outcome = perf.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.err;
}

TEST(Perf, RingsOneDoorbellForEachMeasuredBatch) {
  EXPECT_EQ(measure("send-bw -s 64 -n 3200").at(0).doorbells, 100U);
  EXPECT_EQ(measure("send-bw -s 64 -n 3200 --api async").at(0).doorbells, 100U);
  EXPECT_EQ(measure("write-bw -s 64 -n 3200 -l 1").at(0).doorbells, 3200U);
  EXPECT_EQ(measure("send-bw -c UD -s 64 -n 3200 -l 16 -q 2 -b").at(0).doorbells, 400U);
}

TEST(Perf, SweepsDatagramsUpToTheMtu) {
  EXPECT_THAT(sizes_of(measure("send-bw -c UD -a -m 256 -n 10")),
              testing::ElementsAre(2, 4, 8, 16, 32, 64, 128, 256));
}

TEST(Perf, CarriesTheLargestMessage) {
  expect_all_verified(measure("write-bw -s 16MiB -n 2 --verify"), 2);
}

TEST(Perf, RunsForADurationAndShowsProgress) {
  const Outcome outcome = run(perf_with("send-bw -s 64 -q 3 -D 2.3 --warm-up 0 --verify --json"));
  const JsonResult line = lines_of(outcome).at(0);
  EXPECT_TRUE(line.verified);
  ASSERT_EQ(line.qp_gbit_s.size(), 3U);
  EXPECT_NEAR((line.qp_gbit_s[0] + line.qp_gbit_s[1] + line.qp_gbit_s[2]) / line.gbit_s, 1, 1e-6);
  EXPECT_GE(static_cast<double>(line.messages) / line.mmsg_s / 1e6, 2.29);
  EXPECT_THAT(outcome.err, testing::ContainsRegex("send-bw, 64 bytes: [0-9]+%"));
}

TEST(Perf, PrintsATableAndAHistogram) {
  const Outcome outcome = run(perf_with("send-lat -n 500 --verify"));
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_THAT(outcome.out, HasSubstr("192.0.2.1 with 192.0.2.2"));
  EXPECT_THAT(outcome.out, testing::ContainsRegex("64 +500 .* verified\n"));
  EXPECT_THAT(outcome.out, HasSubstr("|" + std::string(50, '#')));
}

TEST(Perf, SaysSoAndWorksWithOneCpu) {
  Launch launch = perf_with("send-lat -n 200 --verify --json");
  launch.one_cpu = true;
  const Outcome outcome = run(launch);
  EXPECT_THAT(outcome.err, HasSubstr("share one CPU"));
  EXPECT_TRUE(lines_of(outcome).at(0).verified);
}

TEST(Perf, PassesWordsBeforeTheDashesToTheEal) {
  const std::string eal = "--no-huge -m 256 --no-pci --no-shconf --no-telemetry";
  expect_all_verified(measure(eal + " -- send-bw -n 50 --verify"), 50);
  EXPECT_THAT(run(perf_with("--no-such-word -- send-bw")).err,
              HasSubstr("DPDK with `--no-such-word`"));
}

}  // namespace
}  // namespace manaq::test
