#include "sim/world.hpp"

#include <isa-l/crc64.h>

#include <algorithm>
#include <utility>

#include "base/addresses.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/scope_exit.hpp"
#include "config/config.hpp"
#include "eal/eal.hpp"

namespace manaq::sim {

World::World(const SimulationOptions& options)
    : seeds(options.seed), network(options.network, seeds()), config_(options.config) {
  settings::validate(config_);
  log::set_level(config_.log.level);
  if (!config_.adapter.pcap.empty()) eal::start_eal(config_.eal);
  config_.device.name = "soft";
  config_.port.kind = PortKind::dpdk;  // so its peers count as other machines
  config_.workers.count = config_.workers.count.value_or(1);
}

// A task that unwinds may still name another node.
World::~World() {
  for (Host& host : hosts_) host.crash();
}

Host& World::add(const IpAddress& address, Simulation::Main main) {
  const std::string action = "add the node " + address.to_string();
  if (is_any(address) || is_multicast(address))
    fail_invalid({action, "that is no address of one machine"});
  if (numbers_.contains(mac_for(address))) fail_invalid({action, "there is one"});
  Config config = config_;
  config.device.addresses = {address};
  if (!config.adapter.pcap.empty()) config.adapter.pcap += "." + address.to_string();
  Host& host = hosts_.emplace_back(std::move(config), std::move(main), now, seeds(), memory_);
  try {
    host.restart();
  } catch (...) {
    hosts_.pop_back();
    throw;
  }
  numbers_.emplace(mac_for(address), hosts_.size() - 1);
  return host;
}

std::size_t World::number_of(const Node& node) const {
  const auto found = numbers_.find(mac_for(node.address()));
  if (found != numbers_.end() && &hosts_[found->second].node == &node) return found->second;
  fail_invalid({"use the node " + node.address().to_string(), "it is of another simulation"});
}

void World::move_clock_to(Time time) noexcept {
  now = time;
  for (Host& host : hosts_) host.follow_clock();
}

void World::carry_frames_of(std::size_t sender) {
  for (Frame& frame : hosts_[sender].take_sent()) {
    for (const std::span<const std::byte> part :
         {std::span<const std::byte>(bytes_of(now)), {frame}})
      digest =
          crc64_ecma_refl(digest, reinterpret_cast<const unsigned char*>(part.data()), part.size());
    if (observer) observer(hosts_[sender].node, frame);
    const auto destination = load<MacAddress>(frame.data());
    if (is_group(destination)) {
      for (std::size_t other = 0; other < hosts_.size(); ++other) {
        if (other != sender) network.send({sender, other}, frame, now);
      }
    } else if (const auto found = numbers_.find(destination); found != numbers_.end()) {
      network.send({sender, found->second}, std::move(frame), now);
    }
  }
}

bool World::run_until(const std::function<bool()>& done, Duration limit) {
  if (is_running_) {
    fail_invalid({.action = "run a simulation",
                  .cause = "one of its own tasks or callbacks asks for that",
                  .remedy = "use co_await"});
  }
  is_running_ = true;
  const ScopeExit ending([this] { is_running_ = false; });
  // Far enough from the clock's end for any timer that is set from there.
  const Time end = now + std::clamp<Duration>(limit, {}, (Time::max() - now) / 2);
  for (Host& host : hosts_) host.run_soon();
  while (!done()) {
    std::size_t next = 0;
    Time due = Time::max();
    for (std::size_t number = 0; number < hosts_.size(); ++number) {
      if (const Time its = hosts_[number].next_due(); its < due)
        std::tie(next, due) = std::pair(number, its);
    }
    const Time time = std::min(due, network.next_due());
    move_clock_to(std::min(time, end));
    if (time > end) return false;
    if (network.next_due() == time) {
      while (const std::optional<Network::Arrival> arrival = network.take_due(now))
        hosts_[arrival->way.second].receive(arrival->frame);
    } else {
      hosts_[next].run();
      carry_frames_of(next);
    }
  }
  return true;
}

}  // namespace manaq::sim
