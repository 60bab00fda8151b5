#pragma once

#include <map>
#include <string>
#include <string_view>

#include "cli/attach/telemetry_socket.hpp"
#include "cli/shell/report.hpp"

namespace manaq::cli {

// An answer's records, whole and decoded.
struct Answer {
  Json named = Json::object();  // by their keys
  Json rows = Json::array();    // those whose keys are numbers
};

// Another process, through its telemetry. Each question has a connection of its own: DPDK takes
// ten clients, and a shell that waits at its prompt must not count as one.
class AttachedProcess {
 public:
  using Parameters = std::map<std::string, std::string>;

  explicit AttachedProcess(pid_t id) : socket_(id) {}

  // Sends /manaq/QUESTION, and fetches every page. It throws, also what the process has against it.
  [[nodiscard]] Answer ask(std::string_view question, Parameters parameters = {}) const;

  [[nodiscard]] pid_t pid() const noexcept { return socket_.pid(); }

 private:
  TelemetrySocket socket_;
};

}  // namespace manaq::cli
