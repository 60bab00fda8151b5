// tgt's iSER target, with libiscsi as the initiator.
#include <fmt/core.h>
#include <gmock/gmock.h>

#include <fstream>
#include <iterator>
#include <random>

#include "verbs/programs/pair.hpp"

namespace manaq::test {
namespace {

constexpr const char* kTargetName = "iqn.2026-01.invalid.manaq:disk";
constexpr const char* kInitiatorName = "iqn.2026-01.invalid.manaq:host";

class Iser : public Programs {
 protected:
  // So that a tgtd of the system's is left alone.
  [[nodiscard]] std::string own_socket() const {
    return fmt::format("/usr/bin/env TGT_IPC_SOCKET={}/tgt", folder_.string());
  }

  [[nodiscard]] Outcome administer(const std::string& line) const {
    return Process({.words = words_of(own_socket() + " /usr/sbin/tgtadm --lld iser " + line),
                    .unprivileged = false})
        .finish();
  }

  void expect_passes(const std::string& test, const std::string& host) const {
    // libiscsi 1.19 counts on zeros in a block from malloc, which this value puts there.
    const std::string output = run(fmt::format(
        "/usr/bin/env MALLOC_PERTURB_=255 iscsi-test-cu -d -i {} -t SCSI.{} iser://{}/{}/1",
        kInitiatorName, test, host, kTargetName));
    EXPECT_THAT(output, testing::ContainsRegex("asserts +[1-9][0-9]{2,} +[0-9]+ +[0-9]+ +0 "));
    EXPECT_THAT(output, testing::Not(testing::HasSubstr("is not implemented")));
  }
};

TEST_F(Iser, LibiscsiReadsVerifiesAndWritesADiskOfTgts) {
  MANAQ_NEEDS("/usr/sbin/tgtd iscsi-test-cu");
  const std::string disk = folder_ / "disk";
  std::string content(1 << 20, 0);
  std::ranges::generate(
      content, [random = std::mt19937()]() mutable { return static_cast<char>(random()); });
  std::ofstream(disk) << content;

  // Its pool of buffers would be 1 GiB, and its TCP portal open to all.
  const Process target(under_manaq(
      own_socket() + " /usr/sbin/tgtd -f --iscsi portal=127.0.0.1:0 --iser pool_sz_mb=64"));
  wait_until([&] { return administer("--mode target --op show").status == 0; });
  for (const std::string& line : {fmt::format("--mode target --op new -T {}", kTargetName),
                                  "--mode logicalunit --op new --lun 1 -b " + disk,
                                  std::string("--mode target --op bind -I 127.0.0.1"),
                                  std::string("--mode target --op bind -I ::1"),
                                  fmt::format("--mode target --op bind -Q {}", kInitiatorName)}) {
    const Outcome outcome = administer(line + " --tid 1");
    ASSERT_EQ(outcome.status, 0) << outcome.err;
  }

  // It reads 1 to 256 blocks, and sends them back for the target to compare with its file.
  expect_passes("Verify10.Simple", "127.0.0.1");
  // It fills the first and the last 256 blocks.
  expect_passes("Write10.Simple", "[::1]");
  constexpr std::size_t kFilled = std::size_t{256} * 512;
  content.replace(0, kFilled, kFilled, '\xA6');
  content.replace(content.size() - kFilled, kFilled, kFilled, '\xA6');
  std::ifstream written(disk);
  EXPECT_TRUE(std::string(std::istreambuf_iterator<char>(written), {}) == content);
}

}  // namespace
}  // namespace manaq::test
