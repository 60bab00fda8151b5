// Which subsystem or namespace of a new list is one that is already served.
#pragma once

#include <vector>

#include "nvmf/target/subsystem.hpp"

namespace manaq::nvmf::target {

// For each of `configs`, the subsystem that it goes on with, or null. Throws Error if that is
// ambiguous, or if RAM would lose its data by getting another id.
[[nodiscard]] Subsystems predecessors_of(const std::vector<SubsystemConfig>& configs,
                                         const Subsystems& served);

}  // namespace manaq::nvmf::target
