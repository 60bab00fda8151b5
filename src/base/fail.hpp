#pragma once

#include <fmt/core.h>

#include <string>

#include "manaq/error.hpp"

namespace manaq {

// Throws the error that `errno` holds.
[[noreturn]] void fail_with_errno(const std::string& action, const std::string& remedy = {});

// Throws for a caller's mistake.
[[noreturn]] void fail_invalid(const Error::Text& text);

}  // namespace manaq
