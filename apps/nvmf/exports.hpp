#pragma once

#include <string>
#include <vector>

#include "manaq/nvmf_target.hpp"

namespace manaq::storage {

// Reads a file of [[subsystem]] tables. Throws Error, with the line.
[[nodiscard]] std::vector<nvmf::SubsystemConfig> load_exports(const std::string& path);

}  // namespace manaq::storage
