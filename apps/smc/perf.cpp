// Starts the ends of `perf`, and prints the result.
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <nlohmann/json.hpp>

#include "common/child_process.hpp"
#include "common/cpus.hpp"
#include "common/peer_config.hpp"
#include "smc/commands.hpp"
#include "smc/measure.hpp"

namespace manaq::smc_app {
namespace {

void print_json(const Measurement& result, const PerfOptions& options) {
  const app::Histogram& latency = result.half_trips_ns;
  const bool fell_back = result.transport.version == 0;
  const nlohmann::ordered_json line{{"version", result.transport.version},
                                    {"fallback", fell_back},
                                    {"fallback_reason", result.transport.fallback},
                                    {"receive_memory", result.receive_memory},
                                    {"size", options.message_bytes},
                                    {"round_trips", latency.count()},
                                    {"block", options.block_bytes},
                                    {"bytes", result.bytes},
                                    {"errors", result.errors},
                                    {"verified", options.verify && result.errors == 0},
                                    {"gbit_s", std::round(result.gbit_s * 1e3) / 1e3},
                                    {"latency_ns", latency.percentiles()}};
  fmt::print("{}\n", line.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace));
}

void print_text(const Measurement& result, const PerfOptions& options) {
  const app::Histogram& latency = result.half_trips_ns;
  fmt::print("transport   {}\n", describe(result.transport));
  fmt::print("receives    {} bytes\n", result.receive_memory);
  fmt::print("latency     {} ns median, {} ns p99, {} ns p99.9, one way with {} bytes\n",
             latency.quantile(0.5), latency.quantile(0.99), latency.quantile(0.999),
             options.message_bytes);
  fmt::print("throughput  {:.2f} Gbit/s in writes of {} bytes\n", result.gbit_s,
             options.block_bytes);
  if (options.verify) fmt::print("verified    {} errors\n", result.errors);
}

Task<> run_client(Environment env) {
  const Measurement result = co_await measure(env);
  const PerfOptions& options = env.options.perf;
  options.json ? print_json(result, options) : print_text(result, options);
  if (result.errors == 0) co_return;
  throw Error(std::errc::bad_message,
              {.action = "verify the data", .cause = fmt::format("{} errors", result.errors)});
}

Task<> run_server(Environment env) {
  smc::Listener listener = env.listen();
  co_await serve_measurement(listener);
}

Task<> serve_parent(Environment env, int socket) {
  smc::Listener listener = env.stack.listen(env.options.local);
  const std::uint16_t port = listener.local().port;
  if (write(socket, &port, sizeof port) < 0) app::fail_system_call("tell the client the port");
  co_await serve_measurement(listener);
}

app::Exit run_child(Options options, int socket) {
  app::make_other_end(options.config);
  options.config.adapter.pcap.clear();
  options.prints_counters = false;
  return run_command(options, [socket](Environment env) { return serve_parent(env, socket); });
}

app::Exit run_both_ends(Options options) {
  Config& config = options.config;
  app::require_local_link(config, "start both ends",
                          "run one end with --listen and the other with --connect");
  prepare_link(config, Side::server, fmt::format("perf-{}", getpid()));
  options.local = options.remote = {IpAddress::parse("127.0.0.1"), 0};
  const app::CpuPair cpus = app::pick_cpus(config.eal.cpu);
  app::ChildProcess child("start the server", [&](int socket) {
    config.eal.cpu = cpus.second;
    return app::run_program(kProgram, [&] { return run_child(options, socket); });
  });
  config.eal.cpu = cpus.first;
  // If the server cannot start, it says why.
  if (read(child.socket(), &options.remote.port, sizeof options.remote.port) > 0) {
    if (const app::Exit ours = run_command(options, run_client); ours != app::Exit::success)
      return ours;
  }
  const int status = *child.wait();
  if (WIFEXITED(status)) return static_cast<app::Exit>(WEXITSTATUS(status));
  throw Error(std::errc::no_child_process,
              {.action = "finish the test",
               .cause = fmt::format("the server died of signal {}", WTERMSIG(status))});
}

}  // namespace

app::Exit run_perf(Options options) {
  if (!options.side) return run_both_ends(std::move(options));
  return run_command(options, options.side == Side::client ? run_client : run_server);
}

}  // namespace manaq::smc_app
