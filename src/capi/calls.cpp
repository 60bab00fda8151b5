#include "capi/calls.hpp"

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <cstring>
#include <new>

#include "base/bytes.hpp"
#include "manaq/requests.hpp"
#include "manaq/version.hpp"

namespace manaq::capi {
namespace {

// No strings: a C program's atexit handlers run after those of its thread are destroyed.
thread_local std::array<char, 4096> last_error;
thread_local std::array<char, 512> last_completion;

}  // namespace

Failure current_failure() noexcept {
  try {
    throw;
  } catch (const Error& error) {
    return {raw(error.code()) > 0 ? -raw(error.code()) : -EIO, error.what()};
  } catch (const std::bad_alloc&) {
    return {-ENOMEM, "cannot allocate memory: the process has no more"};
  } catch (const std::exception& error) {
    return {-EIO, error.what()};
  } catch (...) {
    return {-EIO, "cannot go on: the cause is unknown"};
  }
}

int record_failure() noexcept {
  const Failure failure = current_failure();
  copy_text(failure.text, last_error);
  return failure.error;
}

void copy_text(std::string_view text, std::span<char> to) noexcept {
  const auto continues_character = [](char byte) { return (byte & 0xC0) == 0x80; };
  std::size_t length = std::min(text.size(), to.size() - 1);
  while (length != 0 && length < text.size() && continues_character(text[length])) --length;
  to[text.copy(to.data(), length)] = '\0';
}

}  // namespace manaq::capi

// NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): each views a whole literal
const char* manaq_version() { return manaq::version().data(); }

const char* manaq_post_status_str(int status) {
  const bool fits = status >= 0 && status <= UINT8_MAX;
  return describe(static_cast<manaq::PostStatus>(fits ? status : UINT8_MAX)).data();
}
// NOLINTEND(bugprone-suspicious-stringview-data-usage)

const char* manaq_strerror(int error) {
  const char* text = error <= 0 && error != INT_MIN ? strerrordesc_np(-error) : nullptr;
  return text != nullptr ? text : "Unknown error";
}

const char* manaq_last_error() { return manaq::capi::last_error.data(); }

const char* manaq_wc_str(const ibv_wc* completion) {
  try {
    manaq::capi::copy_text(manaq::describe(*completion), manaq::capi::last_completion);
    return manaq::capi::last_completion.data();
  } catch (const std::bad_alloc&) {
    return ibv_wc_status_str(completion->status);
  }
}
