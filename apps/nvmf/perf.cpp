// The command perf.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "common/values.hpp"
#include "nvmf/commands.hpp"
#include "nvmf/load.hpp"
#include "nvmf/local_target.hpp"

namespace manaq::storage {
namespace {

// Three mixes, in order and then at random.
constexpr std::array<std::string_view, 6> kPatterns = {"read",     "write",     "rw",
                                                       "randread", "randwrite", "randrw"};
constexpr std::uint64_t kOwnRamBytes = 16 << 20;

struct Perf {
  void declare(app::CommandLine& line);
  void settle();
  [[nodiscard]] nvmf::TargetConfig own_exports() const;
  Task<> measure(Worker& worker);
  void report() const;

  Client client;
  Workload workload;
  std::size_t pattern = 3;
  std::uint32_t mixed_read_percent = 50;
  std::string file;
  bool force = false;
  bool json = false;
  Measurement result;
  std::uint64_t reconnects = 0;
};

void Perf::declare(app::CommandLine& line) {
  using Text = const std::string&;
  client.declare(line, Client::Scope::name_space);
  client.declare_reconnect(line, std::chrono::seconds(30));
  line.option({"--file", "PATH", "With no --connect: serve this file, not RAM"},
              [this](Text text) { file = text; });
  line.exclusive("--file", "--connect");

  line.section("Load");
  line.option({"--rw", "PATTERN", "read, write, rw, randread, randwrite or randrw [randread]"},
              [this](Text text) { pattern = app::read_choice(text, kPatterns); });
  line.option({"--rwmixread", "PERCENT", "The reads of rw and randrw [50]"}, [this](Text text) {
    mixed_read_percent = app::read_number<std::uint32_t>(text, 0, 100);
  });
  line.option({"--bs", "BYTES", "The size of each I/O [4k]"}, [this](Text text) {
    workload.io_bytes = app::read_bytes(text);
    if (workload.io_bytes == 0 || workload.io_bytes % 512 != 0)
      throw app::BadValue("it is not a positive multiple of 512");
  });
  line.option({"--iodepth", "COUNT", "I/Os in flight [32]"}, [this](Text text) {
    workload.depth = app::read_number<std::uint32_t>(text, 1, 4096);
  });
  line.option({"--size", "SIZE", "The part of the namespace to use [all; 16MiB of its own RAM]"},
              [this](Text text) { workload.region_bytes = app::read_capacity(text); });
  line.option({"-D,--runtime", "SECONDS", "How long to run [2]"},
              [this](Text text) { workload.duration = app::read_seconds(text); });
  line.flag("--verify", "Check each read, and read all writes back at the end", workload.verify);
  line.flag("--fua", "Make each write durable", workload.fua);
  line.flag("--force", "Let a load that writes destroy what --file or --connect holds", force);

  line.section("Faults (the probability for each frame)");
  line.setting({"--loss", "P", "Drop it"}, "faults.loss");
  line.setting({"--reorder", "P", "Let later frames overtake it"}, "faults.reorder");
  line.setting({"--seed", "N", "The seed of the faults [1]"}, "faults.seed");
  line.section("Output");
  line.flag("--json", "One line of JSON", json);
}

void Perf::settle() {
  workload.random = pattern >= 3;
  workload.read_percent = std::array{100U, 0U, mixed_read_percent}[pattern % 3];
  workload.fill_first = client.paths.empty() && file.empty();
  client.options.queue_depth = std::max(workload.depth, client.options.queue_depth);
  if (workload.verify && workload.read_percent == 100 && !workload.fill_first) {
    app::refuse({.action = "use --verify",
                 .cause = "this load writes nothing, so there is nothing to compare with",
                 .remedy = "if the namespace's data may be destroyed, give --rw randrw --force"});
  }
  if (workload.read_percent != 100 && !workload.fill_first && !force) {
    app::refuse({.action = "write to " + (file.empty() ? client.paths.front().to_string() : file),
                 .cause = "this load would destroy the data there",
                 .remedy = "if nobody needs it, give --force"});
  }
}

nvmf::TargetConfig Perf::own_exports() const {
  nvmf::NamespaceConfig space{.path = file,
                              .read_only = !file.empty() && workload.read_percent == 100};
  if (file.empty()) {
    space.bytes = workload.region_bytes.value_or(
        std::max(kOwnRamBytes, std::uint64_t{workload.io_bytes} * workload.depth));
  }
  return {.subsystems = {{.nqn = "nqn.2026-01.invalid.manaq:perf", .namespaces = {space}}},
          .queue_depth = std::min(client.options.queue_depth + 1, 1024U)};
}

Task<> Perf::measure(Worker& worker) {
  nvmf::Initiator initiator = co_await client.connect(worker);
  Load load(worker, initiator, client.pick(initiator), workload);
  result = co_await load.run();
  reconnects = initiator.reconnects();
  if (result.errors != 0) co_return;
  try {
    co_await initiator.disconnect();
  } catch (const Error& error) {
    // Nobody needs a load's data to last, and --verify has read it back.
    if (error.code() != std::errc::state_not_recoverable) throw;
    fmt::print(stderr, "{}: some writes had not been flushed when the connection was lost\n",
               kProgram);
  }
}

void Perf::report() const {
  const double nanoseconds = static_cast<double>(std::max(app::to_nanoseconds(result.ticks), 1UL));
  const double iops = static_cast<double>(result.reads + result.writes) * 1e9 / nanoseconds;
  const double gbit_s = iops * workload.io_bytes * 8 / 1e9;
  const bool verified = result.errors == 0 && result.checked != 0;
  const nlohmann::ordered_json latency =
      result.latency_ticks.percentiles(app::nanoseconds_per_tick());
  if (json) {
    const nlohmann::ordered_json line{
        {"rw", kPatterns[pattern]}, {"bs", workload.io_bytes},  {"iodepth", workload.depth},
        {"reads", result.reads},    {"writes", result.writes},  {"errors", result.errors},
        {"verified", verified},     {"reconnects", reconnects}, {"iops", iops},
        {"gbit_s", gbit_s},         {"latency_ns", latency}};
    return fmt::print("{}\n", line.dump());
  }
  fmt::print("{} of {} at depth {}\n", kPatterns[pattern], app::size_text(workload.io_bytes),
             workload.depth);
  fmt::print("iops        {:.0f}\ngbit_s      {:.2f}\nlatency_ns", iops, gbit_s);
  for (const auto& one : latency.items()) fmt::print("  {} {}", one.key(), one.value().dump());
  fmt::print("\nerrors      {}{}\n", result.errors, verified ? ", verified" : "");
  if (reconnects != 0) fmt::print("reconnects  {}\n", reconnects);
}

}  // namespace

app::Exit run_perf(Words words) {
  Perf perf;
  app::CommandLine line(
      kProgram,
      "manaq-nvmf perf: measures a namespace. With no --connect, it starts its own target.",
      perf.client.config);
  perf.declare(line);
  if (!line.parse(words)) return app::Exit::success;
  perf.settle();
  std::optional<LocalTarget> target;
  if (perf.client.paths.empty()) target.emplace(perf.client, perf.own_exports());
  perf.client.run([&](Worker& worker) { return perf.measure(worker); });
  perf.report();
  if (target) target->stop();
  if (perf.result.errors == 0) return app::Exit::success;
  fmt::print(stderr, "{}: {}\n", kProgram, perf.result.first_error);
  return app::Exit::failed_run;
}

}  // namespace manaq::storage
