#include "nvmf/target/identity.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <fstream>

#include "base/descriptor.hpp"
#include "base/fail.hpp"

namespace manaq::nvmf::target {
namespace {

std::string first_line(const std::filesystem::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line.erase(line.find_last_not_of(' ') + 1);
}

// A loop device is the part of a file that it shows.
std::string identity_of_loop(const std::filesystem::path& folder) {
  const std::filesystem::path path = first_line(folder / "backing_file");
  const Descriptor file(open(path.c_str(), O_PATH | O_CLOEXEC));
  if (!file) return {};
  return fmt::format("loop {} {} {}", path.filename().string(), birth_of(file.get()),
                     first_line(folder / "offset"));
}

}  // namespace

std::string birth_of(int descriptor) {
  struct statx found = {};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_BTIME, &found) != 0)
    fail_with_errno("find when a file was created");
  if ((found.stx_mask & STATX_BTIME) == 0) return {};
  return fmt::format("{}.{:09}", found.stx_btime.tv_sec, found.stx_btime.tv_nsec);
}

std::string identity_of_device(const std::filesystem::path& folder) {
  if (const std::string start = first_line(folder / "start"); !start.empty()) {
    const std::string whole = identity_of_device(folder / "..");
    return whole.empty() ? "" : fmt::format("{} from sector {}", whole, start);
  }
  // NVMe, SCSI, the device mapper, software RAID and virtio.
  for (const char* name : {"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial"}) {
    if (const std::string id = first_line(folder / name); !id.empty()) return "disk " + id;
  }
  return identity_of_loop(folder / "loop");
}

}  // namespace manaq::nvmf::target
