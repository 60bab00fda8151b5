#pragma once

#include <cerrno>
#include <string>
#include <system_error>

#include "manaq/error.hpp"

namespace manaq::nbd {

// For what `errno` holds.
[[nodiscard]] inline Error system_error(const std::string& action) {
  const int number = errno;
  return {std::errc{number}, {.action = action, .cause = std::generic_category().message(number)}};
}

}  // namespace manaq::nbd
