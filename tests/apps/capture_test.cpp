// What programs that are not ours make of a run's frames.
#include <fmt/core.h>

#include <filesystem>

#include "apps/perf.hpp"
#include "runtime/scratch_folder.hpp"
#include "support/paths.hpp"

namespace manaq::test {
namespace {

constexpr int kSkipped = 77;

TEST(PerfCapture, PassesScapyAndTshark) {
  const ScratchFolder folder;
  std::filesystem::permissions(folder.path(), std::filesystem::perms::all);
  Launch judge{.words = {"/usr/bin/python3", source_file("tests/apps/judge_pcap.py"), "--complete"},
               .unprivileged = false};
  if (!std::filesystem::exists(judge.words[0])) GTEST_SKIP() << "there is no /usr/bin/python3";

  for (const std::string link : {"", "--ipv6 --set port.vlan=7"}) {
    for (const std::string test : {"send-bw", "send-bw --imm", "write-bw", "write-bw --imm",
                                   "read-bw", "send-bw -c UD", "send-bw -c UD --imm"}) {
      const std::string path = fmt::format("{}/{}.pcapng", folder.path(), judge.words.size());
      const char* longer = test.find("UD") == std::string::npos ? "256,257,770" : "255,256";
      measure(fmt::format("{} {} -m 256 -n 2 -s 0,1,2,3,4,5,6,7,{} --pcap {}", test, link, longer,
                          path));
      judge.words.push_back(path);
    }
  }
  const Outcome verdict = run(judge);
  if (verdict.status == kSkipped) GTEST_SKIP() << verdict.err;
  EXPECT_EQ(verdict.status, 0) << verdict.out << verdict.err;
}

}  // namespace
}  // namespace manaq::test
