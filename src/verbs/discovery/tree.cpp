#include "verbs/discovery/tree.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <filesystem>
#include <functional>
#include <system_error>

#include "base/descriptor.hpp"
#include "base/shortage.hpp"

namespace manaq::verbs::sysfs {
namespace {

namespace fs = std::filesystem;

// A tree is BASE/manaq-sysfs-UID/HASH.
constexpr std::string_view kPrivateFolder = "/manaq-sysfs-";

// Anyone may have made it first, and could then choose what the program reads and opens.
bool is_private(const std::string& folder) noexcept {
  struct stat status{};
  return lstat(folder.c_str(), &status) == 0 && S_ISDIR(status.st_mode) &&
         status.st_uid == geteuid() && (status.st_mode & ALLPERMS) == S_IRWXU;
}

std::string private_folder() {
  for (const char* base : std::initializer_list<const char*>{
           secure_getenv("XDG_RUNTIME_DIR"), secure_getenv("TMPDIR"), "/tmp", "/dev/shm"}) {
    if (base == nullptr || *base != '/') continue;
    std::string folder = fmt::format("{}{}{}", base, kPrivateFolder, geteuid());
    mkdir(folder.c_str(), S_IRWXU);
    if (is_private(folder)) return folder;
  }
  throw std::system_error(ENOENT, std::generic_category(),
                          "there is no room for a private folder; name one in TMPDIR");
}

// Others see all of it or nothing.
void write_whole(const std::string& scratch, const fs::path& path, std::string_view text) {
  const FileSizeSignalDropped only_fails;
  std::string draft = scratch + "/draft-XXXXXX";
  const Descriptor file(mkostemp(draft.data(), O_CLOEXEC));
  if (file && write(file.get(), text.data(), text.size()) == std::ssize(text) &&
      fchmod(file.get(), S_IRUSR | S_IRGRP | S_IROTH) == 0 &&
      rename(draft.c_str(), path.c_str()) == 0)
    return;
  const int error = errno;
  if (file) unlink(draft.c_str());
  throw std::system_error(error, std::generic_category(), "cannot write " + path.string());
}

}  // namespace

// It looks at every entry each time, since a cleaner of /tmp may have taken any.
std::string plant_tree(std::span<const Entry> entries) {
  std::string all;
  for (const Entry& entry : entries)
    all += fmt::format("{} {} {}\n", entry.path, int(entry.kind), entry.text);
  const std::string folder = private_folder();
  std::string root = fmt::format("{}/{:016x}", folder, std::hash<std::string>{}(all));

  for (const Entry& entry : entries) {
    const fs::path path = root + entry.path;
    if (fs::exists(fs::symlink_status(path))) continue;
    fs::create_directories(entry.kind == Entry::Kind::folder ? path : path.parent_path());
    if (entry.kind == Entry::Kind::file) write_whole(folder, path, entry.text);
    if (entry.kind == Entry::Kind::link && symlink(entry.text.c_str(), path.c_str()) != 0 &&
        errno != EEXIST)
      throw std::system_error(errno, std::generic_category(), "cannot make " + path.string());
  }
  return root;
}

std::optional<std::string_view> path_in_tree(std::string_view real) noexcept {
  std::size_t at = real.rfind(kPrivateFolder);
  for (int name = 0; name < 2 && at != std::string_view::npos; ++name) at = real.find('/', at + 1);
  return at != std::string_view::npos ? std::optional(real.substr(at)) : std::nullopt;
}

}  // namespace manaq::verbs::sysfs
