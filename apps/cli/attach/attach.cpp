#include "cli/attach/attach.hpp"

#include <fmt/core.h>
#include <poll.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "cli/attach/attachment.hpp"
#include "cli/attach/metrics.hpp"
#include "common/signals.hpp"

namespace manaq::cli {
namespace {

// Faults and a capture outlast the shell that set them, so the next one is told.
std::string greeting_for(const Attachment& attachment) {
  const Json process = attachment.process.ask("process").named.at("process");
  std::string text = fmt::format("manaq {} in {}, process {}. Try `show qp`, or `help`.",
                                 plain(process.at("manaq")), plain(process.at("program")),
                                 attachment.process.pid());
  try {
    Json faults = attachment.ask("faults").named.at("faults");
    faults.erase("seed");
    if (std::ranges::any_of(faults, [](const Json& probability) { return probability != "0"; }))
      text += "\nIts adapter damages frames; see `show faults`.";
    if (const Json file = attachment.ask("capture").named.at("capture").at("file"); file != "")
      text += fmt::format("\nIt is capturing to {}.", plain(file));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): it has no such device
  }
  return text;
}

Words names_in(const Attachment& attachment, std::string_view placeholder) {
  Words names;
  if (placeholder != "QP" && placeholder != "CQ") return names;
  try {
    const Answer answer = attachment.ask(placeholder == "QP" ? "queue_pairs" : "completion_queues");
    for (const Json& row : answer.rows) names.push_back(plain(row.front()));
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the command will say why
  }
  return names;
}

}  // namespace

bool wait_unless_signalled(int descriptor, std::chrono::milliseconds limit) {
  using namespace std::chrono;
  for (const auto end = steady_clock::now() + limit; !app::signals::pending();) {
    const auto left = limit < 0ms ? 1h : ceil<milliseconds>(end - steady_clock::now());
    std::array<pollfd, 2> watched{
        {{descriptor, POLLIN, 0}, {app::signals::descriptor(), POLLIN, 0}}};
    poll(watched.data(), watched.size(),
         static_cast<int>(std::clamp<milliseconds>(left, 0ms, 1h).count()));
    if (watched[0].revents != 0 || left <= 0ms) return true;
  }
  return false;
}

app::Exit run_attached_shell(pid_t id, const ShellOptions& options) {
  using std::chrono::milliseconds;
  std::optional<Script> script;
  if (options.script) script.emplace(*options.script);
  prepare_for_shell();
  Attachment attachment(id);
  std::ignore = attachment.process.ask("process");  // so that even an empty script can fail
  Interpreter interpreter(
      attachment.console,
      {.topics = {process_commands().on(attachment), remote_device_commands().on(attachment),
                  remote_queue_commands().on(attachment)},
       .greeting = [&] { return greeting_for(attachment); },
       .names_of = [&](std::string_view placeholder) { return names_in(attachment, placeholder); },
       .await_input = [](int input) { return wait_unless_signalled(input, milliseconds(-1)); },
       .pause = [](milliseconds time) { wait_unless_signalled(-1, time); }});
  const bool succeeded = interpreter.run(options, script ? &*script : nullptr);
  return succeeded ? app::Exit::success : app::Exit::failed_run;
}

app::Exit print_metrics(pid_t id) {
  prepare_for_shell();
  Console console;
  console.print({.text = fetch_metrics(AttachedProcess(id), console).text()});
  return app::Exit::success;
}

}  // namespace manaq::cli
