#include "smc/options.hpp"

#include <fmt/core.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "common/command_line.hpp"
#include "common/peer_config.hpp"
#include "common/program.hpp"
#include "common/values.hpp"

namespace manaq::smc_app {
namespace {

constexpr std::array<std::string_view, 4> kCommands{"listen", "connect", "relay", "perf"};
constexpr std::array<std::string_view, 2> kSides{"client", "server"};
constexpr std::array<std::string_view, 3> kVersions{"both", "1", "2"};
constexpr std::uint16_t kPerfPort = 18516;

constexpr const char* kSummary = R"(Byte streams over RDMA, with SMC-R. A peer without it gets TCP.

  listen PORT                    copy standard input and output over one stream
  connect HOST PORT              the same, as the client
  relay SIDE PORT HOST TO-PORT   carry each connection to PORT on to HOST
  perf                           measure latency and throughput

`manaq-smc COMMAND --help` has a command's own options.
)";

// An IPv4 address if the name has one: Linux speaks version 2 only there.
IpAddress resolve(const std::string& host) {
  addrinfo* found = nullptr;
  if (const int status = getaddrinfo(host.c_str(), nullptr, nullptr, &found); status != 0)
    throw app::BadValue(gai_strerror(status));
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner(found, freeaddrinfo);
  const addrinfo* chosen = found;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = found;
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(chosen->ai_addr, chosen->ai_addrlen, text.data(), text.size(), nullptr, 0,
              NI_NUMERICHOST);
  return IpAddress::parse(text.data());
}

std::optional<Command> command_in(std::span<const char* const> argv) {
  const auto dashes = std::ranges::find(argv, std::string_view("--"));
  for (auto word = dashes != argv.end() ? dashes : argv.begin(); ++word != argv.end();) {
    if (const auto* known = std::ranges::find(kCommands, *word); known != kCommands.end())
      return static_cast<Command>(known - kCommands.begin());
  }
  return std::nullopt;
}

app::CommandLine::Reader port_into(std::uint16_t& port) {
  return [&port](const std::string& text) { port = app::read_number<std::uint16_t>(text, 1); };
}

app::CommandLine::Reader size_into(std::uint32_t& bytes) {
  return [&bytes](const std::string& text) {
    bytes = app::read_bytes(text);
    if (bytes == 0 || bytes > PerfOptions::kLargestWrite)
      throw app::BadValue("it is from 1 byte to 64 MiB");
  };
}

void declare_perf(app::CommandLine& line, Options& options, bool& listens) {
  PerfOptions& perf = options.perf;
  options.local.port = options.remote.port = kPerfPort;
  line.section("Test");
  line.option({"-D,--duration", "SECONDS", "Of each of the two measurements (default: 1)"},
              [&](const std::string& text) { perf.duration = app::read_seconds(text); });
  line.option({"-s,--size", "BYTES", "Of a message, for latency (default: 64)"},
              size_into(perf.message_bytes));
  line.option({"--block", "BYTES", "Of a write, for throughput (default: 64KiB)"},
              size_into(perf.block_bytes));
  line.flag("--verify", "Check every byte", perf.verify);
  line.flag("--json", "Print the result as one line of JSON", perf.json);
  line.flag("--listen", "Be the server of one test; by default both ends start here", listens);
  line.option({"--connect", "HOST", "Be the client"}, [&](const std::string& text) {
    options.remote.address = resolve(text);
    options.side = Side::client;
  });
  line.exclusive("--listen", "--connect");
  line.option({"--port", "PORT", fmt::format("For those two (default: {})", kPerfPort)},
              [&](const std::string& text) {
                options.local.port = options.remote.port = app::read_number<std::uint16_t>(text, 1);
              });
}

void declare_ends(app::CommandLine& line, Options& options) {
  const bool relays = options.command == Command::relay;
  options.side = options.command == Command::connect ? Side::client : Side::server;
  if (relays) {
    line.argument("SIDE", "client: beside the programs that call; server: beside the one called",
                  [&](const std::string& text) {
                    options.side = static_cast<Side>(app::read_choice(text, kSides));
                    if (options.side == Side::client)
                      options.local.address = IpAddress::parse("127.0.0.1");
                  });
  }
  if (options.command != Command::connect)
    line.argument("PORT", "The TCP port to listen on", port_into(options.local.port));
  if (options.command == Command::listen) return;
  line.argument("HOST", "The name or address to call",
                [&](const std::string& text) { options.remote.address = resolve(text); });
  line.argument(relays ? "TO-PORT" : "PORT", "Its TCP port", port_into(options.remote.port));
  if (!relays) return;
  line.section("Relay");
  line.option({"--max-streams", "N", "Carried at once; further callers wait (default: 1024)"},
              [&](const std::string& text) {
                options.max_streams = app::read_number<std::uint32_t>(text, 1);
              });
}

void declare_protocol(app::CommandLine& line, Options& options) {
  smc::Options& smc = options.smc;
  line.section("SMC-R");
  line.option({"--smc-version", "N", "1, 2 or both (default: both)"}, [&](const std::string& text) {
    smc.versions = static_cast<smc::Versions>(app::read_choice(text, kVersions));
  });
  line.option({"--eid", "NAME", "Version 2 needs the same at both ends (default: MANAQ)"},
              [&](const std::string& text) { smc.eid = text; });
  line.option({"--ring", "BYTES", "Of each direction of a stream (default: 256KiB)"},
              [&](const std::string& text) { smc.ring_bytes = app::read_bytes(text); });
  line.option({"--max-connections", "N", "Of one link group (default: 255)"},
              [&](const std::string& text) {
                smc.max_connections = app::read_number<std::uint16_t>(text, 16);
              });
  line.option({"--max-recv-sge", "N", "With 1, lay receives out as a device with one SGE does"},
              [&](const std::string& text) {
                smc.max_recv_sge = app::read_number<std::uint32_t>(text, 1);
              });
  line.option({"--timeout", "SECONDS", "For each message of a handshake (default: 10)"},
              [&](const std::string& text) { smc.handshake_timeout = app::read_seconds(text); });
  line.option({"--keepalive", "SECONDS", "Test a link that is silent for so long (default: 30)"},
              [&](const std::string& text) { smc.keepalive = app::read_seconds(text); });
  line.flag("--no-fallback", "Fail rather than use plain TCP", options.needs_smc);
  line.flag("--counters", "Print the stack's counters at the end", options.prints_counters);

  line.section("Peers");
  line.option({"--bind", "ADDRESS", "Where to listen (default: any; a client's relay: loopback)"},
              [&](const std::string& text) { options.local.address = resolve(text); });
  line.option({"--peers", "HOST,...", "Other hosts that run manaq and list this one"},
              [&](const std::string& text) {
                for (const auto host : std::views::split(text, ','))
                  smc.peers.push_back(resolve({host.begin(), host.end()}));
              });
}

}  // namespace

