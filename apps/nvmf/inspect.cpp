// The commands discover and identify.
#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "common/values.hpp"
#include "nvmf/client.hpp"
#include "nvmf/commands.hpp"

namespace manaq::storage {
namespace {

using Json = nlohmann::ordered_json;

// A peer's names need not be UTF-8.
void print_json(const Json& json) {
  fmt::print("{}\n", json.dump(-1, ' ', false, Json::error_handler_t::replace));
}

Task<> list_subsystems(Worker& worker, const Client& client, bool json) {
  const auto found = co_await client.discover(worker);
  for (const nvmf::DiscoveredSubsystem& one : found) {
    if (json) {
      print_json({{"nqn", one.nqn},
                  {"address", one.endpoint.address.to_string()},
                  {"port", one.endpoint.port}});
    } else {
      fmt::print("{}  {}\n", one.endpoint.to_string(), one.nqn);
    }
  }
  if (found.empty()) fmt::print(stderr, "{}: the target shows this host no subsystem\n", kProgram);
}

Json to_json(const nvmf::Initiator& initiator) {
  const nvmf::SubsystemInfo& info = initiator.subsystem();
  Json paths = Json::array();
  for (const nvmf::PathInfo& path : initiator.paths()) {
    paths.push_back({{"address", path.address.address.to_string()},
                     {"port", path.address.port},
                     {"connected", path.connected}});
  }
  Json namespaces = Json::array();
  for (const nvmf::NamespaceInfo& one : info.namespaces) {
    namespaces.push_back({{"id", one.id},
                          {"bytes", one.bytes},
                          {"block_bytes", one.block_bytes},
                          {"read_only", one.read_only},
                          {"uuid", one.uuid ? Json(one.uuid->to_string()) : Json()},
                          {"nguid", one.nguid ? Json(one.nguid->to_string()) : Json()}});
  }
  return {{"nqn", info.nqn},
          {"model", info.model},
          {"serial", info.serial},
          {"firmware", info.firmware},
          {"max_transfer_bytes", info.max_transfer_bytes},
          {"in_capsule_bytes", info.in_capsule_bytes},
          {"queue_depth", info.queue_depth},
          {"write_cache", info.write_cache},
          {"out_of_order", info.out_of_order},
          {"paths", paths},
          {"namespaces", namespaces}};
}

void print_table(const nvmf::Initiator& initiator) {
  const nvmf::SubsystemInfo& info = initiator.subsystem();
  const auto row = [](std::string_view name, const auto& value) {
    fmt::print("{:18}{}\n", name, value);
  };
  row("subsystem", info.nqn);
  row("model", info.model + " " + info.firmware);
  row("serial", info.serial);
  row("largest transfer", app::size_text(info.max_transfer_bytes));
  row("in capsule", app::size_text(info.in_capsule_bytes));
  row("queue depth", info.queue_depth);
  row("write cache", info.write_cache ? "yes" : "no");
  row("delivery", info.out_of_order ? "out of order" : "in order");
  for (const nvmf::PathInfo& path : initiator.paths())
    row("path", path.address.to_string() + (path.connected ? "" : ", not connected"));
  for (const nvmf::NamespaceInfo& one : info.namespaces) {
    row(fmt::format("namespace {}", one.id),
        fmt::format("{} in blocks of {}{}, {}", app::size_text(one.bytes), one.block_bytes,
                    one.read_only ? ", read-only" : "",
                    one.uuid ? one.uuid->to_string() : "no UUID"));
    if (one.nguid) row("  NGUID", one.nguid->to_string());
  }
}

Task<> describe_subsystem(Worker& worker, const Client& client, bool json) {
  nvmf::Initiator initiator = co_await client.connect(worker);
  json ? print_json(to_json(initiator)) : print_table(initiator);
  co_await initiator.disconnect();
}

app::Exit inspect(Words words, const std::string& summary, Client::Scope reach,
                  Task<> (*report)(Worker&, const Client&, bool)) {
  Client client;
  bool json = false;
  app::CommandLine line(kProgram, summary, client.config);
  client.declare(line, reach);
  line.section("Output");
  line.flag("--json", "One line of JSON for each subsystem", json);
  if (line.parse(words)) client.run([&](Worker& worker) { return report(worker, client, json); });
  return app::Exit::success;
}

}  // namespace

app::Exit run_discover(Words words) {
  return inspect(words, "manaq-nvmf discover: lists the subsystems that a target shows this host.",
                 Client::Scope::target, list_subsystems);
}

app::Exit run_identify(Words words) {
  return inspect(words, "manaq-nvmf identify: describes a subsystem and its namespaces.",
                 Client::Scope::subsystem, describe_subsystem);
}

}  // namespace manaq::storage
