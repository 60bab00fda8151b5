#pragma once

#include <gtest/gtest.h>

#include <cstdint>
#include <filesystem>
#include <functional>
#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "support/process.hpp"

namespace manaq::test {

// Runs Debian's programs under manaq-run, on a link of the test's own. TCP stays on 127.0.0.1.
class Programs : public testing::Test {
 protected:
  void SetUp() override;
  void TearDown() override;

  [[nodiscard]] static std::vector<std::string> missing(const std::string& files);
  // `line` has manaq-run's options and then the program. PORT in it stands for a free TCP port.
  [[nodiscard]] Launch under_manaq(const std::string& line,
                                   const std::vector<std::string>& more = {}) const;
  // Fails the test unless it succeeds. Returns its standard output.
  static std::string output_of(Process& process);
  std::string run(const std::string& line, const std::vector<std::string>& more = {}) const;
  // Returns the client's output. The client starts once the server's TCP port, if any, is open.
  std::string meet(const std::string& server, const std::string& client);
  static void wait_until(const std::function<bool()>& listens);
  void await_port() const;
  // Its log.level must be info.
  static void await_listener(const Process& server);
  // Of each process that has ended since the last call.
  [[nodiscard]] std::vector<nlohmann::json> take_counters() const;

  std::filesystem::path folder_;
  std::uint16_t port_ = 0;
};

#define MANAQ_NEEDS(files)                                 \
  if (const auto absent = missing(files); !absent.empty()) \
  GTEST_SKIP() << absent.front() << " is not installed"

}  // namespace manaq::test
