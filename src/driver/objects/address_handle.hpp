#pragma once

#include <memory>
#include <utility>

#include "base/immovable.hpp"
#include "driver/objects/device.hpp"

namespace manaq::driver {

// An address vector in DMA memory. The device is told of it only by the sends that name it.
class AddressHandle : Immovable {
 public:
  AddressHandle(std::shared_ptr<Device> device, const queues::Path& path)
      : device_(std::move(device)), slot_(device_->vectors().take(queues::address_vector(path))) {}
  ~AddressHandle() { device_->vectors().give_back(slot_); }

  [[nodiscard]] AddressVector vector() const noexcept { return slot_.address; }
  [[nodiscard]] const Device& device() const noexcept { return *device_; }

 private:
  std::shared_ptr<Device> device_;
  VectorPool::Slot slot_;
};

}  // namespace manaq::driver
