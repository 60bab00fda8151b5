#include "cm/rules.hpp"

#include <algorithm>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "cm/wire.hpp"
#include "hw/transitions.hpp"
#include "manaq/gsi.hpp"
#include "net/packets.hpp"

namespace manaq::cm {
namespace {

constexpr std::uint32_t kMax24Bits = 0xFF'FFFF;

std::string_view words_for(Reason reason) noexcept {
  switch (reason) {
    case Reason::no_resources: return "it has no resources for it";
    case Reason::timeout: return "it gave up waiting";
    case Reason::bad_transport: return "the transport is not supported";
    case Reason::stale_connection: return "an older connection has the same queue pair number";
    case Reason::bad_gid: return "an address is not valid";
    case Reason::bad_mtu: return "the path MTU is more than it supports";
    case Reason::consumer: return "its program refused";
    case Reason::option_unsupported: return "a vendor's option is not supported";
    case Reason::none:
    case Reason::no_listener: break;
  }
  return "see the InfiniBand specification's table of reasons";
}

}  // namespace

void Check::that(bool holds, const std::string& cause) const {
  if (!holds) fail_invalid({.action = action, .cause = cause});
}

void Check::range(std::string_view name, std::uint32_t value, std::uint32_t low,
                  std::uint32_t high) const {
  if (value < low || value > high)
    that(false, fmt::format("{} is {}, and must be from {} to {}", name, value, low, high));
}

void Check::space(PortSpace space) const {
  that(space == PortSpace::tcp || space == PortSpace::udp, "the port space is not tcp or udp");
}

void Check::at_most(std::span<const std::byte> data, std::size_t bytes) const {
  if (data.size() > bytes)
    that(false, fmt::format("the private data has {} bytes, and {} fit", data.size(), bytes));
}

void Check::queue_pair(const Offer& offer) const {
  range("qpn", offer.qpn, kGsiQpn + 1, kMax24Bits);
  range("retry_count", offer.retry_count, 0, hw::kMaxRetries);
  range("rnr_retry_count", offer.rnr_retry_count, 0, hw::kMaxRetries);
  range("ece.vendor_id", offer.ece.vendor_id, 0, kMax24Bits);
}

Endpoint Check::listener(driver::Device& device, const Endpoint& local, PortSpace port_space,
                         std::uint32_t backlog, IpVersions versions) const {
  space(port_space);
  that(backlog != 0, "the backlog is 0");
  // Only this machine reaches a device whose link is local.
  if (is_loopback(local.address) && device.link_is_local()) {
    const bool is_for_ipv4 = versions == IpVersions::own && local.address.is_ipv4();
    return {is_for_ipv4 ? IpAddress::from_ipv4({}) : IpAddress{}, local.port};
  }
  if (is_any(local.address) || device.routing().owns(local.address)) return local;
  throw Error(std::errc::address_not_available,
              {.action = action,
               .cause = "that is not one of the device's addresses",
               .remedy = "add it to device.addresses, or listen on 0.0.0.0"});
}

IpAddress Check::way(driver::Device& device, const IpAddress& local, const IpAddress& peer) const {
  that(net::is_unicast(peer), "it is not the address of one host");
  const driver::Routing& routing = device.routing();
  const ibv_ah_attr attributes =
      is_any(local) ? routing.attributes_for(peer) : routing.attributes_for(peer, local);
  const IpAddress& source = routing.addresses()[attributes.grh.sgid_index];
  that(source.is_ipv4() == peer.is_ipv4(), "the local address is of the other IP version");
  return source;
}

IpAddress Check::request(driver::Device& device, const Path& path, const Offer& offer) const {
  const Limits& limits = device.limits();
  const IpAddress& peer = path.peer.address;
  space(path.space);
  that(!path.aliases || (path.aliases->local.is_ipv4() == peer.is_ipv4() &&
                         path.aliases->peer.is_ipv4() == peer.is_ipv4()),
       "an alias is of the other IP version");
  fits<wire::Req, wire::SidrReq>(offer.private_data, path.space);
  if (path.space == PortSpace::tcp) {
    queue_pair(offer);
    range("responder_resources", offer.responder_resources, 0, limits.max_qp_rd_atom);
    range("initiator_depth", offer.initiator_depth, 0, limits.max_qp_init_rd_atom);
    range("mtu", path.mtu.value_or(limits.active_mtu), IBV_MTU_256, limits.active_mtu);
    range("ack_timeout", path.ack_timeout, 0, wire::TimeCode::kMax);
  }
  if (!device.pkeys().has(path.pkey_index))
    that(false, fmt::format("the device has no P_Key at {}", path.pkey_index));
  return way(device, path.local.address, peer);
}

Options checked(const Options& options) {
  if (options.response_timeout > wire::TimeCode::kMax ||
      options.retries > wire::Req::CmRetries::kMax) {
    fail_invalid({.action = "start the connection manager",
                  .cause = fmt::format("response_timeout is {} and retries is {}; the most are {} "
                                       "and {}",
                                       options.response_timeout, options.retries,
                                       wire::TimeCode::kMax, wire::Req::CmRetries::kMax)});
  }
  return options;
}

Offer reply_to(const Offer& request, Offer offer) {
  offer.responder_resources = std::min(offer.responder_resources, request.responder_resources);
  offer.initiator_depth = std::min(offer.initiator_depth, request.initiator_depth);
  // Options mean something only between equals, and librdmacm fails on another vendor's ID.
  if (offer.ece.vendor_id != request.ece.vendor_id || offer.ece.vendor_id == 0) offer.ece = {};
  return offer;
}

void apply_offers(ibv_qp_attr& attributes, const Offer& own, const Offer& peer,
                  bool is_active) noexcept {
  const bool has_accepted = !is_active && own.qpn != 0;
  const Offer& depths = has_accepted ? own : peer;
  attributes.qp_access_flags = IBV_ACCESS_REMOTE_WRITE;
  if (depths.responder_resources != 0)
    attributes.qp_access_flags |= IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC;
  attributes.max_rd_atomic = depths.initiator_depth;
  attributes.max_dest_rd_atomic = depths.responder_resources;
  attributes.retry_cnt = peer.retry_count;
  attributes.rnr_retry = peer.rnr_retry_count;
  // This timer paces the peer's sends, whose count is in our offer. The peer's own count matters
  // too: ours is unknown before `accept`, and a peer may set its queue pair from its own.
  attributes.min_rnr_timer = min_rnr_timer_for(std::min(own.rnr_retry_count, peer.rnr_retry_count));
}

std::string describe_rejection(const Endpoint& peer, PortSpace space, Reason reason) {
  if (reason == Reason::no_listener) return "there is no listener on " + peer.to_string();
  return fmt::format("{} rejected the {} with reason {}: {}", peer.to_string(),
                     space == PortSpace::udp ? "look-up" : "connection", raw(reason),
                     words_for(reason));
}

}  // namespace manaq::cm
