#pragma once

#include <exception>
#include <functional>
#include <string>
#include <string_view>

#include "manaq/error.hpp"

// How every program reports, and ends.
namespace manaq::app {

enum class Exit : int { success = 0, failed_run = 1, bad_usage = 2 };

// A line of a server's log. As in the library's, the time comes first, unless a terminal shows it.
// It does not throw if the log's reader has gone.
void log_line(std::string_view program, std::string_view text);

// Throws for bad usage or configuration.
[[noreturn]] void refuse(const Error::Text& text);
// Throws for a run that failed with the error that `errno` holds.
[[noreturn]] void fail_system_call(const std::string& action, const std::string& remedy = {});

[[nodiscard]] Exit exit_for(const std::exception& failure) noexcept;

// Runs `body`, reports what it throws on standard error, and returns the status for `main`.
int run_program(std::string_view name, const std::function<Exit()>& body) noexcept;

}  // namespace manaq::app
