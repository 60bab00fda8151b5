#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "bus/local_link.hpp"
#include "manaq/connection_manager.hpp"

namespace manaq::cm {

struct Listener {
  Id id;
  Endpoint local;
  PortSpace space;
  std::uint32_t backlog;
  IpVersions versions = IpVersions::both;  // if its address is a wildcard
  std::set<Id> undecided = {};
  bus::LocalLink::Lease lease = {};  // of its port, on the local link
};

// The listeners, and the ports that connections come from.
class Ports {
 public:
  Ports(std::uint16_t seed, bus::LocalLink* local_link) noexcept
      : local_link_(local_link), last_picked_(seed) {}

  // These two pick a free port for port 0, and throw Error.
  void listen(Listener listener);
  [[nodiscard]] std::uint16_t take(PortSpace space, std::uint16_t port);

  void remove(const Listener& listener) noexcept;
  void give_back(PortSpace space, std::uint16_t port) noexcept;

  [[nodiscard]] Listener* find(Id id) noexcept;
  [[nodiscard]] Listener* find(PortSpace space, const Endpoint& local) noexcept;
  [[nodiscard]] bool has_listener(PortSpace space, std::uint16_t port) const noexcept;
  // Another process's address on the local link.
  [[nodiscard]] std::optional<IpAddress> find_elsewhere(PortSpace space,
                                                        const Endpoint& where) const noexcept;
  [[nodiscard]] const std::map<Id, Listener>& listeners() const noexcept { return listeners_; }

 private:
  using Place = std::tuple<PortSpace, std::uint16_t, IpAddress>;

  [[nodiscard]] static Place place_of(PortSpace space, const Endpoint& local) noexcept {
    return {space, local.port, local.address};
  }
  [[nodiscard]] bool is_taken(const Listener& wanted) const noexcept;
  [[nodiscard]] std::uint16_t pick(PortSpace space);

  bus::LocalLink* local_link_;
  std::map<Id, Listener> listeners_;
  std::map<Place, Id> places_;
  std::multiset<std::pair<PortSpace, std::uint16_t>> taken_;
  std::uint16_t last_picked_;
};

}  // namespace manaq::cm
