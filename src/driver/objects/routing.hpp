#pragma once

#include <infiniband/verbs.h>

#include <chrono>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <vector>

#include "bus/local_link.hpp"
#include "driver/objects/resolver.hpp"
#include "driver/queues/address_vector.hpp"
#include "manaq/address.hpp"
#include "manaq/config.hpp"
#include "manaq/error.hpp"
#include "manaq/requests.hpp"

namespace manaq::driver {

inline constexpr std::uint8_t kDefaultHopLimit = 64;

// The way back to the sender of a datagram, but for the MAC address. None if `grh` is no IP header.
[[nodiscard]] std::optional<queues::Path> way_back(
    std::span<const std::byte, kGrhBytes> grh) noexcept;

// The device's addresses and its peers'. MANA resolves no neighbour: the driver names every
// destination MAC address. Any thread may use it.
class Routing {
 public:
  Routing(const MacAddress& mac, const bus::LocalLink* local_link, const Config& config);

  // For the neighbours that nobody has given.
  void use(Resolver& resolver) noexcept { resolver_ = &resolver; }

  [[nodiscard]] const MacAddress& mac() const noexcept { return mac_; }
  [[nodiscard]] const std::vector<IpAddress>& addresses() const noexcept { return addresses_; }
  [[nodiscard]] bool owns(const IpAddress& address) const noexcept;
  void add_neighbour(const IpAddress& peer, const MacAddress& mac);
  [[nodiscard]] std::map<IpAddress, MacAddress> given_neighbours() const {
    const std::scoped_lock lock(mutex_);
    return neighbours_;
  }
  [[nodiscard]] Resolver* resolver() const noexcept { return resolver_; }

  // From the first address of the peer's family.
  [[nodiscard]] ibv_ah_attr attributes_for(const IpAddress& peer) const;
  [[nodiscard]] ibv_ah_attr attributes_for(const IpAddress& peer, const IpAddress& source) const;
  [[nodiscard]] ibv_ah_attr attributes_for(const queues::Path& path) const;
  // May wait for the resolver.
  [[nodiscard]] queues::Path resolve(const ibv_ah_attr& attributes) const;
  // Asks at least once, if it is not known.
  [[nodiscard]] std::optional<MacAddress> find_mac(const IpAddress& peer, const IpAddress& source,
                                                   Resolver::Deadline deadline) const;

  // For a caller that cannot wait: it asks and looks by turns, for up to `resolve_timeout`.
  [[nodiscard]] std::optional<MacAddress> known_mac_of(const IpAddress& peer) const;
  void ask_for(const IpAddress& peer, const IpAddress& source) const;
  [[nodiscard]] std::chrono::milliseconds resolve_timeout() const noexcept {
    return resolver_ != nullptr ? resolve_timeout_ : std::chrono::milliseconds(0);
  }
  [[nodiscard]] Error::Text why_unreachable(const IpAddress& peer) const;

  [[nodiscard]] std::optional<std::chrono::nanoseconds> ping(
      const IpAddress& peer, std::chrono::milliseconds timeout) const;

 private:
  [[nodiscard]] std::optional<MacAddress> given_mac_of(const IpAddress& address) const;
  [[nodiscard]] IpAddress next_hop(const IpAddress& peer) const noexcept;
  [[nodiscard]] MacAddress mac_of(const IpAddress& peer, const IpAddress& source) const;

  MacAddress mac_;
  const bus::LocalLink* local_link_;
  std::vector<IpAddress> addresses_;
  bool is_through_vfio_;
  std::vector<Route> routes_;
  std::chrono::milliseconds resolve_timeout_;
  Resolver* resolver_ = nullptr;
  mutable std::mutex mutex_;
  std::map<IpAddress, MacAddress> neighbours_;
};

}  // namespace manaq::driver
