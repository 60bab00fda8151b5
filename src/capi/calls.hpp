// What every call from C needs: its arguments checked, and no exception let out.
#pragma once

#include <concepts>
#include <limits>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/uncancellable.hpp"
#include "manaq/manaq.h"

namespace manaq::capi {

struct Failure {
  int error;         // a negative errno
  const char* text;  // the exception's own
};

// Only while an exception is being handled.
[[nodiscard]] Failure current_failure() noexcept;
// Keeps that exception's text for manaq_last_error, and returns its code.
int record_failure() noexcept;

// Cuts a text that is too long, between two characters, and ends it with a zero.
void copy_text(std::string_view text, std::span<char> to) noexcept;

// In C, an enum can hold any number. C++ may not read such a one as the enum.
template <class Enum>
[[nodiscard]] int number_in(const Enum& value) noexcept {
  static_assert(sizeof value == sizeof(int));
  return load<int>(bytes_of(value).data());
}

// Names a call in the errors about its arguments.
class Call {
 public:
  explicit Call(const char* action) noexcept : action_(action) {}

  [[noreturn]] void refuse(const std::string& cause) const {
    fail_invalid({.action = action_, .cause = cause});
  }

  template <class Object>
  Object& given(Object* pointer, std::string_view name) const {
    if (pointer == nullptr) refuse(fmt::format("`{}` is NULL", name));
    return *pointer;
  }
  const char* text(const char* pointer, std::string_view name) const {
    return &given(pointer, name);
  }

  // An option for which 0 is the default, and MANAQ_ZERO is 0.
  template <std::unsigned_integral Number>
  [[nodiscard]] std::optional<Number> option(int value, std::string_view name) const {
    if (value == 0) return std::nullopt;
    if (value == MANAQ_ZERO) return Number{0};
    if (value < 0 || static_cast<unsigned>(value) > std::numeric_limits<Number>::max())
      refuse(fmt::format("`{}` is {}, which is out of range", name, value));
    return static_cast<Number>(value);
  }

  [[nodiscard]] std::optional<ibv_mtu> path_mtu(const ibv_mtu& mtu) const {
    const auto number = number_in(mtu);
    if (number == 0) return std::nullopt;
    if (number < IBV_MTU_256 || number > IBV_MTU_4096)
      refuse(fmt::format("`path_mtu` is {}, which is no ibv_mtu, such as IBV_MTU_1024", number));
    return mtu;
  }

 private:
  const char* action_;
};

// Returns 0, or the code of what `step` throws.
template <std::invocable<const Call&> Step>
int attempt(const char* action, const Step& step) noexcept {
  const Uncancellable uncancellable;
  try {
    step(Call(action));
    return 0;
  } catch (...) {
    return record_failure();
  }
}

// The same for a step that returns a new handle's contents.
template <class Handle, std::invocable<const Call&> Step>
int create(const char* action, Handle** handle, const Step& step) noexcept {
  return attempt(action, [&](const Call& call) {
    if (handle == nullptr) call.refuse("the place for the new handle is NULL");
    *handle = nullptr;
    *handle = std::make_unique<Handle>(step(call)).release();
  });
}

template <class Handle>
void destroy(Handle* handle) noexcept {
  const Uncancellable uncancellable;
  std::default_delete<Handle>()(handle);
}

template <class Options>
[[nodiscard]] Options or_defaults(const Options* options) noexcept {
  return options != nullptr ? *options : Options{};
}

}  // namespace manaq::capi
