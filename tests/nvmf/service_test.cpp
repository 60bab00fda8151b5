// The target as an operator runs it.
#include <sys/stat.h>

#include <csignal>
#include <thread>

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
  std::ofstream(path("disk.img")) << std::string(4096, 'x');
  serve("--file @/disk.img --ram 1M");
  EXPECT_THAT(hang_up(), HasSubstr("reloaded, with no change"));
  std::filesystem::resize_file(path("disk.img"), 8192);
  EXPECT_THAT(hang_up(), HasSubstr("disk.img, 8192 bytes"));
  EXPECT_EQ(ask("read - --namespace 1").out.size(), 8192);
  expect_clean_end();
}

}  // namespace
}  // namespace manaq::test
