#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/shell/words.hpp"
#include "common/program.hpp"
#include "manaq/config.hpp"

namespace manaq::cli {

struct ShellOptions {
  std::vector<Words> commands = {};  // they come first
  std::optional<std::string> script = {};
  bool interactive = false;  // standard input is read after the script too
  bool json = false;
  bool outlasts_input = false;  // traffic then runs until a signal
};

// Opens the device, and runs commands until they end. The calling thread becomes the first worker.
[[nodiscard]] app::Exit run_shell(Config config, const ShellOptions& options);

}  // namespace manaq::cli
