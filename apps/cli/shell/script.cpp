#include "cli/shell/script.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <utility>

#include "common/program.hpp"

namespace manaq::cli {
namespace {

constexpr std::size_t kLongestLine = 64 << 10;

}  // namespace

Script::Script(const std::string& path)
    : name_(path), file_(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK)) {
  if (file_) return;
  app::refuse(
      {.action = "read the script " + path, .cause = std::generic_category().message(errno)});
}

std::string Script::place() const { return fmt::format("{}:{}", name_, line_); }

std::optional<std::string> Script::next_line(const Await& await) {
  for (;;) {
    if (!buffer_.empty() && std::exchange(after_return_, false) && buffer_.front() == '\n')
      buffer_.erase(0, 1);
    if (ended()) return std::nullopt;
    const std::size_t end = buffer_.find_first_of("\r\n");
    if (end == std::string::npos && !exhausted_ && buffer_.size() <= kLongestLine) {
      if (!await(descriptor())) return std::nullopt;
      fill();
      continue;
    }
    std::string line = buffer_.substr(0, end);
    after_return_ = end != std::string::npos && buffer_[end] == '\r';
    buffer_.erase(0, line.size() + 1);
    ++line_;
    if (line.find('\0') != std::string::npos || line.starts_with("\xFF\xFE") ||
        line.starts_with("\xFE\xFF")) {
      app::refuse({"read " + name_, "it is UTF-16, or not text at all", "save it as UTF-8"});
    }
    if (line.size() > kLongestLine) app::refuse({"read " + name_, "a line is longer than 64 KiB"});
    return line;
  }
}

void Script::fill() {
  std::array<char, 4096> block{};
  const ssize_t got = read(descriptor(), block.data(), block.size());
  if (got < 0 && errno != EINTR && errno != EAGAIN) app::fail_system_call("read " + name_);
  exhausted_ = got == 0;
  if (got > 0) buffer_.append(block.data(), got);
}

}  // namespace manaq::cli
