#include "verbs/programs/pair.hpp"

#include <netinet/in.h>
#include <sys/socket.h>

#include <chrono>
#include <cstdlib>
#include <fstream>
#include <functional>
#include <iterator>
#include <thread>

#include "base/fail.hpp"
#include "support/paths.hpp"

namespace manaq::test {
namespace {

namespace fs = std::filesystem;

std::uint16_t free_port() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t bytes = sizeof address;
  if (bind(probe.get(), generic, bytes) != 0 || getsockname(probe.get(), generic, &bytes) != 0)
    fail_with_errno("find a free port");
  return ntohs(address.sin_port);
}

bool is_listened_on(std::uint16_t port) {
  for (const auto& [table, digits] : {std::pair("/proc/net/tcp", 8), {"/proc/net/tcp6", 32}}) {
    std::ifstream stream(table);
    const std::string text{std::istreambuf_iterator<char>(stream), {}};
    if (text.find(fmt::format(":{:04X} {}:0000 0A", port, std::string(digits, '0'))) !=
        std::string::npos)
      return true;
  }
  return false;
}

}  // namespace

void Programs::wait_until(const std::function<bool()>& listens) {
  using namespace std::chrono;
  for (const auto limit = steady_clock::now() + 60s; !listens(); std::this_thread::sleep_for(5ms)) {
    if (steady_clock::now() > limit) throw std::runtime_error("the server does not listen");
  }
}

void Programs::SetUp() {
  if (std::string_view(MANAQ_SANITIZERS) != "none")
    GTEST_SKIP() << "a sanitized library cannot be preloaded into Debian's programs";
  std::string name = "/tmp/manaq-verbs-XXXXXX";  // short, for the sockets in it
  ASSERT_NE(mkdtemp(name.data()), nullptr);
  folder_ = name;
  port_ = free_port();
}

void Programs::TearDown() {
  if (!folder_.empty()) fs::remove_all(folder_);
}

std::vector<std::string> Programs::missing(const std::string& files) {
  std::vector<std::string> absent = words_of(files);
  std::erase_if(absent,
                [](const std::string& file) { return fs::exists(fs::path("/usr/bin") / file); });
  return absent;
}

Launch Programs::under_manaq(const std::string& line, const std::vector<std::string>& more) const {
  Launch launch{.words = {built("manaq-run"), "--set", "port.socket=" + (folder_ / "link").string(),
                          "--counters", folder_ / "counters"},
                .unprivileged = false};
  for (const std::string& word : words_of(line))
    launch.words.push_back(word == "PORT" ? std::to_string(port_) : word);
  launch.words.insert(launch.words.end(), more.begin(), more.end());
  return launch;
}

std::string Programs::output_of(Process& process) {
  const Outcome outcome = process.finish();
  EXPECT_EQ(outcome.status, 0) << outcome.out << outcome.err;
  return outcome.out;
}

std::string Programs::run(const std::string& line, const std::vector<std::string>& more) const {
  Process process(under_manaq(line, more));
  return output_of(process);
}

void Programs::await_port() const {
  wait_until([this] { return is_listened_on(port_); });
}

void Programs::await_listener(const Process& server) {
  wait_until([&] { return server.await_err().find("listening on") != std::string::npos; });
}

std::string Programs::meet(const std::string& server, const std::string& client) {
  SCOPED_TRACE(client);
  port_ = free_port();
  Process serving(under_manaq("--set log.level=info " + server));
  if (server.find("PORT") != std::string::npos && server.find(" -R") == std::string::npos) {
    await_port();
  } else {
    await_listener(serving);
  }
  std::string output = run(client);
  if (!HasFailure()) output_of(serving);
  return output;
}

std::vector<nlohmann::json> Programs::take_counters() const {
  std::vector<nlohmann::json> lines;
  std::ifstream file(folder_ / "counters");
  for (std::string line; std::getline(file, line);) lines.push_back(nlohmann::json::parse(line));
  fs::remove(folder_ / "counters");
  return lines;
}

}  // namespace manaq::test
