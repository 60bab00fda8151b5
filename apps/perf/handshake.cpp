#include "perf/handshake.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "common/cpus.hpp"
#include "common/peer_config.hpp"
#include "common/program.hpp"
#include "common/signals.hpp"

namespace manaq::perf {
namespace {

using namespace std::chrono_literals;

IpAddress address_of(const Device& device, bool ipv6) {
  for (const IpAddress& address : device.addresses()) {
    if (address.is_ipv4() != ipv6) return address;
  }
  app::refuse({.action = "choose an address",
               .cause = fmt::format("device.addresses has none of {}", ipv6 ? "IPv6" : "IPv4"),
               .remedy = ipv6 ? "add one, or leave out --ipv6" : "add one, or use --ipv6"});
}

Capacity capacity_of(const Device& device, const FaultConfig& faults) {
  const Limits& limits = device.limits();
  const auto memory = static_cast<std::uint64_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
  return {.qps = limits.max_qp,
          .queue_depth = limits.max_qp_wr,
          .cq_entries = limits.max_cqe,
          .message_bytes = limits.max_msg_sz,
          .mtu = mtu_bytes(limits.active_mtu),
          .reads = std::min(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom),
          .memory_bytes = memory / 4,
          .faults = faults.loss + faults.reorder + faults.duplicate + faults.corrupt > 0,
          .atomics = limits.atomics,
          .fast_pages = limits.memory_queue ? limits.max_fast_reg_pages : 0};
}

void await_link(Control& control, const Device& device, const Options& options) {
  const auto limit = std::min<std::chrono::milliseconds>(options.timeout, 10s);
  std::optional<Ready> peer_ready;
  for (const Deadline end = after(limit); !device.link_up(); std::this_thread::sleep_for(1ms)) {
    app::signals::throw_if_pending("finish the test");
    if (!peer_ready && control.has_input()) peer_ready = control.receive<Ready>();  // or it throws
    if (after(0ms) < end) continue;
    throw Error(
        std::errc::network_down,
        {.action = "reach the peer's adapter",
         .cause = fmt::format("the link is still down after {} s",
                              std::chrono::duration<double>(limit).count()),
         .remedy = "on the local link, both ends need one machine and the same port.socket; "
                   "between machines, set port.kind and port.device"});
  }
  control.send(Ready{});
  if (!peer_ready) control.receive<Ready>();
}

}  // namespace

void agree_on_workload(Control& control, const Workload& work) {
  const Hello mine{.terms = work.terms()};
  Hello theirs = control.exchange(mine);
  std::string differences;
  for (const auto& [name, value] : mine.terms) {
    const std::string& other = theirs.terms.try_emplace(name, "unknown").first->second;
    if (other == value) continue;
    differences += fmt::format("{}{} is {} here and {} there", differences.empty() ? "" : "; ",
                               name, value, other);
  }
  if (differences.empty()) return;
  app::refuse({.action = "agree with the peer",
               .cause = differences,
               .remedy = "give both ends the same options"});
}

Config agree_on_link(Control& control, Config config, const std::string& link) {
  const bool peer_is_embedded = control.exchange(Adapter{app::is_embedded(config)}).embedded;
  if (peer_is_embedded && config.port.socket == PortConfig{}.socket) config.port.socket = link;
  return config;
}

Peers exchange_peer_info(Control& control, Device& device, const Options& options) {
  const PeerInfo mine{.address = address_of(device, options.workload.ipv6),
                      .mac = device.mac(),
                      .capacity = capacity_of(device, options.config.faults),
                      .processor = app::this_processor()};
  const PeerInfo theirs = control.exchange(mine);
  const bool is_on_host = device.shares_addresses();
  if (theirs.address == mine.address && !is_on_host) {
    app::refuse({.action = "reach the peer's adapter",
                 .cause = fmt::format("both ends have the address {}", mine.address.to_string()),
                 .remedy = "give one of them other device.addresses"});
  }
  // This spares a run its ARP or NDP, unless the configuration says how the peer is reached.
  if (!is_on_host && options.config.routes.empty() &&
      !options.config.neighbours.contains(theirs.address)) {
    device.add_neighbour(theirs.address, theirs.mac);
  }
  await_link(control, device, options);
  return {.mine = mine, .theirs = theirs};
}

}  // namespace manaq::perf
