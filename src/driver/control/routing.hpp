#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <vector>

#include "driver/control/resolver.hpp"
#include "driver/queues/address_vector.hpp"
#include "manaq/address.hpp"
#include "manaq/config.hpp"

namespace manaq::driver {

// The device's addresses and its peers'. MANA resolves no neighbour: the driver names every
// destination MAC address. Any thread may use it.
class Routing {
 public:
  Routing(const MacAddress& mac, const Config& config);

  // For the neighbours that nobody has given.
  void use(Resolver& resolver) noexcept { resolver_ = &resolver; }

  [[nodiscard]] const MacAddress& mac() const noexcept { return mac_; }
  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept { return addresses_; }
  void add_neighbour(const IpAddress& peer, const MacAddress& mac);

  // From the first address of the peer's family.
  [[nodiscard]] ibv_ah_attr attributes_for(const IpAddress& peer) const;
  [[nodiscard]] ibv_ah_attr attributes_for(const IpAddress& peer, const IpAddress& source) const;
  // May wait for the resolver.
  [[nodiscard]] queues::Path resolve(const ibv_ah_attr& attributes) const;

  [[nodiscard]] std::optional<std::chrono::nanoseconds> ping(
      const IpAddress& peer, std::chrono::milliseconds timeout) const;

 private:
  [[nodiscard]] bool owns(const IpAddress& address) const noexcept;
  [[nodiscard]] std::optional<MacAddress> given_mac_of(const IpAddress& address) const;
  [[nodiscard]] IpAddress next_hop(const IpAddress& peer) const noexcept;
  [[nodiscard]] std::optional<MacAddress> find_mac(const IpAddress& peer, const IpAddress& source,
                                                   Resolver::Deadline deadline) const;
  [[nodiscard]] MacAddress mac_of(const IpAddress& peer, const IpAddress& source) const;

  MacAddress mac_;
  std::vector<IpAddress> addresses_;
  std::vector<Route> routes_;
  std::chrono::milliseconds resolve_timeout_;
  Resolver* resolver_ = nullptr;
  mutable std::mutex mutex_;
  std::map<IpAddress, MacAddress> neighbours_;
};

}  // namespace manaq::driver
