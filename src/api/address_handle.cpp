#include "manaq/address_handle.hpp"

#include "base/fail.hpp"
#include "driver/objects/address_handle.hpp"

namespace manaq {
namespace {

std::shared_ptr<driver::AddressHandle> make_handle(const std::shared_ptr<driver::Device>& device,
                                                   const ibv_ah_attr& attributes) {
  device->require_datagrams("create an address handle");
  return std::make_shared<driver::AddressHandle>(device, device->routing().resolve(attributes));
}

}  // namespace

AddressHandle::AddressHandle(const Device& device, const ibv_ah_attr& attributes)
    : Handle(make_handle(driver_of(device), attributes)), vector_(object().vector()) {}

AddressHandle::AddressHandle(const Device& device, const IpAddress& peer)
    : AddressHandle(device, driver_of(device)->routing().attributes_for(peer)) {}

AddressHandle AddressHandle::to_sender(const Device& device,
                                       std::span<const std::byte, kGrhBytes> grh) {
  return {device, way_to_sender(device, grh)};
}

ibv_ah_attr AddressHandle::way_to_sender(const Device& device,
                                         std::span<const std::byte, kGrhBytes> grh) {
  const std::optional<queues::Path> path = driver::way_back(grh);
  if (!path) {
    fail_invalid({.action = "find the sender of a datagram",
                  .cause = "the buffer starts with no IP header"});
  }
  return driver_of(device)->routing().attributes_for(*path);
}

}  // namespace manaq
