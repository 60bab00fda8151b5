#include "driver/control/routing.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"
#include "hw/transitions.hpp"

namespace manaq::driver {
namespace {

constexpr std::uint8_t kDefaultHopLimit = 64;

const char* family_of(const IpAddress& address) { return address.is_ipv4() ? "IPv4" : "IPv6"; }

[[noreturn]] void fail_route(const IpAddress& peer, std::errc code, const std::string& cause,
                             const std::string& remedy = {}) {
  throw Error(code, {.action = "reach " + peer.to_string(), .cause = cause, .remedy = remedy});
}

}  // namespace

Routing::Routing(const MacAddress& mac, std::vector<IpAddress> addresses,
                 std::map<IpAddress, MacAddress> neighbours)
    : mac_(mac), addresses_(std::move(addresses)), neighbours_(std::move(neighbours)) {}

void Routing::add_neighbour(const IpAddress& peer, const MacAddress& mac) {
  if (mac != mac_ && std::ranges::find(addresses_, peer) != addresses_.end()) {
    fail_invalid(
        {.action = fmt::format("add the neighbour {} at {}", peer.to_string(), mac.to_string()),
         .cause = "that IP address is this device's own",
         .remedy = "give each end its own device.addresses"});
  }
  const std::scoped_lock lock(mutex_);
  neighbours_[peer] = mac;
}

ibv_ah_attr Routing::attributes_for(const IpAddress& peer) const {
  const auto source = std::ranges::find(addresses_, peer.is_ipv4(), &IpAddress::is_ipv4);
  if (source == addresses_.end()) {
    fail_route(peer, std::errc::address_family_not_supported,
               fmt::format("the device has no {} address", family_of(peer)),
               "add one to device.addresses");
  }
  return attributes_for(peer, *source);
}

ibv_ah_attr Routing::attributes_for(const IpAddress& peer, const IpAddress& source) const {
  const auto found = std::ranges::find(addresses_, source);
  if (found == addresses_.end()) {
    fail_route(peer, std::errc::address_not_available,
               fmt::format("{} is not one of the device's addresses", source.to_string()));
  }
  ibv_ah_attr attributes{};
  attributes.grh.dgid = peer.gid();
  attributes.grh.sgid_index = static_cast<std::uint8_t>(found - addresses_.begin());
  attributes.grh.hop_limit = kDefaultHopLimit;
  attributes.is_global = 1;
  attributes.port_num = 1;
  return attributes;
}

queues::Path Routing::resolve(const ibv_ah_attr& attributes) const {
  const ibv_global_route& route = attributes.grh;
  const IpAddress peer = IpAddress::from_gid(route.dgid);
  const auto require = [&](bool holds, const std::string& cause) {
    if (!holds) fail_route(peer, std::errc::invalid_argument, cause);
  };
  require(attributes.is_global != 0, "RoCE needs is_global");
  require(route.flow_label <= hw::kMaxFlowLabel, "the flow label has more than 20 bits");
  require(route.sgid_index < addresses_.size(),
          fmt::format("sgid_index is {}, and the device has {} addresses", route.sgid_index,
                      addresses_.size()));
  const IpAddress& source = addresses_[route.sgid_index];
  require(source.is_ipv4() == peer.is_ipv4(),
          fmt::format("it is {}, and the source address {} is {}", family_of(peer),
                      source.to_string(), family_of(source)));
  return {.source = source,
          .destination = peer,
          .destination_mac = mac_of(peer),
          .flow_label = route.flow_label,
          .hop_limit = route.hop_limit,
          .traffic_class = route.traffic_class};
}

MacAddress Routing::mac_of(const IpAddress& peer) const {
  if (std::ranges::find(addresses_, peer) != addresses_.end()) return mac_;
  const std::scoped_lock lock(mutex_);
  const auto found = neighbours_.find(peer);
  if (found == neighbours_.end()) {
    fail_route(peer, std::errc::host_unreachable, "its MAC address is not known",
               "name it under [neighbours], or call Device::add_neighbour");
  }
  return found->second;
}

}  // namespace manaq::driver
