#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

#include "manaq/log_level.hpp"

// The log goes to standard error, through spdlog. The hot path never logs.
namespace manaq::log {

void set_level(LogLevel level);
[[nodiscard]] bool enabled(LogLevel level) noexcept;
void write(LogLevel level, std::string_view line) noexcept;
void format_and_write(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept;

template <class... Args>
void debug(fmt::format_string<Args...> format, Args&&... args) noexcept {
  format_and_write(LogLevel::debug, format, fmt::make_format_args(args...));
}

template <class... Args>
void info(fmt::format_string<Args...> format, Args&&... args) noexcept {
  format_and_write(LogLevel::info, format, fmt::make_format_args(args...));
}

template <class... Args>
void warning(fmt::format_string<Args...> format, Args&&... args) noexcept {
  format_and_write(LogLevel::warning, format, fmt::make_format_args(args...));
}

// For what is tried again and again: it writes a warning only if the last one was another.
class DistinctWarnings {
 public:
  void write(std::string line) noexcept {
    if (line != last_) log::write(LogLevel::warning, last_ = std::move(line));
  }
  void forget() noexcept { last_.clear(); }

 private:
  std::string last_;
};

}  // namespace manaq::log
