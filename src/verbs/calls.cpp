#include "verbs/calls.hpp"

#include <new>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "verbs/sanitizers.hpp"

namespace manaq::verbs {
namespace {

class QuietError : public Error {
 public:
  using Error::Error;
};

bool is_quiet(const Error& error) noexcept {
  return error.code() == std::errc::operation_not_supported ||
         dynamic_cast<const QuietError*>(&error) != nullptr;
}

int number_of(const std::function<void()>& body) noexcept {
  const Uncancellable uncancellable;
  try {
    body();
    return 0;
  } catch (const Error& error) {
    log::write(is_quiet(error) ? LogLevel::info : LogLevel::warning, error.what());
    return static_cast<int>(error.code());
  } catch (const std::bad_alloc&) {
    return ENOMEM;
  } catch (const std::exception& error) {
    log::write(LogLevel::warning, error.what());
    return EIO;
  }
}

}  // namespace

void ProcessTag::require_own() const {
  if (is_inherited())
    refuse_quietly(std::errc::io_error, "use an object",
                   "it belongs to the parent of this process");
}

void refuse(std::errc code, const std::string& action, const std::string& cause) {
  throw Error(code, {.action = action, .cause = cause});
}

void refuse_quietly(std::errc code, const std::string& action, const std::string& cause) {
  throw QuietError(code, {.action = action, .cause = cause});
}

void require(bool holds, const char* action, const char* cause) {
  if (!holds) refuse(std::errc::invalid_argument, action, cause);
}

void require_support(bool holds, const char* action, const char* feature) {
  if (!holds)
    refuse(std::errc::operation_not_supported, action, fmt::format("the device lacks {}", feature));
}

int number_on_error(const std::function<void()>& body) noexcept {
  const int before = errno;
  enter_library();
  const int number = number_of(body);
  leave_library();
  errno = number != 0 ? number : before;
  return number;
}

}  // namespace manaq::verbs
