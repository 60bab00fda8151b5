#include "nvmf/local_target.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "common/cpus.hpp"
#include "common/peer_config.hpp"
#include "nvmf/commands.hpp"
#include "nvmf/serve.hpp"

namespace manaq::storage {
namespace {

int run_target(const Config& config, const nvmf::TargetConfig& exports, int socket) {
  std::signal(SIGTERM, SIG_DFL);
  return app::run_program(kProgram, [&] {
    serve(config, exports, [&](const nvmf::TargetConfig&, const Endpoint& local) {
      if (::write(socket, &local, sizeof local) < 0) app::fail_system_call("report to the host");
    });
    return app::Exit::success;
  });
}

}  // namespace

LocalTarget::LocalTarget(Client& client, nvmf::TargetConfig exports) {
  Config& host = client.config;
  app::require_local_link(host, "start a target",
                          "run `manaq-nvmf target`, and name it with --connect");
  const app::CpuPair cpus = app::pick_cpus(host.eal.cpu);
  host.port.socket = app::unique_link_name(kProgram);

  // On a link of their own, every address is free.
  if (host.device.addresses.empty()) host.device.addresses = DeviceConfig{}.addresses;
  Config target = host;
  target.eal.cpu = cpus.second;
  target.adapter.pcap.clear();
  // Other hosts reach it then, and this one may have a target already.
  if (app::shares_addresses(host)) {
    if (client.options.host_nqn.empty())
      client.options.host_nqn = "nqn.2026-01.invalid.manaq:" + host.port.socket;
    exports.subsystems.front().hosts = {{client.options.host_nqn}};
    exports.local.port = 0;
  }
  client.nqn = exports.subsystems.front().nqn;
  host.eal.cpu = cpus.first;
  app::make_other_end(host);

  process_.emplace("start a target",
                   [&](int socket) { return run_target(target, exports, socket); });
  if (::read(process_->socket(), &client.paths.emplace_back(), sizeof(Endpoint)) > 0) return;
  const int status = *process_->terminate();
  const bool bad_usage = WIFEXITED(status) && WEXITSTATUS(status) == int(app::Exit::bad_usage);
  throw Error(bad_usage ? std::errc::invalid_argument : std::errc::no_child_process,
              {.action = "run the load", .cause = "the target did not start"});
}

void LocalTarget::stop() {
  if (process_->terminate() == 0) return;
  throw Error(std::errc::no_child_process, {.action = "finish", .cause = "the target has failed"});
}

}  // namespace manaq::storage
