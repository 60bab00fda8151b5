#include "manaq/device.hpp"

#include <algorithm>

#include "api/renewable.hpp"
#include "driver/objects/context.hpp"
#include "driver/objects/device.hpp"
#include "driver/uverbs/control_plane.hpp"

namespace manaq {

std::shared_ptr<driver::Device> driver_of(const Device& device) noexcept {
  return object_of(device)->current();
}

const Limits& Device::limits() const noexcept { return object().limits(); }

MacAddress Device::mac() const noexcept { return driver_of(*this)->routing().mac(); }

const std::vector<IpAddress>& Device::addresses() const noexcept { return object().addresses(); }

std::vector<std::uint16_t> Device::pkeys() const { return driver_of(*this)->pkeys().values(); }

// NOLINTBEGIN(readability-make-member-function-const): they change the device
void Device::set_pkey(std::uint16_t index, std::uint16_t value) {
  driver_of(*this)->pkeys().set(index, value);
}

void Device::add_neighbour(const IpAddress& peer, const MacAddress& mac) {
  driver_of(*this)->routing().add_neighbour(peer, mac);
}
// NOLINTEND(readability-make-member-function-const)

std::optional<std::chrono::nanoseconds> Device::ping(const IpAddress& peer,
                                                     std::chrono::milliseconds timeout) const {
  return driver_of(*this)->routing().ping(peer, timeout);
}

bool Device::link_up() const noexcept {
  const std::shared_ptr<driver::Device> device = driver_of(*this);
  device->monitor().catch_up();
  return device->monitor().link_up();
}

bool Device::link_is_local() const noexcept { return driver_of(*this)->link_is_local(); }

bool Device::shares_addresses() const noexcept {
  const std::shared_ptr<driver::Device> device = driver_of(*this);
  const bus::LocalLink* link = device->control().local_link();
  return link != nullptr ? link->host_interface().has_value()
                         : driver::uverbs::KernelControlPlane::of(*device) != nullptr;
}

bool Device::address_is_taken() const noexcept {
  const std::shared_ptr<driver::Device> device = driver_of(*this);
  const bus::LocalLink* link = device->control().local_link();
  return link != nullptr && link->address_is_taken();
}

// NOLINTNEXTLINE(readability-make-member-function-const): it ends the device
void Device::give_up(std::string_view reason) noexcept {
  driver_of(*this)->health().give_up(reason);
}

std::optional<Event> Device::next_event() {
  driver_of(*this)->monitor().catch_up();
  return object().events().take();
}

int Device::event_fd() const noexcept { return object().events().fd(); }

Counters Device::counters() const { return driver_of(*this)->control().counters(); }

Context::Context(const Device& device)
    : Handle(std::make_shared<driver::Context>(driver_of(device))) {}

bool Context::wait(std::chrono::milliseconds limit) noexcept {
  using std::chrono::milliseconds;
  return object().wait(std::clamp<milliseconds>(limit, {}, std::chrono::years(1)));  // no overflow
}

int Context::event_fd() const noexcept { return object().wakeup().fd(); }

}  // namespace manaq
