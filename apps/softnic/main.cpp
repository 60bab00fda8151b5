#include <fmt/core.h>

#include <csignal>
#include <optional>
#include <span>
#include <string>

#include "common/command_line.hpp"
#include "common/program.hpp"
#include "manaq/adapter_server.hpp"

namespace {

using namespace manaq;

constexpr const char* kProgram = "manaq-softnic";

// NOLINTNEXTLINE(*-avoid-non-const-global-variables): a signal handler has no other way to it
AdapterServer* running = nullptr;

void mask_stop_signals(int how) noexcept {
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(how, &signals, nullptr);
}

// The signals are held back, in DPDK's threads too, while there is no server for them to stop.
void serve(const Config& config, const std::string& socket,
           const std::optional<std::string>& control) {
  mask_stop_signals(SIG_BLOCK);
  std::signal(SIGPIPE, SIG_IGN);  // the log's reader may go away
  AdapterServer server(config, socket);
  if (control) server.open_control(*control);
  running = &server;
  for (const int signal : {SIGINT, SIGTERM}) std::signal(signal, [](int) { running->stop(); });
  fmt::print(stderr, "{}: listening on {}\n", kProgram, socket);
  mask_stop_signals(SIG_UNBLOCK);
  server.run();
  mask_stop_signals(SIG_BLOCK);
}

app::Exit run(std::span<const char* const> argv) {
  Config config;
  std::string socket;
  std::optional<std::string> control;
  app::CommandLine line(
      kProgram, "Serves the software MANA adapter over vfio-user, to manaq or to QEMU.", config);
  line.section("Server");
  line.option({"--socket", "PATH", "The socket to create (required)"},
              [&](const std::string& text) { socket = text; });
  line.option({"--control", "PATH", "A FIFO to create, for suspend, resume, reset, remove and add"},
              [&](const std::string& text) { control = text; });
  if (!line.parse(argv)) return app::Exit::success;
  if (socket.empty()) {
    app::refuse({.action = "start", .cause = "there is no socket", .remedy = "give --socket PATH"});
  }
  serve(config, socket, control);
  return app::Exit::success;
}

}  // namespace

int main(int argc, char** argv) {
  return manaq::app::run_program(kProgram, [&] { return run({argv, argv + argc}); });
}
