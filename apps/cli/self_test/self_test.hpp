#pragma once

#include "common/program.hpp"
#include "manaq/config.hpp"

namespace manaq::cli {

// Walks bring-up and loopback traffic on the configured device, and prints a report fit for a bug.
[[nodiscard]] app::Exit self_test(Config config);

}  // namespace manaq::cli
