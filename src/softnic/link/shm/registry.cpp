#include "softnic/link/shm/registry.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/addresses.hpp"

namespace manaq::softnic {
namespace {

std::size_t byte_of(Registry::Port port) noexcept {
  return ((port.for_datagrams ? Directory::kPorts : 0) + port.number) / 8;
}
std::uint8_t bit_of(Registry::Port port) noexcept {
  return static_cast<std::uint8_t>(1U << port.number % 8);
}

}  // namespace

PeerId Registry::peer_at(const MacAddress& mac) const noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find(members_, mac, [](const auto& entry) { return entry.second.mac; });
  return found != members_.end() ? found->first : PeerId::none;
}

Registry::Lease Registry::watch_departures(std::function<void()> tell) {
  std::unique_lock lock(mutex_);
  const auto place = watchers_.insert(watchers_.end(), std::move(tell));
  lock.unlock();
  return {this, [this, place](void*) {
            const std::scoped_lock again(mutex_);
            watchers_.erase(place);
          }};
}

Registry::Lease Registry::listen(Port port) {
  std::unique_lock lock(mutex_);
  if (!ports_.contains(port)) {
    const std::string name = fmt::format("{}-{}", port.for_datagrams ? "udp" : "tcp", port.number);
    std::unique_ptr<Names::Held> held = address_is_taken_ ? nullptr : names_.take(name);
    if (!held && are_automatic_ && names_.call_holder(name).answer != Names::Call::Answer::nobody)
      return nullptr;
    (held ? directory_.first_listeners : directory_.later_listeners)[byte_of(port)] |= bit_of(port);
    ports_[port].name = std::move(held);
  }
  ++ports_[port].listeners;
  lock.unlock();
  return {this, [this, port](void*) {
            const std::scoped_lock again(mutex_);
            if (--ports_.find(port)->second.listeners != 0) return;
            for (auto* ports : {&directory_.first_listeners, &directory_.later_listeners})
              (*ports)[byte_of(port)] &= static_cast<std::uint8_t>(~bit_of(port));
            ports_.erase(port);
          }};
}

std::optional<IpAddress> Registry::find_listener(Port port, const IpAddress& like) const noexcept {
  const std::scoped_lock lock(mutex_);
  // Every process must come to the same answer: the first listener, or else the lowest address.
  std::optional<IpAddress> lowest;
  for (const auto& [id, member] : members_) {
    const auto has = [&](const Directory::Ports& ports) {
      return (ports[byte_of(port)] & bit_of(port)) != 0;
    };
    const std::optional<IpAddress> address = first_like(member.addresses, like);
    if (address && has(member.directory->first_listeners)) return address;
    if (address && has(member.directory->later_listeners))
      lowest = std::min(*address, lowest.value_or(*address));
  }
  return lowest;
}

void Registry::add(const Peer& peer, std::span<const IpAddress> addresses) {
  const std::scoped_lock lock(mutex_);
  members_.emplace(peer.id,
                   Member{peer.mac, {addresses.begin(), addresses.end()}, &peer.directory});
}

void Registry::remove(PeerId peer) noexcept {
  const std::scoped_lock lock(mutex_);
  members_.erase(peer);
  for (const std::function<void()>& tell : watchers_) tell();
}

}  // namespace manaq::softnic
