#include "cli/shell/shell.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <clocale>
#include <csignal>
#include <future>

#include "cli/commands/commands.hpp"
#include "cli/session/session.hpp"
#include "cli/shell/script.hpp"
#include "cli/shell/terminal.hpp"
#include "common/peer_config.hpp"
#include "common/signals.hpp"
#include "manaq/runtime.hpp"
#include "manaq/shortage.hpp"
#include "manaq/version.hpp"

namespace manaq::cli {
namespace {

constexpr unsigned kDeepestLoad = 8;

// A script has ended with a failure, which has been reported.
struct ScriptFailed {};

class Shell {
 public:
  Shell(Runtime& runtime, const Config& config) : session_(runtime, config) {}

  app::Exit run(const ShellOptions& options, Script* script) {
    session_.console.set_json(options.json);
    for (const Words& command : options.commands) execute(command);
    bool succeeded = script == nullptr || survives([&] { follow(*script); });
    const bool at_terminal = isatty(STDIN_FILENO) != 0;
    if (script == nullptr || options.interactive) {
      if (at_terminal) converse();
      Script input;
      succeeded = at_terminal || (succeeded && survives([&] { follow(input); }));
    }
    // As testpmd does, with nobody to type `stop`.
    while (succeeded && !at_terminal && options.outlasts_input && goes_on() &&
           session_.forwarding.running() && !app::signals::pending()) {
      session_.pause(std::chrono::hours(1));
    }
    if (session_.forwarding.running()) session_.console.print(session_.stop_traffic());
    return succeeded ? app::Exit::success : app::Exit::failed_run;
  }

 private:
  [[nodiscard]] bool goes_on() const noexcept { return !quit_ && !app::signals::terminated(); }

  void execute(const Words& words) {
    if (words.empty()) return;
    session_.poll_events();
    const Grammar::Call call = grammar_.parse(words);
    session_.console.print(call.command.run(session_, call.arguments));
  }

  // Returns false if Ctrl-C found no traffic to stop.
  bool take_interrupt() {
    if (!app::signals::take_interrupt()) return true;
    if (!session_.forwarding.running()) return false;
    session_.console.print(session_.stop_traffic());
    return true;
  }

  bool survives(const std::function<void()>& scripted) {
    try {
      scripted();
      return true;
    } catch (const ScriptFailed&) {
      take_interrupt();
      return false;
    }
  }

  void follow(Script& script) {
    const Await await = [this](int input) { return session_.await_input(input); };
    try {
      while (goes_on() && !script.ended()) {
        if (const auto line = script.next_line(await)) execute(split_line(*line));
        if (!take_interrupt()) fail_interrupted("go on");
      }
    } catch (const std::exception& failure) {
      session_.console.error(script.place(), describe(failure));
      throw ScriptFailed();
    }
  }

  void converse() {
    Terminal terminal(
        session_.console, [this](int input) { return session_.await_input(input); },
        [this](const Words& before, const std::string& start) {
          return grammar_.complete(before, start, [this](std::string_view placeholder) {
            return session_.objects.names_of(placeholder);
          });
        });
    session_.console.notice(fmt::format("manaq {} on {}. Try `start`, or `help`.", version(),
                                        session_.config.device.name));
    while (goes_on()) {
      const std::optional<std::string> line = terminal.next_line();
      if (!line) return;
      try {
        execute(split_line(*line));
      } catch (const std::exception& failure) {
        session_.console.error({}, describe(failure));
      } catch (const ScriptFailed&) {  // NOLINT(bugprone-empty-catch): it has been reported
      }
      take_interrupt();
    }
  }

  Report load(const std::string& path) {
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

  Topic own_commands() {
    const auto help = [this](Session&, const Arguments& arguments) {
      Words words;
      for (const Argument& word : arguments.placed) words.push_back(word.text);
      return grammar_.help(words);
    };
    const auto set_output = [](Session& session, const Arguments& arguments) {
      session.console.set_json(arguments[0].text == "json");
      return Report{{{"output", arguments[0].text}}, ""};
    };
    const auto sleep = [](Session& session, const Arguments& arguments) {
      session.pause(arguments[0].duration());
      return Report{.text = ""};
    };
    const auto quit = [this](Session&, const Arguments&) {
      quit_ = true;
      return Report{.text = ""};
    };
    return {"The shell",
            {{"help [COMMAND...]", "List the commands, or explain some", help},
             {"set output text|json", "With json, each command prints one line", set_output},
             {"load FILE", "Run the commands of a file",
              [this](Session&, const Arguments& arguments) { return load(arguments[0].text); }},
             {"sleep TIME", "Wait, as for 2, 0.5s or 100ms", sleep},
             {"quit", "Stop the traffic, disconnect, and leave", quit},
             {"exit", "The same", quit}}};
  }

  Session session_;
  Grammar grammar_{{traffic_commands(), device_commands(), object_commands(), connection_commands(),
                    request_commands(), inspection_commands(), own_commands()}};
  unsigned depth_ = 0;
  bool quit_ = false;
};

Task<> stay(Worker& worker) {
  Condition never(worker);
  co_await never.wait();
}

std::future<app::Exit> start_prompt(const std::function<app::Exit()>& prompt) {
  try {
    return std::async(std::launch::async, prompt);
  } catch (const std::system_error& error) {
    throw Error(std::errc::resource_unavailable_try_again, {.action = "start the prompt's thread",
                                                            .cause = error.what(),
                                                            .remedy = remedy_for_thread()});
  }
}

// The workers have failed, and the prompt needs them to give its objects back.
void end_prompt(Runtime& runtime, const std::future<app::Exit>& outcome) {
  app::signals::terminate();
  while (outcome.wait_for(std::chrono::microseconds(100)) != std::future_status::ready) {
    try {
      for (std::size_t index = 0; index < runtime.workers(); ++index) runtime.worker(index).poll();
    } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the first is reported
    }
  }
}

}  // namespace

app::Exit run_shell(Config config, const ShellOptions& options) {
  std::optional<Script> script;
  if (options.script) script.emplace(*options.script);
  std::setlocale(LC_CTYPE, "");  // NOLINT(concurrency-mt-unsafe): there is no other thread yet
  app::signals::install({SIGINT, SIGTERM, SIGHUP});
  std::signal(SIGPIPE, SIG_IGN);  // a reader that leaves is a failed write
  cpu_set_t all_cpus{};           // before the EAL ties this thread, and its children, to one
  sched_getaffinity(0, sizeof all_cpus, &all_cpus);

  app::take_free_addresses(config);
  Runtime runtime(config);
  const auto prompt = [&] {
    sched_setaffinity(0, sizeof all_cpus, &all_cpus);
    const auto stop = [](Runtime* running) { running->stop(); };
    const std::unique_ptr<Runtime, decltype(stop)> stopped_at_end(&runtime, stop);
    return Shell(runtime, config).run(options, script ? &*script : nullptr);
  };
  std::future<app::Exit> outcome;
  try {
    runtime.run([&](Worker& worker) {
      if (worker.index() == 0) outcome = start_prompt(prompt);  // so every worker has its thread
      return stay(worker);
    });
  } catch (...) {
    if (outcome.valid()) end_prompt(runtime, outcome);
    throw;
  }
  return outcome.get();
}

}  // namespace manaq::cli
