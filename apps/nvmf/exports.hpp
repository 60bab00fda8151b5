#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "manaq/nvmf_target.hpp"

namespace manaq::storage {

// "512", "64MiB", "2T". Units are powers of 1,024. Throws BadValue.
[[nodiscard]] std::uint64_t read_size(std::string_view text);
// The same, but not 0.
[[nodiscard]] std::uint64_t read_capacity(std::string_view text);
// "64 MiB", "1.5 GiB".
[[nodiscard]] std::string size_text(std::uint64_t bytes);

// Reads a file of [[subsystem]] tables. Throws Error, with the line.
[[nodiscard]] std::vector<nvmf::SubsystemConfig> load_exports(const std::string& path);

}  // namespace manaq::storage
