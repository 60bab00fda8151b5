#pragma once

#include <chrono>
#include <cstddef>
#include <map>
#include <optional>
#include <set>
#include <utility>

#include "manaq/address.hpp"

namespace manaq::net {

using Time = std::chrono::steady_clock::time_point;

// What ARP and NDP have taught, and what they have been asked. When it is full, the entry that was
// heard of longest ago makes way.
class NeighbourCache {
 public:
  static constexpr std::size_t kCapacity = 4096;
  static constexpr std::chrono::seconds kLifetime{60};

  [[nodiscard]] std::optional<MacAddress> find(const IpAddress& address, Time now) const {
    return tracks(address, now) ? entries_.at(address).mac : std::nullopt;
  }
  // Whether it is known, or has been asked for.
  [[nodiscard]] bool tracks(const IpAddress& address, Time now) const {
    const auto found = entries_.find(address);
    return found != entries_.end() && now - found->second.since < kLifetime;
  }

  [[nodiscard]] std::map<IpAddress, std::optional<MacAddress>> all(Time now) const {
    std::map<IpAddress, std::optional<MacAddress>> tracked;
    for (const auto& [address, entry] : entries_) {
      if (tracks(address, now)) tracked.emplace(address, entry.mac);
    }
    return tracked;
  }

  // With no MAC address, it has been asked for.
  void note(const IpAddress& address, const std::optional<MacAddress>& mac, Time now) {
    if (const auto known = entries_.find(address); known != entries_.end()) {
      by_age_.erase({known->second.since, address});
    } else if (entries_.size() == kCapacity) {
      entries_.erase(by_age_.extract(by_age_.begin()).value().second);
    }
    by_age_.emplace(now, address);
    entries_[address] = {mac, now};
  }

 private:
  struct Entry {
    std::optional<MacAddress> mac;
    Time since;
  };

  std::map<IpAddress, Entry> entries_;
  std::set<std::pair<Time, IpAddress>> by_age_;
};

}  // namespace manaq::net
