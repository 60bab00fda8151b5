#include "cli/shell/interpreter.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <clocale>
#include <csignal>

#include "cli/shell/terminal.hpp"
#include "common/program.hpp"
#include "common/signals.hpp"
#include "manaq/shortage.hpp"

namespace manaq::cli {
namespace {

constexpr unsigned kDeepestLoad = 8;

// A script has ended with a failure, which has been reported.
struct ScriptFailed {};

}  // namespace

void prepare_for_shell() {
  std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe): there is no other thread yet
  app::signals::install({SIGINT, SIGTERM, SIGHUP});
  std::signal(SIGPIPE, SIG_IGN);  // a reader that leaves is a failed write
}

void fail_interrupted(const std::string& action) {
  throw Error(std::errc::interrupted, {.action = action, .cause = "interrupted"});
}

Interpreter::Interpreter(Console& console, Subject subject)
    : console_(console), subject_(std::move(subject)) {}

bool Interpreter::run(const ShellOptions& options, Script* script) {
  console_.set_json(options.json);
  for (const Words& command : options.commands) execute(command);
  const bool succeeded = script == nullptr || survives(*script);
  if (script != nullptr && !options.interactive) return succeeded;
  if (isatty(STDIN_FILENO) != 0) {
    converse();
    return true;
  }
  Script input;
  return succeeded && survives(input);
}

bool Interpreter::goes_on() const noexcept { return !quit_ && !app::signals::terminated(); }

void Interpreter::execute(const Words& words) {
  if (words.empty()) return;
  subject_.before_command();
  const Grammar::Call call = grammar_.parse(words);
  console_.print(call.command.run(call.arguments));
}

// Returns false if Ctrl-C found no traffic to stop.
bool Interpreter::take_interrupt() const {
  return !app::signals::take_interrupt() || subject_.stop_traffic();
}

bool Interpreter::survives(Script& script) {
  try {
    follow(script);
    return true;
  } catch (const ScriptFailed&) {
    take_interrupt();
    return false;
  }
}

void Interpreter::follow(Script& script) {
  try {
    while (goes_on() && !script.ended()) {
      if (const auto line = script.next_line(subject_.await_input)) execute(split_line(*line));
      if (!take_interrupt()) fail_interrupted("go on");
    }
  } catch (const std::exception& failure) {
    console_.error(script.place(), describe(failure));
    throw ScriptFailed();
  }
}

void Interpreter::converse() {
  Terminal terminal(console_, subject_.await_input,
                    [this](const Words& before, const std::string& start) {
                      return grammar_.complete(before, start, subject_.names_of);
                    });
  console_.notice(subject_.greeting());
  while (goes_on()) {
    const std::optional<std::string> line = terminal.next_line();
    if (!line) return;
    try {
      execute(split_line(*line));
    } catch (const std::exception& failure) {
      console_.error({}, describe(failure));
    } catch (const ScriptFailed&) {  // NOLINT(bugprone-empty-catch): it has been reported
    }
    take_interrupt();
  }
}

Report Interpreter::load(const std::string& path) {
  if (depth_ == kDeepestLoad)
    app::refuse({"load " + path, fmt::format("scripts are {} deep already", depth_)});
  Script script(path);
  ++depth_;
  try {
    follow(script);
  } catch (...) {
    --depth_;
    throw;
  }
  --depth_;
  return {{{"loaded", path}}, ""};
}

std::vector<Topic> Interpreter::all_topics() {
  const auto help = [this](const Arguments& arguments) {
    Words words;
    for (const Argument& word : arguments.placed) words.push_back(word.text);
    return grammar_.help(words);
  };
  const auto set_output = [this](const Arguments& arguments) {
    console_.set_json(arguments[0].text == "json");
    return Report{{{"output", arguments[0].text}}, ""};
  };
  const auto sleep = [this](const Arguments& arguments) {
    subject_.pause(arguments[0].duration());
    return Report{.text = ""};
  };
  const auto quit = [this](const Arguments&) {
    quit_ = true;
    return Report{.text = ""};
  };
  std::vector<Topic> topics = std::move(subject_.topics);
  topics.push_back(
      {"The shell",
       {{"help [COMMAND...]", "List the commands, or explain some", help},
        {"set output text|json", "With json, each command prints one line", set_output},
        {"load FILE", "Run the commands of a file",
         [this](const Arguments& arguments) { return load(arguments[0].text); }},
        {"sleep TIME", "Wait, as for 2, 0.5s or 100ms", sleep},
        {"quit", "Leave, and end this shell's own traffic and connections", quit},
        {"exit", "The same", quit}}});
  return topics;
}

}  // namespace manaq::cli
