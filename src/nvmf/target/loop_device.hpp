// Block devices as sysfs shows them, and the files behind loop devices.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "base/descriptor.hpp"

namespace manaq::nvmf::target {

[[nodiscard]] std::filesystem::path sysfs_folder_of(dev_t block_device);
// Its first line, with no spaces at the end. Empty if there is no such file.
[[nodiscard]] std::string trimmed_line(const std::filesystem::path& file);

struct LoopDevice {
  // Nothing unless that folder in sysfs is a whole loop device's, and it has a file.
  [[nodiscard]] static std::optional<LoopDevice> at(const std::filesystem::path& folder);
  [[nodiscard]] static std::vector<LoopDevice> all();

  [[nodiscard]] bool shows(int descriptor) const noexcept;
  // It stays closed if the file has been deleted, or its path leads elsewhere in this process.
  [[nodiscard]] Descriptor open_file(int flags) const;

  std::filesystem::path node;  // in /dev
  std::filesystem::path path;  // of its file
  std::uint64_t offset = 0;
  std::uint64_t bytes = 0;
  dev_t file_system = 0;
  ino_t inode = 0;
};

}  // namespace manaq::nvmf::target
