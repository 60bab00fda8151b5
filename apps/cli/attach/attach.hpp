#pragma once

#include <sys/types.h>

#include "cli/shell/interpreter.hpp"
#include "common/program.hpp"

// manaq-cli on another process. It opens no device, and starts no EAL.
namespace manaq::cli {

[[nodiscard]] app::Exit run_attached_shell(pid_t id, const ShellOptions& options);
// In Prometheus' text format.
[[nodiscard]] app::Exit print_metrics(pid_t id);

}  // namespace manaq::cli
