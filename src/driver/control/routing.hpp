#pragma once

#include <infiniband/verbs.h>

#include <map>
#include <mutex>
#include <vector>

#include "driver/queues/address_vector.hpp"
#include "manaq/address.hpp"

namespace manaq::driver {

// The device's addresses and its peers'. MANA resolves no neighbour: the driver names every
// destination MAC address. Any thread may use it.
class Routing {
 public:
  Routing(const MacAddress& mac, std::vector<IpAddress> addresses,
          std::map<IpAddress, MacAddress> neighbours);

  [[nodiscard]] const MacAddress& mac() const noexcept { return mac_; }
  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept { return addresses_; }
  void add_neighbour(const IpAddress& peer, const MacAddress& mac);

  // From the first address of the peer's family.
  [[nodiscard]] ibv_ah_attr attributes_for(const IpAddress& peer) const;
  [[nodiscard]] ibv_ah_attr attributes_for(const IpAddress& peer, const IpAddress& source) const;
  [[nodiscard]] queues::Path resolve(const ibv_ah_attr& attributes) const;

 private:
  [[nodiscard]] MacAddress mac_of(const IpAddress& peer) const;

  MacAddress mac_;
  std::vector<IpAddress> addresses_;
  mutable std::mutex mutex_;
  std::map<IpAddress, MacAddress> neighbours_;
};

}  // namespace manaq::driver
