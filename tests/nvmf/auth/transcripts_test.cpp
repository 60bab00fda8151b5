// Both ends must write, byte for byte, what transcripts.py computes.
#include <gtest/gtest.h>

#include <fstream>
#include <sstream>

#include "nvmf/auth/ends.hpp"
#include "support/paths.hpp"

namespace manaq::nvmf::auth {
namespace {

Bytes from_hex(const std::string& text) {
  Bytes bytes;
  for (std::size_t at = 0; at < text.size(); at += 2)
    bytes.push_back(static_cast<std::byte>(std::stoi(text.substr(at, 2), nullptr, 16)));
  return bytes;
}

Random replaying(const std::string& hex) {
  return [bytes = from_hex(hex), used = std::size_t{0}](std::span<std::byte> drawn) mutable {
    for (std::byte& each : drawn) each = bytes.at(used++);
  };
}

TEST(Transcripts, MatchForEveryHashGroupAndKindOfSecretOneWayAndBoth) {
  std::ifstream file(test::built("tests/nvmf/auth/transcripts.txt"));
  unsigned count = 0;
  for (std::string line; std::getline(file, line);) {
    SCOPED_TRACE("line " + std::to_string(++count));
    std::istringstream words(line);
    const auto word = [&] {
      std::string next;
      words >> next;
      return next == "-" ? "" : next;
    };
    const std::string host_secret = word();
    const Credentials of_host = credentials_with(host_secret, word());
    Credentials of_controller = of_host;
    of_controller.hashes = {static_cast<Hash>(std::stoi(word()))};
    of_controller.groups = {static_cast<Group>(std::stoi(word()))};
    Host host(of_host, replaying(word()));
    Controller controller(of_controller, replaying(word()));

    ASSERT_TRUE(authenticate(host, controller, [&](const Bytes& message) {
      Bytes expected = from_hex(word());
      if (message.size() == kMessageRoom) expected.resize(kMessageRoom);
      EXPECT_EQ(message, expected);
    }));
    EXPECT_EQ(word(), "");
    EXPECT_FALSE(host.failure());
    EXPECT_TRUE(controller.is_authenticated());
  }
  EXPECT_EQ(count, 2 * 3 * 6);
}

}  // namespace
}  // namespace manaq::nvmf::auth
