#include "manaq/device.hpp"

#include <algorithm>

#include "driver/objects/context.hpp"
#include "driver/objects/device.hpp"

namespace manaq {

const Limits& Device::limits() const noexcept { return object().limits(); }

MacAddress Device::mac() const noexcept { return object().routing().mac(); }

const std::vector<IpAddress>& Device::addresses() const noexcept {
  return object().routing().addresses();
}

std::vector<std::uint16_t> Device::pkeys() const { return object().pkeys().values(); }

void Device::set_pkey(std::uint16_t index, std::uint16_t value) {
  object().pkeys().set(index, value);
}

void Device::add_neighbour(const IpAddress& peer, const MacAddress& mac) {
  object().routing().add_neighbour(peer, mac);
}

std::optional<std::chrono::nanoseconds> Device::ping(const IpAddress& peer,
                                                     std::chrono::milliseconds timeout) const {
  return object().routing().ping(peer, timeout);
}

bool Device::link_up() const noexcept {
  object().monitor().catch_up();
  return object().monitor().link_up();
}

bool Device::link_is_local() const noexcept { return object().link_is_local(); }

bool Device::shares_addresses() const noexcept {
  const bus::LocalLink* link = object().control().local_link();
  return link != nullptr && link->host_interface();
}

bool Device::address_is_taken() const noexcept {
  const bus::LocalLink* link = object().control().local_link();
  return link != nullptr && link->address_is_taken();
}

std::optional<Event> Device::next_event() { return object().monitor().next_event(); }

int Device::event_fd() const noexcept { return object().monitor().event_fd(); }

Counters Device::counters() const { return object().control().counters(); }

Context::Context(const Device& device)
    : Handle(std::make_shared<driver::Context>(object_of(device))) {}

bool Context::wait(std::chrono::milliseconds limit) noexcept {
  using std::chrono::milliseconds;
  return object().wait(std::clamp<milliseconds>(limit, {}, std::chrono::years(1)));  // no overflow
}

int Context::event_fd() const noexcept { return object().wakeup().fd(); }

}  // namespace manaq
