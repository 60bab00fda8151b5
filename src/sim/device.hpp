#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "base/clock.hpp"
#include "bus/pages.hpp"
#include "manaq/config.hpp"
#include "manaq/device.hpp"
#include "sim/network.hpp"

namespace manaq::softnic {
class Function;
}

namespace manaq::sim {

// Gives out memory at the same addresses in every run, since frames carry those.
class AddressSpace {
 public:
  // Throws Error.
  [[nodiscard]] bus::Pages allocate(std::size_t bytes);
  [[nodiscard]] static bool holds(std::span<const std::byte> pages) noexcept;

 private:
  std::uintptr_t used_ = 0;
};

// What a device shares with its host, which it may outlive in a program's buffer.
struct DeviceState {
  Time now{};
  bool has_power = true;
  std::vector<Frame> sent = {};
  std::shared_ptr<AddressSpace> memory = {};
};

// It has no thread, and runs only when it is called.
struct SimulatedDevice {
  Device device;
  softnic::Function* function;
};

// Throws Error.
[[nodiscard]] SimulatedDevice open_device(const Config& config,
                                          const std::shared_ptr<DeviceState>& state,
                                          std::uint64_t seed);

}  // namespace manaq::sim
