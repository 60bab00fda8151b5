#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string_view>
#include <vector>

#include "common/command_line.hpp"
#include "nvmf/commands.hpp"

namespace {

using namespace manaq;
using namespace manaq::storage;

struct Subcommand {
  std::string_view name;
  std::string_view summary;
  app::Exit (*run)(Words);
};

constexpr std::array kSubcommands{
    Subcommand{"target", "Serve files, block devices and RAM", run_target},
    Subcommand{"discover", "List a target's subsystems", run_discover},
    Subcommand{"identify", "Describe a subsystem and its namespaces", run_identify},
    Subcommand{"read", "Copy a namespace to a file", run_read},
    Subcommand{"write", "Copy a file to a namespace", run_write},
    Subcommand{"nbd", "Serve a namespace to programs that speak NBD", run_nbd},
    Subcommand{"perf", "Measure a namespace under load", run_perf},
};

app::Exit run(std::vector<const char*> words) {
  const auto dashes = std::ranges::find(words, std::string_view("--"));
  const auto first = (dashes != words.end() ? dashes : words.begin()) + 1;
  for (auto word = first; word != words.end(); ++word) {
    const auto* subcommand = std::ranges::find(kSubcommands, *word, &Subcommand::name);
    if (subcommand == kSubcommands.end()) continue;
    words.erase(word);
    return subcommand->run(words);
  }

  std::string summary = "NVMe over Fabrics on RDMA. Each COMMAND has a --help of its own.\n";
  for (const Subcommand& subcommand : kSubcommands)
    summary += fmt::format("\n  {:10}{}", subcommand.name, subcommand.summary);
  const auto refuse = [](const std::string& cause) {
    app::refuse({.action = "start",
                 .cause = cause,
                 .remedy = "give one of target, discover, identify, read, write, nbd and perf"});
  };
  if (first != words.end() && **first != '-') refuse(fmt::format("there is no command {}", *first));
  Config config;
  if (app::CommandLine(kProgram, summary + "\n", config).parse(words))
    refuse("there is no command");
  return app::Exit::success;
}

}  // namespace

int main(int argc, char** argv) {
  return app::run_program(kProgram, [&] { return run({argv, argv + argc}); });
}
