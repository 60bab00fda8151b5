#include <cerrno>

#include "base/fail.hpp"

namespace manaq {
namespace {

std::string compose(const Error::Text& text) {
  std::string message = fmt::format("cannot {}: {}", text.action, text.cause);
  if (!text.remedy.empty()) message += "\n  remedy: " + text.remedy;
  return message;
}

}  // namespace

Error::Error(std::errc code, const Text& text) : std::runtime_error(compose(text)), code_(code) {}

void fail_with_errno(const std::string& action, const std::string& remedy) {
  const int number = errno;
  throw Error(
      std::errc{number},
      {.action = action, .cause = std::generic_category().message(number), .remedy = remedy});
}

void fail_invalid(const Error::Text& text) { throw Error(std::errc::invalid_argument, text); }

}  // namespace manaq
