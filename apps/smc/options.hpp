#pragma once

#include <chrono>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "manaq/config.hpp"
#include "manaq/smc.hpp"

namespace manaq::smc_app {

inline constexpr const char* kProgram = "manaq-smc";

enum class Command : std::uint8_t { listen, connect, relay, perf };
// Which end of the SMC-R link this process is.
enum class Side : std::uint8_t { client, server };

struct PerfOptions {
  static constexpr std::uint32_t kLargestWrite = 64 << 20;

  std::chrono::milliseconds duration = std::chrono::seconds(1);
  std::uint32_t message_bytes = 64;
  std::uint32_t block_bytes = 64 << 10;
  bool verify = false;
  bool json = false;
};

struct Options {
  Command command = Command::listen;
  std::optional<Side> side;  // none for a perf that starts both
  Config config;
  smc::Options smc;
  Endpoint local;
  Endpoint remote;
  std::uint32_t max_streams = 1024;  // that a relay carries at once
  bool needs_smc = false;
  bool prints_counters = false;
  PerfOptions perf;
};

// Returns nothing if it has answered --help. Throws Error for bad usage.
[[nodiscard]] std::optional<Options> read_options(std::span<const char* const> argv);

// So that two ends on one host meet with no configuration: each takes free addresses,
// and their local link gets a name of its own.
void prepare_link(Config& config, Side side, const std::string& name);

}  // namespace manaq::smc_app
