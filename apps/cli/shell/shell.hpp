#pragma once

#include "cli/shell/interpreter.hpp"
#include "common/program.hpp"
#include "manaq/config.hpp"

namespace manaq::cli {

// Opens the device, and runs commands until they end. The calling thread becomes the first worker.
[[nodiscard]] app::Exit run_shell(Config config, const ShellOptions& options);

}  // namespace manaq::cli
