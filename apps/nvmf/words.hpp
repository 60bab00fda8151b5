// Values as users write them, on the command line and in an exports file.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "manaq/queue_pair.hpp"

namespace manaq::storage {

// These throw BadValue. A size is as `parse_size` has it.
[[nodiscard]] std::uint64_t read_size(std::string_view text);
// The same, but not 0.
[[nodiscard]] std::uint64_t read_capacity(std::string_view text);
// "no", "preferred" or "required".
[[nodiscard]] Want read_want(std::string_view text);

// "64 MiB", "1.5 GiB".
[[nodiscard]] std::string size_text(std::uint64_t bytes);

}  // namespace manaq::storage
