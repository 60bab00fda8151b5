#include "cli/shell/shell.hpp"

#include <fmt/core.h>
#include <sched.h>
#include <unistd.h>

#include <future>

#include "cli/commands/commands.hpp"
#include "cli/session/session.hpp"
#include "common/peer_config.hpp"
#include "common/signals.hpp"
#include "manaq/runtime.hpp"
#include "manaq/shortage.hpp"
#include "manaq/version.hpp"

namespace manaq::cli {
namespace {

app::Exit run_commands(Session& session, const ShellOptions& options, Script* script) {
  const auto stop_traffic = [&] {
    if (!session.forwarding.running()) return false;
    session.console.print(session.stop_traffic());
    return true;
  };
  const auto greeting = [&] {
    return fmt::format("manaq {} on {}. Try `start`, or `help`.", version(),
                       session.config.device.name);
  };
  Interpreter interpreter(
      session.console,
      {.topics = {traffic_commands().on(session), device_commands().on(session),
                  object_commands().on(session), connection_commands().on(session),
                  request_commands().on(session), inspection_commands().on(session)},
       .greeting = greeting,
       .names_of = [&](std::string_view kind) { return session.objects.names_of(kind); },
       .await_input = [&](int input) { return session.await_input(input); },
       .pause = [&](std::chrono::milliseconds time) { session.pause(time); },
       .before_command = [&] { session.poll_events(); },
       .stop_traffic = stop_traffic});
  const bool succeeded = interpreter.run(options, script);
  // As testpmd does, with nobody to type `stop`.
  while (succeeded && options.outlasts_input && isatty(STDIN_FILENO) == 0 &&
         interpreter.goes_on() && session.forwarding.running() && !app::signals::pending()) {
    session.pause(std::chrono::hours(1));
  }
  stop_traffic();
  return succeeded ? app::Exit::success : app::Exit::failed_run;
}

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
  prepare_for_shell();
  cpu_set_t all_cpus{};  // before the EAL ties this thread, and its children, to one
  sched_getaffinity(0, sizeof all_cpus, &all_cpus);

  app::take_free_addresses(config);
  Runtime runtime(config);
  const auto prompt = [&] {
    sched_setaffinity(0, sizeof all_cpus, &all_cpus);
    const auto stop = [](Runtime* running) { running->stop(); };
    const std::unique_ptr<Runtime, decltype(stop)> stopped_at_end(&runtime, stop);
    Session session(runtime, config);
    return run_commands(session, options, script ? &*script : nullptr);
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
