#include "cm/ports.hpp"

#include <utility>

#include "base/addresses.hpp"
#include "base/fail.hpp"

namespace manaq::cm {
namespace {

// The upper half of the ports.
constexpr std::uint16_t kFreePorts = 0x8000;

bool takes(const Listener& listener, const IpAddress& address) noexcept {
  const IpAddress& own = listener.local.address;
  if (!is_any(own)) return own == address;
  return listener.versions == IpVersions::both || own.is_ipv4() == address.is_ipv4();
}

}  // namespace

bool Ports::is_taken(const Listener& wanted) const noexcept {
  for (auto next = places_.lower_bound({wanted.space, wanted.local.port, {}});
       next != places_.end(); ++next) {
    const Listener& other = listeners_.find(next->second)->second;
    if (other.space != wanted.space || other.local.port != wanted.local.port) break;
    if (takes(other, wanted.local.address) || takes(wanted, other.local.address)) return true;
  }
  return false;
}

bool Ports::has_listener(PortSpace space, std::uint16_t port) const noexcept {
  const auto first = places_.lower_bound({space, port, {}});
  return first != places_.end() && get<PortSpace>(first->first) == space &&
         get<std::uint16_t>(first->first) == port;
}

std::optional<IpAddress> Ports::find_elsewhere(PortSpace space,
                                               const Endpoint& where) const noexcept {
  if (local_link_ == nullptr) return std::nullopt;
  return local_link_->find_listener({space == PortSpace::udp, where.port}, where.address);
}

std::uint16_t Ports::pick(PortSpace space) {
  for (unsigned tried = 0; tried < kFreePorts; ++tried) {
    const std::uint16_t port = ++last_picked_ | kFreePorts;
    if (!taken_.contains({space, port}) && !has_listener(space, port)) return port;
  }
  throw Error(std::errc::address_not_available,
              {.action = "pick a free port",
               .cause = fmt::format("all from {} up are in use", kFreePorts),
               .remedy = "release some connections, or name a port"});
}

void Ports::listen(Listener listener) {
  Endpoint& local = listener.local;
  const auto lease = [&] {
    if (local_link_ == nullptr) return true;
    listener.lease = local_link_->listen({listener.space == PortSpace::udp, local.port});
    return listener.lease != nullptr;
  };
  const bool picks = local.port == 0;
  if (picks) local.port = pick(listener.space);
  if (is_taken(listener)) {
    throw Error(std::errc::address_in_use, {.action = "listen on " + local.to_string(),
                                            .cause = "that port already has a listener",
                                            .remedy = "choose another, or 0 for a free one"});
  }
  for (unsigned tried = 1; !lease(); ++tried) {
    if (!picks || tried == kFreePorts) {
      throw Error(std::errc::address_in_use,
                  {.action = "listen on " + local.to_string(),
                   .cause = "another process of the local link has that port",
                   .remedy = local_link_->host_interface()
                                 ? "choose another"
                                 : "choose another, or give this device addresses of its own"});
    }
    local.port = pick(listener.space);
  }
  const Id id = listener.id;
  places_.emplace(place_of(listener.space, local), id);
  listeners_.emplace(id, std::move(listener));
}

std::uint16_t Ports::take(PortSpace space, std::uint16_t port) {
  return taken_.emplace(space, port != 0 ? port : pick(space))->second;
}

void Ports::remove(const Listener& listener) noexcept {
  places_.erase(place_of(listener.space, listener.local));
  listeners_.erase(Id{listener.id});
}

void Ports::give_back(PortSpace space, std::uint16_t port) noexcept {
  taken_.erase(taken_.find({space, port}));
}

Listener* Ports::find(Id id) noexcept {
  const auto found = listeners_.find(id);
  return found != listeners_.end() ? &found->second : nullptr;
}

Listener* Ports::find(PortSpace space, const Endpoint& local) noexcept {
  for (const IpAddress& address : {local.address, IpAddress{}, IpAddress::from_ipv4({})}) {
    const auto found = places_.find({space, local.port, address});
    Listener* listener = found != places_.end() ? find(found->second) : nullptr;
    if (listener != nullptr && takes(*listener, local.address)) return listener;
  }
  return nullptr;
}

}  // namespace manaq::cm
