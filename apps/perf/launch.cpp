#include "perf/launch.hpp"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <cstring>

#include "common/child_process.hpp"
#include "common/cpus.hpp"
#include "common/peer_config.hpp"
#include "common/signals.hpp"
#include "perf/handshake.hpp"
#include "perf/session.hpp"

namespace manaq::perf {
namespace {

using namespace std::chrono_literals;

void require_success(app::ChildProcess& child, std::chrono::milliseconds limit) {
  const std::optional<int> status = child.wait(limit);
  if (status == 0) return;
  std::string how = "hangs";
  if (status) {
    how = WIFSIGNALED(*status) ? fmt::format("died of SIG{}", sigabbrev_np(WTERMSIG(*status)))
                               : fmt::format("exited with status {}", WEXITSTATUS(*status));
  }
  throw Error(std::errc::no_child_process,
              {.action = "finish the test",
               .cause = fmt::format("the peer (process {}) {}", child.pid(), how)});
}

// Only the kernel shares a function. Else the peer has an embedded adapter, on the link that [port]
// names.
void require_link_to_peer(const Config& config) {
  const PortConfig& port = config.port;
  if (app::is_embedded(config) || port.kind == PortKind::none) {
    app::require_local_link(config, "start both ends",
                            "run one end with --listen and the other with --connect");
  }
  if (config.device.name.starts_with("vfio:") && port.kind == PortKind::shm &&
      port.socket == PortConfig{}.socket) {
    app::refuse({.action = "start both ends",
                 .cause = fmt::format("{} is one end, and no link to another is configured",
                                      config.device.name),
                 .remedy = "use --listen here and --connect on another machine, or set port.kind "
                           "and port.device to a port that reaches the device"});
  }
}

app::Exit run_child(Options options, Socket socket, const Role& role) {
  Config& config = options.config;
  app::make_other_end(config);
  if (app::is_embedded(config))
    config.adapter.pcap.clear();  // the parent's is, and that one records
  if (!app::is_kernels(config)) config.device.name = DeviceConfig{}.name;
  config.eal.cpu = role.cpu;
  try {
    run_session(options, std::move(socket), role);
    return app::Exit::success;
  } catch (const std::exception& failure) {
    return app::exit_for(failure);  // the parent has been told, and prints it
  }
}

app::Exit run_both_ends(Options options) {
  Config& config = options.config;
  require_link_to_peer(config);
  const std::string link = app::unique_link_name(kProgram);
  const app::CpuPair cpus = app::pick_cpus(config.eal.cpu);

  app::ChildProcess child("start the peer", [&](int socket) {
    return static_cast<int>(
        run_child(options, Socket::adopt(socket), {.link = link, .cpu = cpus.second}));
  });
  config.eal.cpu = cpus.first;
  try {
    run_session(options, Socket::adopt(child.release_socket()),
                {.leads = true, .prints = true, .link = link, .cpu = cpus.first});
  } catch (const std::exception& failure) {
    // If it went without a word, its status says more.
    const auto* error = dynamic_cast<const Error*>(&failure);
    if (error != nullptr && error->code() == std::errc::connection_reset)
      require_success(child, options.timeout);
    if (const std::optional<int> status = child.wait(2s); status && WIFSIGNALED(*status))
      require_success(child, 0s);
    throw;
  }
  require_success(child, options.timeout);
  return app::Exit::success;
}

Socket await_peer(Options& options) {
  const Socket listener = Socket::listen(options.bind, options.port);
  options.port = listener.local_port();
  fmt::print(stderr, "{}: listening on port {}\n", kProgram, options.port);
  return listener.accept();
}

Socket call_peer(const Options& options) {
  const auto limit = std::min<std::chrono::milliseconds>(options.timeout, 3s);
  return Socket::connect(*options.connect, options.port, after(limit));
}

app::Exit run_one_end(Options options) {
  Config& config = options.config;
  Socket socket = options.connect ? call_peer(options) : await_peer(options);
  if (options.connect) {
    if (!app::take_client_addresses(config) && config.device.addresses == DeviceConfig{}.addresses)
      app::take_next_addresses(config);
    app::take_other_seed(config);
  } else {
    app::take_free_addresses(config);  // the peer is told them
  }
  if (!config.eal.cpu) {
    const app::CpuPair cpus = app::pick_cpus(std::nullopt);
    config.eal.cpu = options.connect ? cpus.second : cpus.first;
  }
  run_session(options, std::move(socket),
              {.leads = !options.listen,
               .prints = true,
               .link = fmt::format("{}-{}", kProgram, options.port)});
  return app::Exit::success;
}

}  // namespace

app::Exit launch(Options options) {
  app::signals::install({SIGINT, SIGTERM, SIGIO});
  const bool alone = !options.listen && !options.connect;
  return alone ? run_both_ends(std::move(options)) : run_one_end(std::move(options));
}

}  // namespace manaq::perf
