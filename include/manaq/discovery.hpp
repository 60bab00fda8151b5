#pragma once

#include <string>
#include <vector>

namespace manaq {

/// A device of this machine.
struct DeviceInfo {
  /// Something that keeps this process from opening the device. Both texts are for people.
  struct Obstacle {
    std::string cause;
    std::string remedy;
  };

  std::string name;    ///< For `DeviceConfig::name`: "soft", "kernel:eth0", "vfio:7870:00:00.0".
  std::string driver;  ///< The kernel driver that it is bound to, if any.
  /// In the order in which to remove them. Only opening the device shows whether it is in use, and
  /// whether it offers RDMA.
  std::vector<Obstacle> obstacles;
};

/// The software adapter, then each MANA function as the kernel offers it, then each for VFIO. It
/// opens no device and does not start the EAL.
[[nodiscard]] std::vector<DeviceInfo> list_devices();

}  // namespace manaq
