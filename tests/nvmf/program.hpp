#pragma once

#include <fmt/core.h>
#include <unistd.h>

#include "nvmf/fixture.hpp"
#include "support/paths.hpp"
#include "support/process.hpp"

namespace manaq::test {

class NvmfProgram : public testing::Test {
 public:
  // An @ stands for the scratch folder.
  [[nodiscard]] Launch launch(std::string line) const {
    for (std::size_t at = 0; (at = line.find('@', at)) != std::string::npos;
         at += folder.path().size())
      line.replace(at, 1, folder.path());
    return {.words = words_of(
                fmt::format("{} {} --set port.socket={}", built("manaq-nvmf"), line, link)),
            .unprivileged = false};
  }
  Outcome run(const std::string& line) const { return Process(launch(line)).finish(); }
  Outcome ask(const std::string& line) const { return run(line + " --connect 192.0.2.1"); }
  void serve(const std::string& line) {
    target.emplace(launch("target " + line));
    ASSERT_THAT(target->await_err(), HasSubstr("listening on 192.0.2.1:4420"));
  }
  [[nodiscard]] std::string path(const std::string& name) const {
    return folder.path() + "/" + name;
  }

  ScratchFolder folder;
  std::string link = fmt::format("manaq-nvmf-test-{}-{}", getpid(), std::random_device()());
  std::optional<Process> target;
};

inline auto fails(int status, const std::string& words) {
  return testing::FieldsAre(status, "", HasSubstr(words));
}

}  // namespace manaq::test
