#pragma once

#include <span>
#include <string>

#include "manaq/discovery.hpp"

// Text about this machine, in whole lines.
namespace manaq::cli {

[[nodiscard]] std::string describe_devices(std::span<const DeviceInfo> devices);

// Versions, kernel, CPU, memory, and the PCI facts of each MANA function.
[[nodiscard]] std::string describe_machine(std::span<const DeviceInfo> devices);

// The lines of `dmesg` that name MANA, if this user may read it.
[[nodiscard]] std::string kernel_messages();

}  // namespace manaq::cli
