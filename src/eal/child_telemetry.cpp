#include "eal/child_telemetry.hpp"

#include <fmt/format.h>
#include <rte_version.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <thread>
#include <vector>

#include "base/fail.hpp"

namespace manaq::eal {
namespace {

// As DPDK has them.
constexpr std::size_t kMostClients = 10;
constexpr std::size_t kLongestRequest = 1023;
constexpr std::size_t kLongestReply = 16 << 10;

ProcessDescriptor listening(ProcessDescriptor socket) {
  if (listen(socket.get(), kMostClients) != 0) fail_with_errno("listen for telemetry");
  return socket;
}

// A client that does not read its replies is dropped, and never waited for.
bool send_text(const ProcessDescriptor& socket, const std::string& text) noexcept {
  return send(socket.get(), text.data(), text.size(), MSG_NOSIGNAL) >= 0;
}

// A page has nothing that needs escaping.
std::string json_of(const Reply& reply) {
  std::vector<std::string> entries;
  for (const auto& [key, fields] : reply.page) {
    std::vector<std::string> pairs;
    for (const auto& [name, value] : fields) {
      const auto* text = std::get_if<std::string>(&value);
      pairs.push_back(text != nullptr
                          ? fmt::format(R"("{}":"{}")", name, *text)
                          : fmt::format(R"("{}":{})", name, std::get<std::uint64_t>(value)));
    }
    entries.push_back(fmt::format(R"("{}":{{{}}})", key, fmt::join(pairs, ",")));
  }
  if (reply.more != 0) entries.push_back(fmt::format(R"("more":{})", reply.more));
  if (reply.tag) entries.push_back(fmt::format(R"("tag":{})", *reply.tag));
  return fmt::format("{{{}}}", fmt::join(entries, ","));
}

std::string json_of_commands() {
  std::array<std::string_view, kQuestions.size()> commands;
  std::ranges::transform(kQuestions, commands.begin(), &QuestionSyntax::command);
  return fmt::format(R"(["{}"])", fmt::join(commands, R"(",")"));
}

}  // namespace

ChildTelemetry::ChildTelemetry(ProcessDescriptor socket)
    : listener_(listening(std::move(socket))),
      thread_("manaq-telemetry", [this](const EventFd& stop) { run(stop); }) {}

void ChildTelemetry::run(const EventFd& stop) {
  for (std::vector<pollfd> watched; watched.empty() || watched[0].revents == 0;) try {
      watched = {{stop.get(), POLLIN, 0}, {listener_.get(), POLLIN, 0}};
      for (const Client& client : clients_) watched.push_back({client.socket.get(), POLLIN, 0});
      wait_for_any(watched, std::chrono::nanoseconds::max());
      auto events = watched.begin() + 2;
      for (auto client = clients_.begin(); client != clients_.end(); ++events)
        client =
            events->revents == 0 || serve(*client) ? std::next(client) : clients_.erase(client);
      if (watched[1].revents != 0) accept_client();
    } catch (const std::exception&) {  // memory or descriptors are short
      clients_.clear();
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    }
}

void ChildTelemetry::accept_client() {
  ProcessDescriptor socket([this] {
    Descriptor accepted(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!accepted && errno != EAGAIN) fail_with_errno("accept a client of telemetry");
    return accepted;
  });
  const std::string greeting = fmt::format(R"({{"version":"{}","pid":{},"max_output_len":{}}})",
                                           rte_version(), getpid(), kLongestReply);
  if (socket && clients_.size() < kMostClients && send_text(socket, greeting))
    clients_.push_back({std::move(socket)});
}

bool ChildTelemetry::serve(Client& client) {
  std::array<char, kLongestRequest> buffer{};
  const ssize_t bytes = recv(client.socket.get(), buffer.data(), buffer.size(), 0);
  if (bytes <= 0) return false;
  const std::string_view request(buffer.data(), bytes);
  const std::string_view command = request.substr(0, request.find(','));
  const std::string_view parameters = request.substr(std::min(command.size() + 1, request.size()));
  const auto* syntax = std::ranges::find(kQuestions, command, &QuestionSyntax::command);
  std::string answer = command == "/" ? json_of_commands() : "null";
  if (syntax != kQuestions.end()) answer = json_of(client.conversation.ask(*syntax, parameters));
  return send_text(client.socket, fmt::format(R"({{"{}":{}}})", percent_encoded(command), answer));
}

}  // namespace manaq::eal
