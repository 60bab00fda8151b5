#pragma once

#include <memory>
#include <utility>

#include "api/renewable.hpp"
#include "driver/gdma/control_plane.hpp"
#include "manaq/device.hpp"

namespace manaq::test {

// It has no resolver, and no telemetry.
inline Device device_on(std::unique_ptr<bus::Bus> bus, const Config& config) {
  return Device(std::make_shared<api::RenewableDevice>(std::make_shared<driver::Device>(
      std::make_unique<driver::GdmaControlPlane>(std::move(bus), config.device), config)));
}

inline driver::GdmaControlPlane& gdma_of(const Device& device) {
  return driver::GdmaControlPlane::of(*driver_of(device));
}

}  // namespace manaq::test
