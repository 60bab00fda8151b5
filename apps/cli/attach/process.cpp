#include "cli/attach/process.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <optional>
#include <vector>

#include "cli/shell/interpreter.hpp"
#include "common/program.hpp"
#include "common/signals.hpp"

namespace manaq::cli {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kLongestRequest = 1023;  // DPDK cuts a longer one short
constexpr std::size_t kLongestReply = 64 << 10;
constexpr auto kWaitForReply = 30s;
constexpr auto kWaitForTurn = 5s;
// A tracer stops a process for moments.
constexpr auto kWaitForStopped = 500ms;

std::string url_encoded(std::string_view text) {
  std::string safe;
  for (const char c : text) {
    const bool is_plain = c > ' ' && c <= '~' && c != '%' && c != ',';
    safe += is_plain ? std::string(1, c) : fmt::format("%{:02X}", static_cast<unsigned char>(c));
  }
  return safe;
}

std::string url_decoded(const std::string& text) {
  std::string plain;
  for (std::size_t i = 0; i < text.size(); ++i) {
    const bool escapes = text[i] == '%' && i + 2 < text.size();
    plain += escapes ? static_cast<char>(std::stoi(text.substr(i + 1, 2), nullptr, 16)) : text[i];
    if (escapes) i += 2;
  }
  return plain;
}

class Exchange {
 public:
  // DPDK hangs up on a client for which it has no room.
  explicit Exchange(const TelemetrySocket& socket) : socket_(socket) {
    for (const auto start = Clock::now();; wait(-1, start)) {
      connection_ = socket.connect();
      if (connection_ && receive()) return;
      if (Clock::now() - start < kWaitForTurn) continue;
      throw Error(std::errc::device_or_resource_busy,
                  {.action = socket.action(),
                   .cause = "DPDK's telemetry takes 10 clients, and has no room for another",
                   .remedy = "end one of the others, such as a dpdk-telemetry.py"});
    }
  }

  Json page(const std::string& request) {
    std::optional<std::string> text;
    if (send(connection_.get(), request.data(), request.size(), MSG_NOSIGNAL) >= 0)
      text = receive();
    if (!text) throw Error(std::errc::connection_reset, {socket_.action(), "it has ended"});
    Json reply = Json::parse(*text, nullptr, false);
    if (reply.is_object() && reply.size() == 1 && reply.front().is_object())
      return std::move(reply.front());
    throw Error(std::errc::protocol_error,
                {.action = socket_.action(),
                 .cause = "it has no answer to " + request.substr(0, request.find(',')),
                 .remedy = "use the manaq-cli of the release that it runs on"});
  }

 private:
  using Clock = std::chrono::steady_clock;

  // None if the process has hung up.
  std::optional<std::string> receive() {
    std::string text(kLongestReply, '\0');
    for (const auto start = Clock::now();; wait(connection_.get(), start)) {
      const ssize_t bytes = recv(connection_.get(), text.data(), text.size(), 0);
      if (bytes > 0) return text.substr(0, bytes);
      if (bytes == 0 || errno != EAGAIN) return std::nullopt;
    }
  }

  void wait(int descriptor, Clock::time_point since) const {
    std::array<pollfd, 2> watched{
        {{descriptor, POLLIN, 0}, {app::signals::descriptor(), POLLIN, 0}}};
    const bool is_ready = poll(watched.data(), watched.size(), 20) > 0;
    if (app::signals::pending()) fail_interrupted(socket_.action());
    if (is_ready) return;
    if (Clock::now() - since > kWaitForStopped) socket_.require_running();
    if (Clock::now() - since < kWaitForReply) return;
    throw Error(std::errc::timed_out, {socket_.action(), fmt::format("it has not answered in {} s",
                                                                     kWaitForReply.count())});
  }

  const TelemetrySocket& socket_;
  app::Descriptor connection_;
};

// A record may go on in the next page, and a text in the fields NAME/1, NAME/2 and so on.
void add_page(std::vector<std::pair<std::string, Json>>& records, const Json& page) {
  for (const auto& [key, fields] : page.items()) {
    if (!fields.is_object()) continue;
    if (records.empty() || records.back().first != key) records.emplace_back(key, Json::object());
    Json& record = records.back().second;
    for (const auto& [name, value] : fields.items()) {
      if (const std::size_t slash = name.find('/'); slash != std::string::npos) {
        record[name.substr(0, slash)].get_ref<std::string&>() += value.get<std::string>();
      } else {
        record[name] = value;
      }
    }
  }
}

}  // namespace

Answer AttachedProcess::ask(std::string_view question, Parameters parameters) const {
  parameters["tag"] = std::to_string(getpid());
  std::string request = fmt::format("/manaq/{}", question);
  for (const auto& [name, value] : parameters)
    request += fmt::format(",{}={}", name, url_encoded(value));
  if (request.size() > kLongestRequest) {
    app::refuse({socket_.action(), fmt::format("the question has {} bytes, and DPDK takes {}",
                                               request.size(), kLongestRequest)});
  }

  Exchange exchange(socket_);
  Json page = exchange.page(request);
  // DPDK can mix up the parameters of two clients that ask at the same instant.
  for (unsigned tries = 1; page.value("tag", 0) != getpid(); page = exchange.page(request)) {
    if (++tries > 3) throw Error(std::errc::protocol_error, {socket_.action(), "it answers amiss"});
  }
  std::vector<std::pair<std::string, Json>> records;
  for (add_page(records, page); page.contains("more"); add_page(records, page))
    page = exchange.page("/manaq/more");

  Answer answer;
  for (auto& [key, record] : records) {
    for (Json& value : record) {
      if (value.is_string()) value = url_decoded(value.get<std::string>());
    }
    if (key.find_first_not_of("0123456789") == std::string::npos) {
      answer.rows.push_back(std::move(record));
    } else {
      answer.named[key] = std::move(record);
    }
  }
  if (!answer.named.contains("error")) return answer;
  throw std::runtime_error(plain(answer.named["error"]["text"]));
}

}  // namespace manaq::cli
