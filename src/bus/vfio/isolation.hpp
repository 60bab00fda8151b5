#pragma once

#include <array>
#include <cstdint>
#include <functional>

namespace manaq::bus::vfio {

// EAX to EDX of a leaf.
using CpuidLeaf = std::array<std::uint32_t, 4>;
using Cpuid = std::function<CpuidLeaf(std::uint32_t leaf)>;

// Zeros on a CPU without the instruction.
[[nodiscard]] CpuidLeaf own_cpuid(std::uint32_t leaf) noexcept;

// Whether Hyper-V keeps this VM's memory from devices. Linux: hv_get_isolation_type.
[[nodiscard]] bool is_confidential_vm(const Cpuid& cpuid = own_cpuid);

}  // namespace manaq::bus::vfio
