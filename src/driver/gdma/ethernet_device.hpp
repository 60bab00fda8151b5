#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "driver/gdma/function.hpp"
#include "hw/ethernet_commands.hpp"
#include "manaq/config.hpp"

namespace manaq::driver {

// The function's Ethernet device, and the vport that the settings choose. All NICs of a VM are
// vports of one function, and only their MAC addresses tell them apart.
class EthernetDevice : public Registration {
 public:
  // Throws Error if the settings do not fit the device.
  EthernetDevice(Function& function, hw::DeviceId id, const DeviceConfig& config);

  // By index.
  [[nodiscard]] const std::vector<MacAddress>& vport_macs() const noexcept { return macs_; }
  [[nodiscard]] std::uint32_t vport_index() const noexcept { return index_; }
  [[nodiscard]] hw::VportHandle vport() const noexcept { return vport_; }
  [[nodiscard]] const MacAddress& mac() const noexcept { return macs_[index_]; }
  [[nodiscard]] std::uint32_t mtu() const noexcept { return mtu_; }
  // None if the device does not say.
  [[nodiscard]] std::optional<std::uint32_t> query_mbit_s() const;

  // Of the frames that the device has refused to send. Any thread may use these.
  void count_refused_frame() const noexcept { ++refused_frames_; }
  [[nodiscard]] std::uint64_t refused_frames() const noexcept { return refused_frames_; }

 private:
  void choose_vport(std::uint32_t vports, const std::optional<MacAddress>& wanted);
  void choose_mtu(std::uint32_t largest, std::optional<std::uint32_t> wanted);

  std::vector<MacAddress> macs_;
  std::uint32_t index_ = 0;
  hw::VportHandle vport_{};
  std::uint32_t mtu_ = 0;
  mutable std::atomic<std::uint64_t> refused_frames_ = 0;
};

}  // namespace manaq::driver
