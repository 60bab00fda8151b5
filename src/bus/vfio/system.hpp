#pragma once

#include <string>

namespace manaq::bus::vfio {

// Throws the error that `errno` holds. The kernel's EINVAL is no mistake of the user's, so it does
// not become `invalid_argument`.
[[noreturn]] void fail_in_kernel(const std::string& action, const std::string& remedy = {});

}  // namespace manaq::bus::vfio
