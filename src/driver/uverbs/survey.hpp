// What /sys and /dev say of the MANA functions that Linux drives. It opens no device.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <system_error>
#include <vector>

namespace manaq::driver::uverbs {

struct KernelDevice {
  struct Obstacle {
    std::errc code;
    std::string cause;
    std::string remedy;
  };

  [[nodiscard]] const std::string& name() const noexcept {
    return interface.empty() ? pci_address : interface;
  }

  std::string pci_address;
  std::string interface = {};  // whose addresses it has: on Azure, the synthetic one
  std::string mac = {};
  std::string rdma_device = {};
  std::filesystem::path node = {};
  std::vector<Obstacle> obstacles = {};  // in the order in which to remove them
};

// By PCI address.
[[nodiscard]] std::vector<KernelDevice> survey(const std::filesystem::path& root);

// `name` is an interface, an RDMA device, or a PCI or MAC address; an empty one takes the first
// device that has no obstacle. Throws Error for an obstacle.
[[nodiscard]] KernelDevice require_device(const std::filesystem::path& root, std::string_view name);

// Why `bytes` more cannot be pinned.
[[nodiscard]] KernelDevice::Obstacle locked_memory_obstacle(const std::filesystem::path& root,
                                                            std::size_t bytes);

}  // namespace manaq::driver::uverbs
