#include "softnic/server/control_fifo.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <cerrno>
#include <climits>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "config/value.hpp"
#include "softnic/server/own_file.hpp"

namespace manaq::softnic {
namespace {

constexpr std::array<std::string_view, 5> kActionNames{"suspend", "resume", "reset", "remove",
                                                       "add"};
static_assert(kActionNames.size() == raw(HostAction::add) + 1);
constexpr std::size_t kLongestLine = 64;

void remove_stale_fifo(const std::string& path, const std::string& action) {
  struct stat file{};
  if (lstat(path.c_str(), &file) != 0) return;
  if (!S_ISFIFO(file.st_mode)) {
    fail_invalid({.action = action,
                  .cause = "it exists, and is not a FIFO",
                  .remedy = "choose another path"});
  }
  if (Descriptor(open(path.c_str(), O_WRONLY | O_NONBLOCK | O_CLOEXEC))) {
    throw Error(std::errc::address_in_use, {.action = action,
                                            .cause = "another program reads it",
                                            .remedy = "stop that one, or choose another path"});
  }
  if (errno != ENXIO || unlink(path.c_str()) != 0) fail_with_errno(action, "remove the old FIFO");
}

}  // namespace

std::string_view name_of(HostAction action) noexcept { return kActionNames[raw(action)]; }

ControlFifo::ControlFifo(std::string path) : path_(std::move(path)) {
  const std::string action = fmt::format("create the FIFO {}", path_);
  remove_stale_fifo(path_, action);
  if (mkfifo(path_.c_str(), S_IRUSR | S_IWUSR) != 0)
    fail_with_errno(action, "choose a path in a folder that you can write to");
  // As a writer too, so that it does not read as ended between two others.
  fifo_ = Descriptor(open(path_.c_str(), O_RDWR | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC));
  if (!fifo_ || fstat(get(), &file_) != 0) fail_with_errno(action);
  if (S_ISFIFO(file_.st_mode) && file_.st_uid == geteuid()) return;
  throw Error(std::errc::permission_denied, {.action = action,
                                             .cause = "another file has taken its place",
                                             .remedy = "choose a folder of your own"});
}

ControlFifo::~ControlFifo() { remove_own_file(path_, file_); }

std::vector<HostAction> ControlFifo::read() {
  std::array<char, PIPE_BUF> text{};
  const ssize_t length = ::read(get(), text.data(), text.size());
  std::vector<HostAction> actions;
  for (const char letter : std::span(text).first(std::max<ssize_t>(length, 0))) {
    if (letter != '\n') {
      const auto byte = static_cast<unsigned char>(letter);
      const char shown = std::isprint(byte) != 0 ? letter : '?';
      if (line_.size() < kLongestLine) line_ += std::isspace(byte) != 0 ? ' ' : shown;
      continue;
    }
    const std::string word = settings::fold(std::exchange(line_, {}));
    if (const auto* name = std::ranges::find(kActionNames, word); name != kActionNames.end()) {
      actions.push_back(static_cast<HostAction>(name - kActionNames.begin()));
    } else if (!word.empty()) {
      log::warning("ignored \"{}\" in {}: write one of {}", word, path_,
                   fmt::join(kActionNames, ", "));
    }
  }
  return actions;
}

}  // namespace manaq::softnic
