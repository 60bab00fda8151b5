// What the process has open, to compare before and after an input.
#pragma once

#include <cstddef>

namespace manaq::fuzz {

[[nodiscard]] std::ptrdiff_t open_descriptors();
// Of files from memfd_create(2).
[[nodiscard]] std::ptrdiff_t shared_mappings();

}  // namespace manaq::fuzz
