#pragma once

#include <chrono>
#include <initializer_list>
#include <optional>
#include <string>

#include "cli/attach/process.hpp"
#include "cli/session/statistics.hpp"
#include "cli/shell/grammar.hpp"

namespace manaq::cli {

// All that the commands of an attached shell work on.
struct Attachment {
  explicit Attachment(pid_t id) : process(id) {}

  // About the chosen device.
  [[nodiscard]] Answer ask(std::string_view question,
                           AttachedProcess::Parameters parameters = {}) const {
    if (device) parameters["device"] = std::to_string(*device);
    return process.ask(question, std::move(parameters));
  }

  AttachedProcess process;
  Console console;
  std::optional<std::uint32_t> device;  // by default the first
  std::optional<Statistics> statistics;
};

[[nodiscard]] TopicOn<Attachment> process_commands();
[[nodiscard]] TopicOn<Attachment> remote_device_commands();
[[nodiscard]] TopicOn<Attachment> remote_queue_commands();

// Telemetry has only numbers and texts. This gives a record's flags their type.
inline Json with_flags(Json record, std::initializer_list<const char*> names) {
  for (const char* name : names) record[name] = record.at(name) != 0;
  return record;
}

// Until a descriptor is readable, or for ever if `limit` is negative. False for a signal.
bool wait_unless_signalled(int descriptor, std::chrono::milliseconds limit);

}  // namespace manaq::cli
