#include <fmt/core.h>

#include "cli/commands/commands.hpp"
#include "cli/session/session.hpp"
#include "common/signals.hpp"
#include "manaq/error.hpp"
#include "manaq/inspection.hpp"
#include "manaq/version.hpp"

namespace manaq::cli {
namespace {

Report show_device(Session& session, const Arguments& /*arguments*/) {
  const Limits& limits = session.device.limits();
  return {{{"device", session.config.device.name},
           {"manaq", std::string(version())},
           {"workers", session.workers.count()},
           {"max_qp", limits.max_qp},
           {"max_qp_wr", limits.max_qp_wr},
           {"max_cq", limits.max_cq},
           {"max_cqe", limits.max_cqe},
           {"max_mr", limits.max_mr},
           {"max_mw", limits.max_mw},
           {"max_send_sge", limits.max_send_sge},
           {"max_recv_sge", limits.max_recv_sge},
           {"max_msg_sz", limits.max_msg_sz},
           {"max_qp_rd_atom", limits.max_qp_rd_atom},
           {"max_inline_data", limits.max_inline_data},
           {"max_pkeys", limits.max_pkeys},
           {"atomics", limits.atomics},
           {"mmq", limits.memory_queue},
           {"fixed_wqe", limits.fixed_wqes},
           {"ooo", limits.out_of_order}}};
}

Report show_port(Session& session, const Arguments& /*arguments*/) {
  const Config& config = session.config;
  Json addresses = Json::array();
  for (const IpAddress& address : session.device.addresses())
    addresses.push_back(address.to_string());
  Json listening = Json::array();
  for (const auto& [id, listener] : session.connections.listeners())
    listening.push_back(listener.port);
  Json data{{"port", 0},
            {"link", session.device.link_up() ? "up" : "down"},
            {"mac", session.device.mac().to_string()},
            {"addresses", addresses},
            {"path_mtu", mtu_bytes(session.device.limits().active_mtu)},
            {"listening", listening}};
  if (config.device.name == DeviceConfig{}.name) {
    data["wire"] = "none";
    if (config.port.kind == PortKind::shm) data["wire"] = "shm " + config.port.socket;
    if (config.port.kind == PortKind::udp) data["wire"] = "udp " + config.port.device;
    if (config.port.kind == PortKind::dpdk) data["wire"] = config.port.device;
  }
  return {data};
}

Report show_neighbours(Session& session, const Arguments& /*arguments*/) {
  Json rows = Json::array();
  for (const auto& [address, mac, given] : inspect::neighbours(session.device)) {
    const char* asked = mac ? "learnt" : "no answer";
    rows.push_back({{"address", address.to_string()},
                    {"mac", mac ? Json(mac->to_string()) : Json()},
                    {"state", given ? "given" : asked}});
  }
  return {{{"neighbours", rows}}, lay_out(rows)};
}

Report set_neighbour(Session& session, const Arguments& arguments) {
  const IpAddress address = arguments[0].address();
  const MacAddress mac = MacAddress::parse(arguments[1].text);
  session.device.add_neighbour(address, mac);
  session.config.neighbours.insert_or_assign(address, mac);
  return {.text = ""};
}

Report show_pkeys(Session& session, const Arguments& /*arguments*/) {
  constexpr std::uint16_t kFullMember = 0x8000;
  Json rows = Json::array();
  for (std::size_t index = 0; const std::uint16_t pkey : session.device.pkeys()) {
    if (pkey != 0) {
      rows.push_back({{"index", index},
                      {"pkey", hex(pkey)},
                      {"member", (pkey & kFullMember) != 0 ? "full" : "limited"}});
    }
    ++index;
  }
  return {{{"pkeys", rows}}, lay_out(rows)};
}

Report set_pkey(Session& session, const Arguments& arguments) {
  session.device.set_pkey(arguments[0].number<std::uint16_t>(),
                          arguments[1].number<std::uint16_t>());
  return show_pkeys(session, arguments);
}

Report ping(Session& session, const Arguments& arguments) {
  using namespace std::chrono_literals;
  const IpAddress peer = arguments[0].address();
  std::uint32_t count = 1;
  arguments.read("count", count, 1, 1000);
  std::chrono::milliseconds timeout = 1s;
  if (arguments.read("timeout", timeout) && timeout > 5s)
    arguments.option("timeout")->refuse("the most is 5s");
  Json times = Json::array();
  std::string text;
  std::uint32_t sent = 0;
  for (; sent < count && !app::signals::pending(); ++sent) {
    if (const auto time = session.device.ping(peer, timeout)) {
      times.push_back(time->count());
      text += fmt::format("Reply from {}: {} us\n", peer.to_string(), *time / 1us);
    }
    session.poll_events();
  }
  if (times.empty()) {
    throw Error(std::errc::host_unreachable,
                {.action = "ping " + peer.to_string(),
                 .cause = session.device.link_up() ? "it does not answer" : "the link is down"});
  }
  return {{{"address", peer.to_string()}, {"sent", sent}, {"round_trips_ns", times}},
          text + fmt::format("{} of {} answered\n", times.size(), sent)};
}

Report show_config(Session& session, const Arguments& /*arguments*/) {
  const std::string toml = session.config.to_toml();
  return {{{"toml", toml}}, toml};
}

}  // namespace

TopicOn<Session> device_commands() {
  return {
      "The device",
      {{"show device", "Its limits and features", show_device},
       {"show port", "Link, addresses and listeners", show_port},
       {"show port info [PORT]", "The same", show_port},
       {"show config", "The settings in force", show_config},
       {"show neighbours", "The MAC addresses of peers", show_neighbours},
       {"set neighbour ADDRESS MAC", "Give one, so that it is not asked for", set_neighbour},
       {"show pkeys", "The P_Key table", show_pkeys},
       {"set pkey INDEX VALUE", "Join a partition, fully with 0x8000 set; 0 leaves it", set_pkey},
       {"ping ADDRESS",
        "Send ICMP echo requests",
        ping,
        {{"count", "N", "Default 1"}, {"timeout", "TIME", "For each; default 1s"}}}}};
}

}  // namespace manaq::cli
