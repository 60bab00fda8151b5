#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <string>

#include "common/descriptor.hpp"

namespace manaq::cli {

// Waits until a descriptor is readable, and polls for events meanwhile. False for a signal.
using Await = std::function<bool(int descriptor)>;

// Commands from a file or a pipe.
class Script {
 public:
  // Standard input.
  Script() = default;
  // Throws Error.
  explicit Script(const std::string& path);

  // None at the end, and if a signal comes first. Throws Error.
  [[nodiscard]] std::optional<std::string> next_line(const Await& await);
  [[nodiscard]] bool ended() const noexcept { return exhausted_ && buffer_.empty(); }
  // Of the latest line, as in "setup.cli:7".
  [[nodiscard]] std::string place() const;

 private:
  [[nodiscard]] int descriptor() const noexcept { return file_ ? file_.get() : STDIN_FILENO; }
  void fill();

  std::string name_ = "stdin";
  app::Descriptor file_;  // none for standard input
  bool exhausted_ = false;
  bool after_return_ = false;  // so a line feed that comes next ends no line
  std::size_t line_ = 0;
  std::string buffer_;
};

}  // namespace manaq::cli
