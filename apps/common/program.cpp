#include "common/program.hpp"

#include <fmt/chrono.h>
#include <unistd.h>

#include <cerrno>
#include <chrono>
#include <cstdio>

#include "manaq/shortage.hpp"

namespace manaq::app {

void log_line(std::string_view program, std::string_view text) {
  using namespace std::chrono_literals;
  const auto now = std::chrono::system_clock::now().time_since_epoch();
  const std::string time =
      isatty(STDERR_FILENO) != 0
          ? ""
          : fmt::format("{:%FT%T}.{:06}Z ", fmt::gmtime(now / 1s), now % 1s / 1us);
  std::fputs(fmt::format("{}{}: {}\n", time, program, text).c_str(), stderr);
}

void refuse(const Error::Text& text) { throw Error(std::errc::invalid_argument, text); }

void fail_system_call(const std::string& action, const std::string& remedy) {
  const std::errc code{errno};
  const std::string shortage = remedy_for_shortage(code);
  throw Error(std::errc::io_error, {.action = action,
                                    .cause = std::make_error_code(code).message(),
                                    .remedy = shortage.empty() ? remedy : shortage});
}

Exit exit_for(const std::exception& failure) noexcept {
  const auto* error = dynamic_cast<const Error*>(&failure);
  const bool usage = error != nullptr && error->code() == std::errc::invalid_argument;
  return usage ? Exit::bad_usage : Exit::failed_run;
}

int run_program(std::string_view name, const std::function<Exit()>& body) noexcept {
  report_shortages();
  try {
    const Exit status = body();
    if (std::fflush(stdout) != 0 || (status == Exit::success && std::ferror(stdout) != 0))
      fail_system_call("write the results");
    return static_cast<int>(status);
  } catch (const std::exception& failure) {
    std::fprintf(stderr, "%.*s: %s\n", static_cast<int>(name.size()), name.data(),
                 describe(failure).c_str());
    return static_cast<int>(exit_for(failure));
  }
}

}  // namespace manaq::app
