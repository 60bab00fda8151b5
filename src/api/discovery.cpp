#include "manaq/discovery.hpp"

#include "bus/vfio/pins.hpp"
#include "bus/vfio/survey.hpp"
#include "driver/uverbs/survey.hpp"
#include "hw/registers.hpp"

namespace manaq {

std::vector<DeviceInfo> list_devices() {
  std::vector<DeviceInfo> devices{{.name = "soft", .driver = {}, .obstacles = {}}};
  for (const driver::uverbs::KernelDevice& device : driver::uverbs::survey("/")) {
    devices.push_back({.name = "kernel:" + device.name(), .driver = "mana", .obstacles = {}});
    for (const auto& obstacle : device.obstacles)
      devices.back().obstacles.push_back({obstacle.cause, obstacle.remedy});
  }
  const bus::vfio::Survey survey({hw::kPciVendor, hw::kPciDevice}, bus::vfio::Pins::available());
  for (const bus::vfio::PciFunction& function : survey.functions()) {
    devices.push_back(
        {.name = "vfio:" + function.address, .driver = function.driver, .obstacles = {}});
    for (const bus::vfio::Obstacle& obstacle : function.obstacles) {
      devices.back().obstacles.push_back({obstacle.cause, obstacle.remedy});
    }
  }
  return devices;
}

}  // namespace manaq
