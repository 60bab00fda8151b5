// Which addresses and ports an id may have, and which listener a request is for.
#include <algorithm>

#include "base/addresses.hpp"
#include "verbs/cm/addresses.hpp"
#include "verbs/cm/ucma_bridge.hpp"

namespace manaq::verbs {
namespace {

constexpr std::uint16_t kUpperPorts = 0x8000;

}  // namespace

std::optional<IpAddress> UcmaBridge::own_address_like(const IpAddress& other) const {
  return first_like(stack_.device().addresses(), other);
}

bool UcmaBridge::owns(const IpAddress& address) const {
  return std::ranges::count(stack_.device().addresses(), address) != 0;
}

bool UcmaBridge::has_automatic_addresses() const noexcept {
  return stack_.settings().config.device.addresses.empty();
}

// A link that leaves the machine serves one interface, and middleware finds out which by binding.
bool UcmaBridge::stands_for_host(const IpAddress& address) const {
  return is_loopback(address) || (stack_.device().link_is_local() && host_has(address));
}

// Whether another process listens there, and so leaves this one no way to be reached.
bool UcmaBridge::is_held_elsewhere(const Id& id, const Endpoint& local) const {
  const std::optional<IpAddress> holder = manager_.find_listener(local, id.path.space);
  return holder && holder != own_address_like(local.address) && has_automatic_addresses();
}

std::uint16_t UcmaBridge::free_port(const Id& id, const IpAddress& like) {
  for (unsigned tried = 0; tried < kUpperPorts; ++tried) {
    const auto port = static_cast<std::uint16_t>(++last_port_ | kUpperPorts);
    if (!ports_.contains({id.ps, port}) && !manager_.find_listener({like, port}, id.path.space))
      return port;
  }
  refuse(std::errc::address_not_available, "pick a free port", "all are in use");
}

void UcmaBridge::bind(Id& id, Endpoint local) {
  const std::string action = "bind to " + local.to_string();
  const IpAddress given = local.address;
  if (!is_any(given) && !owns(given)) {
    const std::optional<IpAddress> own = own_address_like(given);
    if (!own || !stands_for_host(given))
      refuse_quietly(std::errc::address_not_available, action,
                     "that is not one of the device's addresses");
    local.address = *own;
  }
  if (local.port == 0) local.port = free_port(id, local.address);
  if (is_held_elsewhere(id, local))
    refuse(std::errc::address_in_use, action, "another process has that port");
  id.bound_to = given;
  id.path.local.address = local.address;
  for (auto [next, end] = ports_.equal_range({id.ps, local.port}); next != end; ++next) {
    const Id& other = *next->second;
    const bool overlap = id.covers(other.source()) || other.covers(given);
    const bool shared = id.reuses_port && other.reuses_port && other.step != Id::Step::listening;
    if (overlap && !shared) refuse(std::errc::address_in_use, action, "another id has that port");
  }
  ports_.emplace(Port{id.ps, local.port}, &id);
  id.holds_port = true;
  id.path.local.port = local.port;
  id.step = Id::Step::bound;
  id.show_source();
}

// The host's addresses all stand for one of the device's, so their listeners share the manager's.
std::vector<Id*> UcmaBridge::listeners_beside(const Id& id) const {
  std::vector<Id*> found;
  for (auto [next, end] = ports_.equal_range({id.ps, id.path.local.port}); next != end; ++next) {
    Id& other = *next->second;
    if (other.step == Id::Step::listening && other.handle && other.path.local == id.path.local)
      found.push_back(&other);
  }
  return found;
}

void UcmaBridge::listen(Id& id, std::uint32_t backlog) {
  const std::vector<Id*> others = listeners_beside(id);
  if (std::ranges::count(others, id.bound_to, &Id::bound_to) != 0)
    refuse(std::errc::address_in_use, "listen", "another id listens there");
  if (others.empty()) {
    attach(id, manager_.listen(
                   id.path.local, id.path.space, backlog,
                   id.takes_both_ip_versions() ? cm::IpVersions::both : cm::IpVersions::own));
  } else {
    id.handle = others.front()->handle;
  }
  id.step = Id::Step::listening;
  id.show_source();
}

// Failing a listener on the very address, the device's address and the host's lead to each other.
Id* UcmaBridge::listener_for(const Id& first, const cm::Event& request) const {
  const IpAddress dialled = request.aliases ? request.aliases->local : request.local.address;
  const bool is_from_this_host = stack_.device().link_is_local() || owns(request.peer.address);
  Id* nearest = nullptr;
  for (Id* listener : listeners_beside(first)) {
    const IpAddress& own = listener->bound_to;
    if (listener->covers(dialled)) return listener;
    const bool is_near = owns(own) || owns(dialled) || (is_loopback(own) && is_loopback(dialled));
    if (nearest == nullptr && is_near && is_from_this_host) nearest = listener;
  }
  return nearest;
}

}  // namespace manaq::verbs
