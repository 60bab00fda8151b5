#include "nvmf/target/loop_device.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <linux/loop.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "base/kernel_files.hpp"

namespace manaq::nvmf::target {

std::filesystem::path sysfs_folder_of(dev_t block_device) {
  return fmt::format("/sys/dev/block/{}:{}", major(block_device), minor(block_device));
}

std::string trimmed_line(const std::filesystem::path& file) {
  std::string line = first_line(file).value_or("");
  return line.erase(line.find_last_not_of(' ') + 1);
}

std::optional<LoopDevice> LoopDevice::at(const std::filesystem::path& folder) {
  const auto number = [&](const char* name) { return number_in(folder / name).value_or(0); };
  std::error_code gone;
  LoopDevice loop{.node = "/dev" / std::filesystem::canonical(folder, gone).filename(),
                  .path = trimmed_line(folder / "loop/backing_file"),
                  .offset = number("loop/offset"),
                  .bytes = number("size") * 512};
  if (loop.path.empty()) return std::nullopt;
  // Only the device knows the inode. A user who may not ask it has to trust the path.
  const Descriptor device(open(loop.node.c_str(), O_RDONLY | O_CLOEXEC));
  loop_info64 status = {};
  struct stat found = {};
  if (device && ioctl(device.get(), LOOP_GET_STATUS64, &status) == 0) {
    loop.file_system = status.lo_device;
    loop.inode = status.lo_inode;
  } else if (stat(loop.path.c_str(), &found) == 0) {
    loop.file_system = found.st_dev;
    loop.inode = found.st_ino;
  }
  return loop;
}

std::vector<LoopDevice> LoopDevice::all() {
  std::vector<LoopDevice> loops;
  std::error_code no_sysfs;
  for (const auto& entry : std::filesystem::directory_iterator("/sys/block", no_sysfs)) {
    if (!entry.path().filename().string().starts_with("loop")) continue;
    if (auto loop = at(entry.path())) loops.push_back(std::move(*loop));
  }
  return loops;
}

bool LoopDevice::shows(int descriptor) const noexcept {
  struct stat found = {};
  return fstat(descriptor, &found) == 0 && found.st_dev == file_system && found.st_ino == inode;
}

Descriptor LoopDevice::open_file(int flags) const {
  Descriptor file(open(path.c_str(), flags | O_CLOEXEC | O_NONBLOCK));
  return file && shows(file.get()) ? std::move(file) : Descriptor();
}

}  // namespace manaq::nvmf::target
