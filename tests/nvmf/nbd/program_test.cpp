// manaq-nvmf nbd, under the programs that its users have.
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <csignal>
#include <nlohmann/json.hpp>

#include "nvmf/nbd/nbd_rig.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::test {
namespace {

class NbdProgram : public testing::Test {
 protected:
  // An @ stands for the scratch folder, and URI for the export.
  [[nodiscard]] Launch launch(std::string line) const {
    if (const std::size_t at = line.find("URI"); at != std::string::npos)
      line.replace(at, 3, "nbd+unix:///?socket=@/nbd");
    for (std::size_t at = 0; (at = line.find('@', at)) != std::string::npos;
         at += folder_.path().size())
      line.replace(at, 1, folder_.path());
    return {.words = words_of(line), .unprivileged = false};
  }
  [[nodiscard]] Launch ours(const std::string& line) const {
    return launch(fmt::format("{} {} --set port.socket={}", built("manaq-nvmf"), line, link_));
  }
  std::string tool(const std::string& line) const {
    const Outcome outcome = Process(launch("/usr/bin/" + line)).finish();
    EXPECT_EQ(outcome.status, 0) << line << '\n' << outcome.out << outcome.err;
    return outcome.out;
  }
  void start_target() {
    target_.emplace(ours("target --file @/disk.img --create 8M"));
    ASSERT_THAT(target_->await_err(), HasSubstr("listening on 192.0.2.1:4420"));
  }
  void start_front_end(const std::string& more = "") {
    front_end_.emplace(ours("nbd --socket @/nbd --connect 192.0.2.1 " + more));
    ASSERT_THAT(front_end_->await_err(), HasSubstr("listening on " + path("nbd")));
  }
  static Outcome end(std::optional<Process>& process, int signal) {
    kill(process->pid(), signal);
    return process->finish();
  }
  [[nodiscard]] std::string path(const std::string& name) const {
    return folder_.path() + "/" + name;
  }

  ScratchFolder folder_;
  std::string link_ = fmt::format("manaq-nbd-test-{}-{}", getpid(), std::random_device()());
  std::optional<Process> target_;
  std::optional<Process> front_end_;
};

TEST_F(NbdProgram, ServesLibnbdQemuAndFioOnTwoPaths) {
  start_target();
  start_front_end("--connect 2001:db8::1");
  const auto info = nlohmann::json::parse(tool("nbdinfo --json URI"))["exports"][0];
  EXPECT_EQ(info["export-size"], 8 << 20);
  for (const char* ability : {"can_flush", "can_fua", "can_trim", "can_zero", "can_multi_conn"})
    EXPECT_EQ(info[ability], true) << ability;
  EXPECT_THAT(tool("nbdinfo --list URI"), HasSubstr("namespace 1 of nqn."));

  tool(
      "fio --name=job --ioengine=nbd --uri=URI --rw=randwrite --bsrange=100-9000 --bs_unaligned "
      "--size=1M --iodepth=32 --fsync=64 --verify=crc32c --verify_state_save=0");
  const std::string data = noise(1 << 18, 1) + std::string(1 << 20, '\0') + noise(3'000'001, 2);
  std::ofstream(path("in")) << data;
  tool("nbdcopy --flush --connections=3 --threads=3 @/in URI");
  EXPECT_TRUE(file_text(path("disk.img")).starts_with(data));
  tool("qemu-img convert -f raw -O qcow2 URI @/out");
  tool("qemu-img compare -f raw -F qcow2 @/in @/out");
  EXPECT_EQ(end(front_end_, SIGTERM).status, 0);
  EXPECT_FALSE(std::filesystem::exists(path("nbd")));
}

TEST_F(NbdProgram, RidesThroughAKilledTarget) {
  start_target();
  start_front_end();
  const std::string data = noise(100'000, 3);
  std::ofstream(path("in")) << data;
  tool("nbdcopy @/in URI");
  end(target_, SIGKILL);
  start_target();
  tool("nbdcopy URI @/out");
  EXPECT_TRUE(file_text(path("out")).starts_with(data));
  EXPECT_EQ(end(front_end_, SIGINT).status, 0);
}

TEST_F(NbdProgram, EndsWithAFailureWhenTheTargetStaysAway) {
  start_target();
  start_front_end("--reconnect 0");
  end(target_, SIGTERM);
  const Outcome outcome = front_end_->finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_THAT(outcome.err, HasSubstr("the connection is lost"));
  EXPECT_FALSE(std::filesystem::exists(path("nbd")));
}

TEST_F(NbdProgram, ItsSocketIsPrivateAndReplacesOnlyAStaleOne) {
  start_target();
  const auto refusal = [&](const std::string& socket) {
    return Process(ours("nbd --connect 192.0.2.1 " + socket)).finish();
  };
  const auto fails = [](int status, const char* words) {
    return testing::FieldsAre(status, "", HasSubstr(words));
  };
  const mode_t usual = umask(0);
  start_front_end("--read-only");
  umask(usual);
  EXPECT_EQ(std::filesystem::status(path("nbd")).permissions(), std::filesystem::perms{0600});
  EXPECT_THAT(refusal("--socket @/nbd"), fails(1, "another program listens there"));
  tool("nbdinfo --is read-only URI");

  end(front_end_, SIGKILL);
  ASSERT_TRUE(std::filesystem::is_socket(path("nbd")));
  start_front_end();
  tool("nbdinfo --can write URI");
  EXPECT_THAT(refusal("--socket @/disk.img"), fails(2, "is no socket"));
  EXPECT_EQ(std::filesystem::file_size(path("disk.img")), 8 << 20);
  EXPECT_THAT(refusal("--socket @/" + std::string(108, 'x')), fails(2, "not 1 to 107"));
  EXPECT_THAT(refusal(""), fails(2, "give --socket PATH"));
}

}  // namespace
}  // namespace manaq::test
