#include "verbs/discovery/redirection.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <filesystem>
#include <optional>
#include <string_view>

#include "base/log.hpp"
#include "base/shortage.hpp"
#include "verbs/discovery/tree.hpp"
#include "verbs/libc.hpp"
#include "verbs/sanitizers.hpp"

namespace manaq::verbs::sysfs {
namespace {

constexpr std::array<std::string_view, 3> kNodes{"manaq0", "rdma_cm", "uverbs0"};

// Takes the first name off a path. It is empty at the end.
std::string_view take_name(std::string_view& path) noexcept {
  for (;;) {
    path.remove_prefix(std::min(path.find_first_not_of('/'), path.size()));
    const std::string_view name = path.substr(0, path.find('/'));
    path.remove_prefix(name.size());
    if (name != ".") return name;
  }
}

std::string_view last_name(std::string_view path) noexcept {
  return path.substr(path.rfind('/') + 1);
}

bool is_node_name(std::string_view name) noexcept { return std::ranges::count(kNodes, name) != 0; }

bool is_node(std::string_view path) noexcept {
  return take_name(path) == "dev" && take_name(path) == "infiniband" &&
         is_node_name(take_name(path)) && path.empty();
}

// The host's own devices are not listed, but their paths still lead to them.
bool is_of_device(std::string_view path) noexcept {
  const std::string_view top = take_name(path);
  if (top != "dev") {
    if (top != "sys") return false;
    const std::string_view view = take_name(path);
    if (view != "class" && (view != "devices" || take_name(path) != "virtual")) return false;
  }
  const std::string_view kind = take_name(path);
  const std::string_view name = take_name(path);
  if (top == "dev") return kind == "infiniband" && (name.empty() || is_node_name(name));
  if (kind == "infiniband") return name.empty() || name == "manaq0";
  return kind == "infiniband_verbs" && (name.empty() || name == "uverbs0" || name == "abi_version");
}

bool enters_live_folder(std::string_view path, Use use) noexcept {
  while (!path.empty()) {
    if (is_live_folder(take_name(path)) && (use != Use::inspects || !path.empty())) return true;
  }
  return false;
}

// A number may be that of an entry in a live folder.
bool may_read_live_file(std::string_view path, Use use) noexcept {
  const std::string_view name = last_name(path);
  const bool is_number = !name.empty() && name.find_first_not_of("0123456789") == name.npos;
  return (use == Use::reads || use == Use::writes) && (is_number || is_live_file(name));
}

// Empty if it is unknown or too long.
std::string_view real_path_of(int folder, std::span<char> buffer) noexcept {
  std::array<char, 32> link{"/proc/self/cwd"};
  if (folder != AT_FDCWD) *fmt::format_to(link.data(), "/proc/self/fd/{}", folder) = '\0';
  const long length =
      libc::kernel(SYS_readlinkat, AT_FDCWD, link.data(), buffer.data(), buffer.size());
  return {buffer.data(), length > 0 && length < std::ssize(buffer) ? std::size_t(length) : 0};
}

Descriptor memory_file_with(std::string_view text) {
  const FileSizeSignalDropped only_fails;
  Descriptor file(memfd_create("manaq-sysfs", MFD_CLOEXEC));
  if (!file || write(file.get(), text.data(), text.size()) != std::ssize(text))
    throw std::system_error(errno, std::generic_category(), "cannot make a file in memory");
  return file;
}

int report(int number, const char* cause) noexcept {
  static constinit std::atomic<bool> is_reported = false;
  if (!is_reported.exchange(true)) log::warning("cannot show manaq0 in sysfs: {}", cause);
  return number;
}

}  // namespace

Redirection::Redirection(int folder, const char* path, Use use) noexcept : given_(path) {
  // The headers promise the compiler that it is not null, and some callers break that.
  const char* const volatile maybe_null = path;
  // With `--device kernel` the library itself looks for the host's devices.
  if (maybe_null == nullptr || in_library != 0) return;
  const std::string_view given = path;
  const int before = errno;

  // A relative path from inside a tree works as it is, unless it leads to what is live.
  std::array<char, 512> buffer;  // NOLINT(*-member-init): the kernel fills it
  std::optional<std::string_view> start;
  if (given.starts_with('/')) {
    if (is_of_device(given)) start = "";
  } else if (enters_live_folder(given, use) || may_read_live_file(given, use)) {
    start = path_in_tree(real_path_of(folder, buffer));
  }

  if (start) {
    const Uncancellable uncancellable;
    const InLibrary unwrapped;
    try {
      lead_into_tree(fmt::format("{}/{}", *start, given), use);
    } catch (const std::system_error& error) {
      error_ = report(error.code().value(), error.what());
    } catch (const std::exception& error) {
      error_ = report(ENOMEM, error.what());
    }
  }
  errno = before;
}

Redirection::~Redirection() {
  if (!live_file_) return;
  const Uncancellable uncancellable;
  const int before = errno;
  live_file_ = {};
  errno = before;
}

void Redirection::lead_into_tree(const std::string& path, Use use) {
  if (is_node(path)) {
    instead_ = "/dev/null";
    return;
  }
  if (use == Use::writes) {
    error_ = EACCES;
    return;
  }
  std::optional<LiveFiles> live;
  if (enters_live_folder(path, use)) live = query_live_files();
  instead_ = plant_tree(entries_with(live.value_or(LiveFiles{}))) + path;
  if (!may_read_live_file(path, use)) return;

  std::error_code absent;
  const std::filesystem::path real = std::filesystem::canonical(instead_, absent);
  if (absent || !is_regular_file(real)) return;
  if (!live) live = query_live_files();
  const auto found = live->find(std::string(path_in_tree(real.native()).value_or("")));
  if (found == live->end()) return;
  live_file_ = memory_file_with(found->second);
  instead_ = fmt::format("/proc/self/fd/{}", live_file_.get());
}

}  // namespace manaq::verbs::sysfs
