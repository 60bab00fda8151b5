#include "nvmf/client.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <exception>
#include <set>

#include "common/peer_config.hpp"
#include "common/program.hpp"
#include "common/values.hpp"
#include "nvmf/commands.hpp"

namespace manaq::storage {
namespace {

// "192.0.2.1", "192.0.2.1:4420", "2001:db8::1" or "[2001:db8::1]:4420".
Endpoint read_endpoint(std::string_view text) {
  Endpoint endpoint{.port = nvmf::kDefaultPort};
  const std::size_t colon = text.rfind(':');
  if (std::ranges::count(text, ':') == 1 || text.find("]:") != std::string_view::npos) {
    endpoint.port = app::read_number<std::uint16_t>(text.substr(colon + 1), 1);
    text = text.substr(0, colon);
  }
  if (text.starts_with('[') && text.ends_with(']')) text = text.substr(1, text.size() - 2);
  endpoint.address = IpAddress::parse(text);
  return endpoint;
}

struct Outcome {
  bool reached = false;
  std::exception_ptr failure;
};

Task<> run_on_first(Worker& worker, Runtime& runtime, const std::function<Task<>(Worker&)>& main,
                    Outcome& outcome) {
  if (worker.index() != 0) co_return;
  try {
    co_await main(worker);
    outcome.reached = true;
  } catch (const Error& error) {
    const bool cancelled = error.code() == std::errc::operation_canceled ||
                           error.code() == std::errc::connection_reset;
    if (!worker.stopping() || !cancelled) outcome.failure = std::current_exception();
  }
  runtime.stop();
}

}  // namespace

Want read_want(std::string_view text) {
  constexpr std::array<std::string_view, 3> kWants = {"no", "preferred", "required"};
  return static_cast<Want>(app::read_choice(text, kWants));
}

void run_to_end(Runtime& runtime, const std::function<Task<>(Worker&)>& main) {
  Outcome outcome;
  const int status = runtime.on_each_worker(
      [&](Worker& worker) { return run_on_first(worker, runtime, main, outcome); });
  if (outcome.failure) std::rethrow_exception(outcome.failure);
  if (status == 0 && outcome.reached) return;
  throw Error(std::errc::interrupted,
              {.action = "finish", .cause = status == 0 ? "interrupted" : "a worker has failed"});
}

// A copy that is cut off must fail: the target's machine may have lost what was not yet flushed.
Client::Client() { options.reconnect_for = {}; }

void Client::declare(app::CommandLine& line, Scope scope) {
  using Text = const std::string&;
  line.section("Target");
  line.repeatable(
      {"--connect", "ADDRESS[:PORT]", "Where it listens [port 4420]; repeat it for several paths"},
      [this](Text text) {
        const Endpoint path = read_endpoint(text);
        if (std::ranges::count(paths, path) == 0) paths.push_back(path);
      });
  line.option({"--host-nqn", "NQN", "This host's name [one made from the MAC address]"},
              [this](Text text) { options.host_nqn = text; });
  line.option({"--ooo", "WANT", "Out-of-order delivery: no, preferred or required [no]"},
              [this](Text text) { options.out_of_order = read_want(text); });
  if (scope == Scope::target) return;
  secret_files.declare(line, "With which this host authenticates");
  line.option({"--nqn", "NQN", "The subsystem [the only one]"}, [this](Text text) { nqn = text; });
  if (scope == Scope::subsystem) return;
  line.option({"--namespace", "ID", "The namespace [the only one]"},
              [this](Text text) { namespace_id = app::read_number<std::uint32_t>(text, 1); });
}

void Client::declare_reconnect(app::CommandLine& line, std::chrono::seconds usually) {
  options.reconnect_for = usually;
  const std::string help =
      fmt::format("How long to try after a lost connection [{}]", usually.count());
  line.option({"--reconnect", "SECONDS", help}, [this](const std::string& text) {
    options.reconnect_for = text == "0" ? Duration{} : app::read_seconds(text);
  });
}

void Client::settle() {
  if (paths.empty()) {
    app::refuse(
        {.action = "start", .cause = "there is no target", .remedy = "give --connect ADDRESS"});
  }
  const nvmf::HostSecrets secrets = secret_files.read();
  options.secret = secrets.host;
  options.controller_secret = secrets.controller;
  // The default addresses are a target's default too.
  const bool has_default = config.device.addresses == DeviceConfig{}.addresses;
  bool meets_target = false;
  for (const Endpoint& path : paths)
    meets_target |= std::ranges::count(config.device.addresses, path.address) != 0;
  bool takes_free_ones = false;
  for (const Endpoint& path : paths)
    takes_free_ones = app::take_client_addresses(config, path.address);
  if (!takes_free_ones) {
    if (has_default && meets_target) app::take_next_addresses(config);
  } else if (has_default && options.host_nqn.empty() && !config.adapter.mac &&
             !app::shares_addresses(config)) {
    // A list of hosts needs one name, whichever address is free.
    const IpAddress& first = paths.front().address;
    const bool is_second =
        meets_target || first == IpAddress::parse("127.0.0.1") || first == IpAddress::parse("::1");
    options.host_nqn = nvmf::default_host_nqn(
        MacAddress::parse(is_second ? "02:00:c0:00:02:02" : "02:00:c0:00:02:01"));
  }
  config.workers.count = 1;
}

void Client::run(const std::function<Task<>(Worker&)>& main) {
  settle();
  Runtime runtime(config);
  run_to_end(runtime, main);
}

Task<std::vector<nvmf::DiscoveredSubsystem>> Client::discover(Worker& worker) const {
  for (auto path = paths.begin();; ++path) {
    try {
      co_return co_await nvmf::discover(worker, *path, options);
    } catch (const Error& error) {
      if (path + 1 == paths.end() || worker.stopping()) throw;
      fmt::print(stderr, "{}: {}\n", kProgram, error.what());
    }
  }
}

Task<nvmf::Initiator> Client::connect(Worker& worker) const {
  std::string chosen = nqn.value_or("");
  if (!nqn) {
    std::set<std::string> nqns;
    const auto found = co_await discover(worker);
    for (const nvmf::DiscoveredSubsystem& one : found) nqns.insert(one.nqn);
    const std::string action = "choose a subsystem of " + paths.front().to_string();
    if (nqns.empty()) {
      const std::string host = options.host_nqn.empty() ? nvmf::default_host_nqn(worker.device())
                                                        : std::string(options.host_nqn);
      throw Error(std::errc::permission_denied,
                  {.action = action,
                   .cause = "it shows none to this host",
                   .remedy = fmt::format("add {} to a subsystem's allowed hosts", host)});
    }
    if (nqns.size() > 1) {
      app::refuse({.action = action,
                   .cause = fmt::format("it has {}", fmt::join(nqns, ", ")),
                   .remedy = "name one with --nqn"});
    }
    chosen = *nqns.begin();
  }
  co_return co_await nvmf::Initiator::connect(worker, paths, chosen, options);
}

const nvmf::NamespaceInfo& Client::pick(const nvmf::Initiator& initiator) const {
  if (namespace_id) return initiator.find(*namespace_id);
  const nvmf::SubsystemInfo& subsystem = initiator.subsystem();
  if (subsystem.namespaces.size() == 1) return subsystem.namespaces.front();
  app::refuse({.action = "choose a namespace of " + subsystem.nqn,
               .cause = fmt::format("it has {}", subsystem.namespaces.size()),
               .remedy = "name one with --namespace; `identify` lists them"});
}

}  // namespace manaq::storage