void prepare_link(Config& config, Side side, const std::string& name) {
  if (config.port.socket == PortConfig{}.socket)
    config.port.socket = fmt::format("{}-{}", kProgram, name);
  // The handshake names the addresses, so any will do.
  side == Side::server ? app::take_free_addresses(config) : app::take_client_addresses(config);
  if (side == Side::client) app::take_other_seed(config);
}

std::optional<Options> read_options(std::span<const char* const> argv) {
  Options options;
  bool perf_listens = false;
  std::string tap;
  std::string uplink;
  app::CommandLine line(kProgram, kSummary, options.config);
  line.section("Arguments");
  line.argument("COMMAND", "listen, connect, relay or perf", [&](const std::string& text) {
    if (text != kCommands.at(static_cast<std::size_t>(options.command)))
      throw app::BadValue("the commands are listen, connect, relay and perf");
  });
  if (const std::optional<Command> command = command_in(argv)) {
    options.command = *command;
    command == Command::perf ? declare_perf(line, options, perf_listens)
                             : declare_ends(line, options);
  }
  declare_protocol(line, options);
  line.option({"--tap", "NAME", "Find peers as Linux does, with TCP on this tap interface"},
              [&](const std::string& text) { tap = text; });
  line.option({"--uplink", "NAME", "The interface that carries the tap's frames"},
              [&](const std::string& text) { uplink = text; });
  if (!line.parse(argv)) return std::nullopt;

  if (perf_listens) options.side = Side::server;
  if (tap.empty() != uplink.empty())
    app::refuse({.action = "use a tap", .cause = "--tap and --uplink go together"});
  if (!tap.empty() && !options.side)
    app::refuse({.action = "use a tap", .cause = "perf needs --listen or --connect for that"});
  if (!tap.empty()) options.smc.tap = std::make_shared<smc::Tap>(tap, uplink);
  if (options.side) {
    const Endpoint& server = options.side == Side::client ? options.remote : options.local;
    prepare_link(options.config, *options.side, std::to_string(server.port));
  }
  return options;
}

}  // namespace manaq::smc_app
