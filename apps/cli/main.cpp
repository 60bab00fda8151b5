#include <fmt/core.h>

#include "cli/facts.hpp"
#include "cli/self_test.hpp"
#include "common/command_line.hpp"
#include "common/program.hpp"

int main(int argc, char** argv) {
  using namespace manaq;
  constexpr const char* kProgram = "manaq-cli";
  return app::run_program(kProgram, [&] {
    Config config;
    config.port.kind = PortKind::none;  // the self-test has no peer
    bool list = false;
    bool test = false;

    app::CommandLine line(kProgram, "Finds and tests MANA devices.", config);
    line.section("Tasks");
    line.flag("--list-devices", "Show this machine's devices, and what each lacks", list);
    line.flag("--self-test", "Bring the device up, run loopback traffic, and print a report", test);
    line.exclusive("--list-devices", "--self-test");
    if (!line.parse({argv, argv + argc})) return app::Exit::success;

    if (test) return cli::self_test(config);
    if (!list) {
      app::refuse({.action = "start a shell",
                   .cause = "this release has none",
                   .remedy = "give --list-devices or --self-test"});
    }
    fmt::print("{}", cli::describe_devices(list_devices()));
    return app::Exit::success;
  });
}
