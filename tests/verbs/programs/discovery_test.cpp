// The ways in which a program finds the device, and what manaq-run says of one that cannot.
#include <elf.h>
#include <fmt/core.h>
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "support/paths.hpp"
#include "verbs/programs/pair.hpp"

namespace manaq::test {
namespace {

namespace fs = std::filesystem;

using testing::HasSubstr;

class Discovery : public Programs {
 protected:
  // With the trees in the test's folder.
  [[nodiscard]] std::string shell(const std::string& script,
                                  const std::string& options = {}) const {
    return run(options + " env XDG_RUNTIME_DIR=" + folder_.string() + " bash -ec", {script});
  }
  void expect_seeker_passes(const std::string& suite) const {
    EXPECT_THAT(shell(built("tests/verbs/sought/seeker") + " --gtest_filter=" + suite + ".*"),
                testing::ContainsRegex("PASSED  \\] [1-9]"));
  }
  [[nodiscard]] fs::path trees() const {
    return folder_ / fmt::format("manaq-sysfs-{}", geteuid());
  }

  [[nodiscard]] std::string program_with(const std::string& name, std::string_view bytes) const {
    const fs::path path = folder_ / name;
    std::ofstream(path) << bytes;
    fs::permissions(path, fs::perms::owner_all);
    return path;
  }
  [[nodiscard]] Outcome outcome_of(const std::string& line) const {
    return Process(under_manaq(line)).finish();
  }
};

TEST_F(Discovery, ByDlopenAndDlvsym) { expect_seeker_passes("Loading"); }

TEST_F(Discovery, ByEachCallThatTakesAPath) { expect_seeker_passes("Paths"); }

TEST_F(Discovery, SysfsSaysWhatTheVerbsSay) {
  MANAQ_NEEDS("ibv_devinfo");
  EXPECT_EQ(shell("cd /sys/class/infiniband/manaq0; cat node_type device/vendor; cd ports/1; cat "
                  "state phys_state link_layer rate lid gids/* pkeys/0 gid_attrs/{types,ndevs}/1",
                  "--set device.addresses=198.51.100.7,2001:db8::9 --set port.kind=none"),
            "1: CA\n0x1414\n4: ACTIVE\n5: LinkUp\nEthernet\n100 Gb/sec (4X EDR)\n0x0\n"
            "0000:0000:0000:0000:0000:ffff:c633:6407\n2001:0db8:0000:0000:0000:0000:0000:0009\n"
            "0xffff\nRoCE v2\nmanaq0\n");
  for (const char* name : {"node_guid", "fw_ver"}) {
    const std::string line = shell(fmt::format("cat /sys/class/infiniband/*/{}", name));
    EXPECT_THAT(run("ibv_devinfo"), testing::ContainsRegex(fmt::format("{}:\\s+{}", name, line)));
  }
}

TEST_F(Discovery, ToolsWalkTheFolders) {
  EXPECT_EQ(shell("ls /sys/class/infiniband; cat /sys/class/infiniband_verbs/uverbs*/ibdev"),
            "manaq0\nmanaq0\n");
  EXPECT_THAT(shell("ls -l /dev/infiniband 2>&1"),
              testing::MatchesRegex("total 0\n(c[^\n]* (manaq0|rdma_cm|uverbs0)\n){3}"));
  EXPECT_EQ(
      shell("grep -r ffff:c000 /sys/class/infiniband/manaq0/", "--pair-end 1"),
      "/sys/class/infiniband/manaq0/ports/1/gids/0:0000:0000:0000:0000:0000:ffff:c000:0202\n");
}

TEST_F(Discovery, LookingAroundDoesNotOpenTheDevice) {
  EXPECT_EQ(shell("for f in /sys/class/infiniband/*/ports/*/state; do test -r $f; done; "
                  "ls /sys/class/infiniband/manaq0/ports; cat /sys/class/infiniband/*/node_type"),
            "1\n1: CA\n");
  EXPECT_THAT(take_counters(), testing::IsEmpty());
}

TEST_F(Discovery, RunsShareATreeAndMendIt) {
  const std::string script = "cat /sys/class/infiniband/manaq0/{ports/1/gids/0,node_type}";
  EXPECT_THAT(shell(script, "--pair-end 0"), HasSubstr("0201\n1: CA"));
  const auto all = [&] { return std::vector<fs::path>(fs::directory_iterator(trees()), {}); };
  const std::vector<fs::path> before = all();
  for (const fs::path& tree : before) EXPECT_GT(fs::remove_all(tree / "sys/devices"), 0);
  EXPECT_THAT(shell(script, "--pair-end 1"), HasSubstr("0202\n1: CA"));
  EXPECT_THAT(all(), testing::UnorderedElementsAreArray(before));
}

TEST_F(Discovery, AFolderThatOthersCanWriteIsNotUsed) {
  fs::create_directory(trees());
  fs::permissions(trees(), fs::perms::all);
  EXPECT_EQ(shell(fmt::format("mkdir {0}/next; TMPDIR={0}/next ls /sys/class/infiniband",
                              folder_.string())),
            "manaq0\n");
  EXPECT_TRUE(fs::is_empty(trees()));
  EXPECT_FALSE(fs::is_empty(folder_ / "next"));
}

TEST_F(Discovery, TheKernelsDeviceIsNotSoughtInOurTree) {
  MANAQ_NEEDS("ibv_devinfo");
  EXPECT_THAT(shell("ibv_devinfo 2>&1 || true", "--device kernel:manaq0"),
              HasSubstr("Failed to open device"));
  EXPECT_FALSE(fs::exists(trees()));
}

TEST_F(Discovery, AProgramOutOfReachIsNamedAndRuns) {
  const std::string fixed = built("tests/verbs/sought/static_program");
  for (const std::string& program : {fixed, program_with("script", "#! " + fixed + " -x\n")}) {
    const Outcome outcome = outcome_of(program);
    EXPECT_EQ(outcome.status, 7);
    EXPECT_THAT(outcome.err, HasSubstr("manaq-run: " + fixed + " is linked statically"));
  }
  EXPECT_THAT(shell(fmt::format("PATH=/none:{} {} static_program 2>&1 || true",
                                fs::path(fixed).parent_path().string(), built("manaq-run"))),
              HasSubstr("is linked statically"));

  std::string header(sizeof(Elf64_Ehdr), '\0');
  header.replace(0, SELFMAG, ELFMAG)[EI_CLASS] = ELFCLASS32;
  EXPECT_THAT(outcome_of(program_with("narrow", header)).err, HasSubstr("not a 64-bit program"));
  header[EI_CLASS] = ELFCLASS64;
  EXPECT_THAT(outcome_of(program_with("foreign", header)).err, HasSubstr("another processor"));
}

TEST_F(Discovery, AProgramInReachIsNotNamed) {
  for (const std::string& program : {std::string("true"), program_with("script", "#!/bin/sh\n")})
    EXPECT_EQ(outcome_of(program).err, "");
}

// Only root can give a file away, and not every mount or container honours the bits.
TEST_F(Discovery, AProgramIsNamedIfItsRightsKeepTheLibraryOut) {
  using fs::perms;
  const std::string program = folder_ / "cat";
  fs::copy_file("/bin/cat", program);
  std::ignore = chown(program.c_str(), 65534, 65534);
  for (const auto& [bit, cause] :
       {std::pair(perms::set_uid, "is set-uid"), {perms::set_gid, "is set-gid"}}) {
    fs::permissions(program, perms::owner_all | perms::group_exec | bit);
    const Outcome outcome = outcome_of(program + " /dev/infiniband/manaq0");
    EXPECT_EQ(outcome.err.find(cause) != std::string::npos, outcome.status != 0) << outcome.err;
  }
}

}  // namespace
}  // namespace manaq::test
