// The target as an operator runs it.
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <csignal>
#include <thread>

#include "nvmf/auth/ends.hpp"
#include "nvmf/program.hpp"

namespace manaq::test {
namespace {

class NvmfService : public NvmfProgram {
 public:
  // Waits until the target has printed these words, and returns all from the last call up to them.
  std::string await_words(const std::string& words) {
    std::string text;
    for (int left = 6000; left != 0; --left, std::this_thread::sleep_for(10ms)) {
      text = target->await_err().substr(seen_);
      if (text.find(words) != std::string::npos) break;
    }
    seen_ += text.size();
    return text;
  }
  std::string hang_up() {
    kill(target->pid(), SIGHUP);
    return await_words("reloaded");
  }
  void expect_clean_end() {
    kill(target->pid(), SIGTERM);
    EXPECT_EQ(target->finish().status, 0);
  }

 private:
  std::size_t seen_ = 0;
};

TEST_F(NvmfService, SighupRereadsTheExportsFile) {
  const std::string first =
      "[[subsystem]]\nnqn = 'nqn.2026-01.com.example:d'\n[[subsystem.namespace]]\nram = '1MiB'\n";
  std::ofstream(path("exports.toml")) << first;
  serve("--exports @/exports.toml");
  EXPECT_EQ(ask("write @/exports.toml").status, 0);

  std::ofstream(path("exports.toml")) << first << "[[subsystem.namespace]]\nram = '2MiB'\n";
  EXPECT_THAT(hang_up(), HasSubstr("added namespace 2 of nqn.2026-01.com.example:d: RAM, 2097152"));
  std::ofstream(path("exports.toml")) << first << "size = 1\n";
  EXPECT_THAT(hang_up(), testing::AllOf(HasSubstr("not reloaded"), HasSubstr("exports.toml:5")));
  std::filesystem::remove(path("exports.toml"));
  EXPECT_THAT(hang_up(), HasSubstr("No such file"));
  ASSERT_EQ(mkfifo(path("exports.toml").c_str(), 0600), 0);
  EXPECT_THAT(hang_up(), HasSubstr("it is a pipe"));

  EXPECT_THAT(ask("identify").out, HasSubstr("namespace 2"));
  EXPECT_EQ(ask(fmt::format("read - --namespace 1 --length {}", first.size())).out, first);
  expect_clean_end();
}

TEST_F(NvmfService, WithNoExportsFileSighupFindsNewSizes) {
  serve("--file @/disk.img --create 4KiB --ram 1M");
  EXPECT_THAT(hang_up(), HasSubstr("reloaded, with no change"));
  std::filesystem::resize_file(path("disk.img"), 8192);
  EXPECT_THAT(hang_up(), HasSubstr("disk.img, 8192 bytes"));
  EXPECT_EQ(ask("read - --namespace 1").out.size(), 8192);
  std::filesystem::rename(path("disk.img"), path("moved.img"));
  EXPECT_THAT(hang_up(), HasSubstr("not reloaded"));
  EXPECT_FALSE(std::filesystem::exists(path("disk.img")));
  expect_clean_end();
}

TEST_F(NvmfService, HostsThatComeAndGoAreLoggedAsText) {
  serve("--ram 1M --nqn disks");
  EXPECT_EQ(ask("identify --host-nqn a\"{}%s\x9b"
                "2J")
                .status,
            0);
  const std::string host = R"(: "a\"{}%s\x9b2J" at 192.0.2.2:)";
  EXPECT_THAT(await_words("leaves"),
              testing::AllOf(HasSubstr(host), HasSubstr(" connects to disks\n"),
                             testing::ContainsRegex(":[0-9.]{9}Z manaq-nvmf: controller"),
                             HasSubstr(" leaves disks: "), Not(HasSubstr("discovery"))));
}

TEST_F(NvmfService, SecretsComeFromFilesChangeAtSighupAndAreNeverShown) {
  const auto save = [&](const std::string& name, const std::string& text) {
    std::ofstream(path(name)) << text;
    ASSERT_EQ(chmod(path(name).c_str(), 0600), 0);
  };
  save("web.key", std::string(auth::kSecond) + "\r\n");
  save("other.key", auth::kThird);
  const std::string exports =
      "[[subsystem]]\nnqn = 'disks'\n[[subsystem.namespace]]\nram = '1MiB'\n"
      "[[subsystem.host]]\nnqn = 'web'\n";
  save("exports.toml", exports + "secret_file = 'web.key'  # DHHC-1:...\n");
  serve("--exports @/exports.toml");
  const std::string identify = "identify --nqn disks --host-nqn web";
  EXPECT_THAT(ask(identify), fails(1, "has no secret"));
  EXPECT_THAT(ask(identify + " --secret-file @/other.key"), fails(1, "authentication has failed"));
  EXPECT_EQ(ask(identify + " --secret-file @/web.key").status, 0);

  save("exports.toml", fmt::format("{}secret_file = '{}'\n", exports, auth::kThird));
  EXPECT_THAT(hang_up(), HasSubstr("line 7 holds a secret"));
  save("exports.toml", exports.substr(0, exports.find("[[subsystem.host]]")));
  EXPECT_THAT(hang_up(), HasSubstr("any host would get in"));
  ASSERT_EQ(mkfifo(path("pipe").c_str(), 0600), 0);
  save("exports.toml", exports + "secret_file = 'pipe'\n");
  EXPECT_THAT(hang_up(), HasSubstr("not reloaded"));
  save("exports.toml", exports + "secret_file = 'other.key'\n");
  EXPECT_THAT(hang_up(), Not(HasSubstr("not reloaded")));
  EXPECT_THAT(ask(identify + " --secret-file @/web.key"), fails(1, "authentication has failed"));
  EXPECT_EQ(ask(identify + " --secret-file @/other.key").status, 0);

  const Outcome metrics = Process({.words = {built("manaq-cli"), "--attach",
                                             std::to_string(target->pid()), "--metrics"},
                                   .unprivileged = false})
                              .finish();
  EXPECT_THAT(metrics.out, testing::AllOf(HasSubstr("manaq_nvmf_"), Not(HasSubstr("DHHC"))));
  EXPECT_THAT(target->await_err(), Not(HasSubstr("DHHC")));
  expect_clean_end();
}

TEST_F(NvmfService, TellsItsManagerWhenItIsReadyReloadsAndStops) {
  const Descriptor manager(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  link.copy(&address.sun_path[1], link.size());
  ASSERT_EQ(bind(manager.get(), reinterpret_cast<const sockaddr*>(&address),
                 socklen_t(offsetof(sockaddr_un, sun_path) + 1 + link.size())),
            0);
  const auto next_message = [&] {
    std::string text(4096, '\0');
    pollfd readable{manager.get(), POLLIN, 0};
    poll(&readable, 1, 60'000);
    text.resize(std::max<ssize_t>(recv(manager.get(), text.data(), text.size(), MSG_DONTWAIT), 0));
    return text;
  };
  std::ofstream(path("exports.toml")) << "[[subsystem]]\nnqn = 'one'\n";
  Launch service = launch("target --exports @/exports.toml");
  service.words.insert(service.words.begin(), {"/usr/bin/env", "NOTIFY_SOCKET=@" + link});
  target.emplace(service);
  ASSERT_EQ(next_message(), "READY=1\nSTATUS=listening on 192.0.2.1:4420");

  std::ofstream(path("exports.toml")) << "[[subsystem]]\nnqn = 'one'\n\"\\nSTOPPING=1\" = 1\n";
  kill(target->pid(), SIGHUP);
  EXPECT_THAT(next_message(), testing::StartsWith("RELOADING=1\nMONOTONIC_USEC="));
  EXPECT_THAT(next_message(), testing::AllOf(testing::StartsWith("READY=1\nSTATUS=not reloaded"),
                                             Not(HasSubstr("STOPPING"))));
  expect_clean_end();
  EXPECT_EQ(next_message(), "STOPPING=1");
}

}  // namespace
}  // namespace manaq::test
