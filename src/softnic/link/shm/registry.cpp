#include "softnic/link/shm/registry.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/addresses.hpp"

namespace manaq::softnic {

PeerId Registry::peer_at(const MacAddress& mac) const noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found =
      std::ranges::find(members_, mac, [](const auto& entry) { return entry.second.mac; });
  return found != members_.end() ? found->first : PeerId::none;
}

PeerId Registry::peer_numbered(std::uint8_t number) const noexcept {
  const std::scoped_lock lock(mutex_);
  for (const auto& [id, member] : members_) {
    if (member.directory->number == number) return id;
  }
  return PeerId::none;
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
    if (!held && needs_own_ports_) {
      if (names_.call_holder(name).answer != Names::Call::Answer::nobody) return nullptr;
      held = names_.take(name);  // it has just left, or is another user
    }
    (held ? directory_.first_listeners : directory_.later_listeners).set(Directory::bit_of(port));
    ports_[port].name = std::move(held);
  }
  ++ports_[port].listeners;
  lock.unlock();
  return {this, [this, port](void*) {
            const std::scoped_lock again(mutex_);
            if (--ports_.find(port)->second.listeners != 0) return;
            directory_.first_listeners.clear(Directory::bit_of(port));
            directory_.later_listeners.clear(Directory::bit_of(port));
            ports_.erase(port);
          }};
}

std::optional<IpAddress> Registry::find_listener(Port port, const IpAddress& like) const noexcept {
  const std::scoped_lock lock(mutex_);
  // Every process must come to the same answer: the first listener, or else the lowest address.
  std::optional<IpAddress> lowest;
  for (const auto& [id, member] : members_) {
    const std::optional<IpAddress> address = first_like(member.addresses, like);
    if (address && member.directory->first_listeners.has(Directory::bit_of(port))) return address;
    if (address && member.directory->later_listeners.has(Directory::bit_of(port)))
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
