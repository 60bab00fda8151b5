// From the address that a program dials to the device that it stands for.
#include <algorithm>

#include "base/addresses.hpp"
#include "base/log.hpp"
#include "verbs/cm/ucma_bridge.hpp"

namespace manaq::verbs {
namespace {

bool local_link_gives_out(const IpAddress& address) {
  return std::ranges::count(local_addresses(address.bytes.back()), address) != 0;
}

void tell_resolved(Id& id) {
  id.step = Id::Step::address_resolved;
  id.tell(id.notice(RDMA_CM_EVENT_ADDR_RESOLVED));
}

}  // namespace

// A device with addresses of its own is as another host, and takes the link's other addresses for
// other hosts', unless its program has bound one.
bool UcmaBridge::means_host(rdma_port_space space, const Endpoint& peer) const {
  const auto [first, end] = ports_.equal_range({space, peer.port});
  const bool is_bound = std::any_of(
      first, end, [&](const auto& port) { return port.second->bound_to == peer.address; });
  return (has_automatic_addresses() || is_bound || owns(peer.address) ||
          !local_link_gives_out(peer.address)) &&
         stands_for_host(peer.address);
}

void UcmaBridge::resolve(Id& id, const Endpoint& peer) {
  const std::optional<IpAddress> own = own_address_like(peer.address);
  if (!own) return id.tell(id.notice(RDMA_CM_EVENT_ADDR_ERROR, -ENETUNREACH));
  if (is_any(id.path.local.address)) id.path.local.address = *own;
  id.dialled = peer.address;
  id.path.peer.port = peer.port;
  id.is_for_this_machine = means_host(id.ps, peer);
  aim(id);
  if (id.is_for_this_machine || owns(peer.address) || is_multicast(peer.address))
    return tell_resolved(id);
  attach(id, manager_.resolve(id.path.local.address, peer.address));
  id.step = Id::Step::resolving;
}

// The host's address leads to the process that listens on the port, or else to this one. That
// process's device may have the same address, and is then what the program means.
void UcmaBridge::aim(Id& id) {
  cm::Path& path = id.path;
  path.peer.address = id.dialled;
  path.aliases.reset();
  if (id.is_for_this_machine) {
    path.peer.address =
        stack_.device().shares_addresses()
            ? path.local.address
            : manager_.find_listener(path.peer, path.space).value_or(path.local.address);
    if (path.peer.address != id.dialled)
      path.aliases = {is_any(id.bound_to) ? id.dialled : id.bound_to, id.dialled};
  }
  id.show_source();
  id.show_destination();
}

void UcmaBridge::on_resolution(Id& id, const cm::Event& event) {
  release(id);
  if (event.type == cm::Event::Type::established) return tell_resolved(id);
  log::warning("{}", event.cause);
  id.step = Id::Step::bound;
  id.tell(event.type == cm::Event::Type::failed ? id.notice(RDMA_CM_EVENT_DEVICE_REMOVAL)
                                                : id.notice(RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT));
}

}  // namespace manaq::verbs
