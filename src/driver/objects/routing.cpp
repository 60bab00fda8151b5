#include "driver/objects/routing.hpp"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <algorithm>
#include <bit>

#include "base/addresses.hpp"
#include "base/checksum.hpp"
#include "base/fail.hpp"
#include "config/config.hpp"
#include "hw/transitions.hpp"

namespace manaq::driver {
namespace {

constexpr unsigned kIpv4PrefixBits = 96;
constexpr const char* kGiveIt = "name it under [neighbours], or call Device::add_neighbour";

const char* family_of(const IpAddress& address) { return address.is_ipv4() ? "IPv4" : "IPv6"; }

[[noreturn]] void fail_route(const IpAddress& peer, std::errc code, const std::string& cause,
                             const std::string& remedy = {}) {
  throw Error(code, {.action = "reach " + peer.to_string(), .cause = cause, .remedy = remedy});
}

bool covers(const Route& route, const IpAddress& address) noexcept {
  const unsigned bits = route.prefix_length + (address.is_ipv4() ? kIpv4PrefixBits : 0);
  for (unsigned i = 0; i < address.bytes.size() && 8 * i < bits; ++i) {
    const unsigned ignored = 8 - std::min(bits - 8 * i, 8U);
    if ((address.bytes[i] ^ route.network.bytes[i]) >> ignored != 0) return false;
  }
  return route.network.is_ipv4() == address.is_ipv4();
}

Resolver::Deadline after(std::chrono::milliseconds timeout) noexcept {
  using namespace std::chrono;
  return steady_clock::now() + std::clamp<milliseconds>(timeout, 0ms, years(1));  // no overflow
}

IpAddress from_header(std::uint32_t address) noexcept {
  return IpAddress::from_ipv4(std::bit_cast<std::array<std::uint8_t, 4>>(address));
}

}  // namespace

// An IPv6 header fills the 40 bytes. An IPv4 header takes the second half, and the first is
// undefined, so only its checksum can tell the two apart.
std::optional<queues::Path> way_back(std::span<const std::byte, kGrhBytes> grh) noexcept {
  const auto second_half = grh.last<sizeof(iphdr)>();
  const auto ipv4 = load<iphdr>(second_half.data());
  if (ipv4.version == 4 && ipv4.ihl == 5 && internet_checksum(second_half) == 0) {
    return queues::Path{.source = from_header(ipv4.daddr),
                        .destination = from_header(ipv4.saddr),
                        .destination_mac = {},
                        .hop_limit = kDefaultHopLimit,
                        .traffic_class = ipv4.tos};
  }
  const auto ipv6 = load<ip6_hdr>(grh.data());
  const std::uint32_t first_word = swap32(load<std::uint32_t>(grh.data()));
  if (first_word >> 28 != 6) return std::nullopt;
  return queues::Path{.source = std::bit_cast<IpAddress>(ipv6.ip6_dst),
                      .destination = std::bit_cast<IpAddress>(ipv6.ip6_src),
                      .destination_mac = {},
                      .flow_label = first_word & hw::kMaxFlowLabel,
                      .hop_limit = kDefaultHopLimit,
                      .traffic_class = static_cast<std::uint8_t>(first_word >> 20)};
}

Routing::Routing(const MacAddress& mac, const bus::LocalLink* local_link, const Config& config)
    : mac_(mac),
      local_link_(local_link),
      addresses_(local_link != nullptr ? local_link->addresses()
                                       : settings::fixed_addresses(config)),
      is_through_vfio_(config.device.name.starts_with("vfio:")),
      routes_(config.routes),
      resolve_timeout_(config.device.resolve_timeout),
      neighbours_(config.neighbours) {
  // No gateway leads to a link-local address, to a group, or to no address.
  routes_.insert(routes_.end(), {{IpAddress::parse("fe80::"), 64},
                                 {IpAddress::parse("ff00::"), 8},
                                 {IpAddress::parse("::"), 128},
                                 {IpAddress::parse("224.0.0.0"), 4},
                                 {IpAddress::parse("255.255.255.255"), 32},
                                 {IpAddress::parse("0.0.0.0"), 32}});
}

bool Routing::owns(const IpAddress& address) const noexcept {
  return std::ranges::find(addresses_, address) != addresses_.end();
}

void Routing::add_neighbour(const IpAddress& peer, const MacAddress& mac) {
  if (mac != mac_ && owns(peer)) {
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

ibv_ah_attr Routing::attributes_for(const queues::Path& path) const {
  ibv_ah_attr attributes = attributes_for(path.destination, path.source);
  attributes.grh.flow_label = path.flow_label;
  attributes.grh.hop_limit = path.hop_limit;
  attributes.grh.traffic_class = path.traffic_class;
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
          .destination_mac = mac_of(peer, source),
          .flow_label = route.flow_label,
          .hop_limit = route.hop_limit != 0 ? route.hop_limit : kDefaultHopLimit,
          .traffic_class = route.traffic_class};
}

std::optional<std::chrono::nanoseconds> Routing::ping(const IpAddress& peer,
                                                      std::chrono::milliseconds timeout) const {
  if (owns(peer)) return std::chrono::nanoseconds(0);
  if (resolver_ == nullptr) {
    fail_route(peer, std::errc::operation_not_supported,
               "the device's Ethernet port is not in use");
  }
  const IpAddress& source = addresses_[attributes_for(peer).grh.sgid_index];
  const Resolver::Deadline deadline = after(timeout);
  const std::optional<MacAddress> mac = find_mac(peer, source, deadline);
  if (!mac) return std::nullopt;
  return resolver_->echo({.source = source, .destination = peer, .destination_mac = *mac},
                         deadline);
}

std::optional<MacAddress> Routing::given_mac_of(const IpAddress& address) const {
  if (owns(address)) return mac_;
  const std::scoped_lock lock(mutex_);
  const auto found = neighbours_.find(address);
  return found != neighbours_.end() ? std::optional(found->second) : std::nullopt;
}

IpAddress Routing::next_hop(const IpAddress& peer) const noexcept {
  Route best;
  for (const Route& route : routes_) {
    if (covers(route, peer) && route.prefix_length >= best.prefix_length) best = route;
  }
  return best.gateway.value_or(peer);
}

std::optional<MacAddress> Routing::known_mac_of(const IpAddress& peer) const {
  if (is_multicast(peer)) return group_mac_of(peer);
  const IpAddress hop = next_hop(peer);
  for (const IpAddress& address : {peer, hop}) {
    if (const std::optional<MacAddress> mac = given_mac_of(address)) return mac;
  }
  return resolver_ != nullptr ? resolver_->find(hop) : std::nullopt;
}

void Routing::ask_for(const IpAddress& peer, const IpAddress& source) const {
  if (resolver_ != nullptr) resolver_->solicit(next_hop(peer), source);
}

std::optional<MacAddress> Routing::find_mac(const IpAddress& peer, const IpAddress& source,
                                            Resolver::Deadline deadline) const {
  const std::optional<MacAddress> mac = known_mac_of(peer);
  return mac || resolver_ == nullptr ? mac : resolver_->resolve(next_hop(peer), source, deadline);
}

MacAddress Routing::mac_of(const IpAddress& peer, const IpAddress& source) const {
  if (const std::optional<MacAddress> mac = find_mac(peer, source, after(resolve_timeout_)))
    return *mac;
  throw Error(std::errc::host_unreachable, why_unreachable(peer));
}

Error::Text Routing::why_unreachable(const IpAddress& peer) const {
  const std::string action = "reach " + peer.to_string();
  if (resolver_ == nullptr) return {action, "its MAC address is not known", kGiveIt};
  if (std::optional<Error::Text> known = resolver_->why_unreachable(peer)) return *known;

  const IpAddress hop = next_hop(peer);
  const std::string cause = fmt::format("{} did not answer {} within {} ms",
                                        hop == peer ? "it" : "its gateway " + hop.to_string(),
                                        peer.is_ipv4() ? "ARP" : "NDP", resolve_timeout_.count());
  if (local_link_ != nullptr && local_link_->address_is_taken()) {
    return {action, "another process of the local link has this device's address",
            "set device.addresses to \"auto\", or to addresses of its own"};
  }
  if (is_through_vfio_) {
    return {action, resolver_->link_up() ? cause : cause + ", and the link is down",
            fmt::format("check the address and [routes]. Once mana is unbound, Azure sends a NIC's "
                        "traffic to its synthetic twin: use --device kernel, or {}",
                        kGiveIt)};
  }
  if (!resolver_->link_up()) {
    return {action, cause + ", and the link is down",
            "check [port], and that the other end of the link is running"};
  }
  return {
      action, cause,
      fmt::format("check the address and [routes]; if it answers no such request, {}", kGiveIt)};
}

}  // namespace manaq::driver
