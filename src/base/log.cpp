#include "base/log.hpp"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>

#include "base/shortage.hpp"

namespace manaq::log {
namespace {

spdlog::level::level_enum to_spdlog(LogLevel level) noexcept {
  switch (level) {
    case LogLevel::debug: return spdlog::level::debug;
    case LogLevel::info: return spdlog::level::info;
    case LogLevel::warning: return spdlog::level::warn;
    case LogLevel::error: return spdlog::level::err;
    case LogLevel::off: break;
  }
  return spdlog::level::off;
}

// Never destroyed: DPDK's threads and static handles may log while the process exits.
spdlog::logger* make_logger(const char* pattern) {
  auto* made = new spdlog::logger("manaq", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  made->set_pattern(pattern, spdlog::pattern_time_type::utc);
  made->set_level(spdlog::level::trace);
  return made;
}

// Standard error may be redirected at any time, so each line looks at where it goes.
spdlog::logger& logger() {
  static spdlog::logger* const kPlain = make_logger("%n: %l: %v");
  static spdlog::logger* const kTimed = make_logger("%Y-%m-%dT%H:%M:%S.%fZ %n: %l: %v");
  const int before = errno;
  const bool is_terminal = isatty(STDERR_FILENO) != 0;
  errno = before;
  return is_terminal ? *kPlain : *kTimed;
}

constinit std::atomic<LogLevel> least_level = LogLevel::warning;

}  // namespace

void set_level(LogLevel level) { least_level.store(level, std::memory_order_relaxed); }

bool enabled(LogLevel level) noexcept {
  return level >= least_level.load(std::memory_order_relaxed);
}

void write(LogLevel level, std::string_view line) noexcept {
  if (!enabled(level)) return;
  const FileSizeSignalDropped dropped;
  logger().log(to_spdlog(level), spdlog::string_view_t(line.data(), line.size()));
}

void format_and_write(LogLevel level, fmt::string_view format, fmt::format_args args) noexcept {
  if (!enabled(level)) return;
  try {
    write(level, fmt::vformat(format, args));
  } catch (const std::exception&) {
    write(level, {format.data(), format.size()});
  }
}

}  // namespace manaq::log
