#pragma once

#include "manaq/config.hpp"

namespace manaq::settings {

// Holds a configuration that code filled in to the same rules as a file. Throws Error.
void validate(const Config& config);

// `device.addresses`, for a device that has no link to pick them. Throws Error.
[[nodiscard]] std::vector<IpAddress> fixed_addresses(const Config& config);

}  // namespace manaq::settings
