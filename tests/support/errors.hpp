#pragma once

#include <string>
#include <system_error>

#include "manaq/error.hpp"

namespace manaq::test {

// The text of the Error that `action` throws. If it throws none, or one with another code, the
// result says only that, so that a comparison with the expected text fails.
template <class Action>
std::string error_text(const Action& action, std::errc code = std::errc::invalid_argument) {
  try {
    action();
  } catch (const Error& error) {
    if (error.code() == code) return error.what();
    return "(the wrong code: " + std::make_error_code(error.code()).message() + ")";
  }
  return "(no error)";
}

}  // namespace manaq::test
