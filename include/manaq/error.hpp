#pragma once

#include <stdexcept>
#include <string>
#include <system_error>

namespace manaq {

/// The one exception that manaq throws. Only the control path throws it: posting and polling
/// return counts and statuses.
///
/// `what()` reads "cannot ACTION: CAUSE", with the remedy, if there is one, on a second line.
class Error : public std::runtime_error {
 public:
  struct Text {
    std::string action;
    std::string cause;
    std::string remedy = {};
  };

  Error(std::errc code, const Text& text);

  /// `invalid_argument` stands for bad usage or configuration, and `operation_not_supported` for
  /// something that the device lacks.
  [[nodiscard]] std::errc code() const noexcept { return code_; }

 private:
  std::errc code_;
};

}  // namespace manaq
