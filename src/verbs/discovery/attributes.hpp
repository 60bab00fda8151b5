#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <vector>

// What Linux would show of the device in sysfs and /dev. Paths are absolute.
namespace manaq::verbs::sysfs {

struct Entry {
  enum class Kind : std::uint8_t { folder, file, link };

  std::string path;
  Kind kind = Kind::file;
  std::string text;  // a file's contents, or a link's target
};

// Contents by path.
using LiveFiles = std::map<std::string, std::string>;

// Whether a file or folder of this name is one that only the open device can give.
[[nodiscard]] bool is_live_file(std::string_view name) noexcept;
[[nodiscard]] bool is_live_folder(std::string_view name) noexcept;

// Opens the device. Throws std::system_error.
[[nodiscard]] LiveFiles query_live_files();

// All but the folders that the paths imply. Live files are empty here, and live folders hold only
// those of `live`.
[[nodiscard]] std::vector<Entry> entries_with(const LiveFiles& live);

}  // namespace manaq::verbs::sysfs
