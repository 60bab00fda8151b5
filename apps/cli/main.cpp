#include <fmt/core.h>

#include <algorithm>
#include <optional>
#include <span>
#include <string_view>

#include "cli/attach/attach.hpp"
#include "cli/machine_info.hpp"
#include "cli/self_test/self_test.hpp"
#include "cli/shell/shell.hpp"
#include "common/command_line.hpp"
#include "common/program.hpp"
#include "common/values.hpp"

namespace {

using namespace manaq;

constexpr const char* kProgram = "manaq-cli";

app::Exit run(std::span<const char* const> argv) {
  Config config;
  if (std::ranges::count(argv, std::string_view("--self-test")) != 0)
    config.port.kind = PortKind::none;  // it has no peer
  cli::ShellOptions shell;
  bool starts = false;
  bool list = false;
  bool test = false;
  std::optional<pid_t> process;
  bool metrics = false;

  app::CommandLine line(kProgram, "A shell for RDMA on MANA, in the manner of testpmd.", config);
  const auto command = [&](const app::CommandLine::Option& option, const std::string& words) {
    line.option(option, [&shell, words](const std::string& text) {
      shell.commands.push_back({"set", words, text});
    });
  };
  line.section("The shell");
  line.option({"--script", "FILE", "Run its commands, and exit; 1 at the first that fails"},
              [&](const std::string& path) { shell.script = path; });
  line.flag("-i,--interactive", "After the script, read standard input", shell.interactive);
  line.flag("--json", "Each command prints one line of JSON", shell.json);
  command({"--forward-mode", "MODE", "As `set fwd`"}, "fwd");
  command({"--burst", "N", "As `set burst`"}, "burst");
  command({"--txpkts", "BYTES", "As `set txpkts`"}, "txpkts");
  command({"--stats-period", "SECONDS", "Show the port's statistics so often, during traffic"},
          "stats-period");
  line.flag("-a,--auto-start", "Begin with `start`", starts);
  line.section("A running process");
  line.option({"--attach", "PID", "Open no device, and look into that process of this user"},
              [&](const std::string& text) {
                process = static_cast<pid_t>(app::read_whole(text, 1, INT32_MAX));
              });
  line.flag("--metrics", "Print its metrics once, in Prometheus' text format", metrics);
  line.section("Instead of the shell");
  line.flag("--list-devices", "Show this machine's devices, and what each lacks", list);
  line.flag("--self-test", "Bring the device up, run loopback traffic, and print a report", test);
  line.exclusive("--list-devices", "--self-test");
  for (const char* other : {"--list-devices", "--self-test", "--auto-start", "--forward-mode",
                            "--burst", "--txpkts", "--stats-period"})
    line.exclusive("--attach", other);
  for (const char* other : {"--script", "--interactive", "--json"})
    line.exclusive("--metrics", other);
  if (!line.parse(argv)) return app::Exit::success;

  if (metrics && !process)
    app::refuse({"print metrics", "no process is named", "add --attach PID"});
  if (process)
    return metrics ? cli::print_metrics(*process) : cli::run_attached_shell(*process, shell);
  if (test) return cli::self_test(config);
  if (list) {
    fmt::print("{}", cli::describe_devices(list_devices()));
    return app::Exit::success;
  }
  if (starts) shell.commands.push_back({"start"});
  shell.outlasts_input = starts && !shell.script;
  return cli::run_shell(config, shell);
}

}  // namespace

int main(int argc, char** argv) {
  return manaq::app::run_program(kProgram, [&] { return run({argv, argv + argc}); });
}
