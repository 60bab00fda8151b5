#include "nvmf/target/identity.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <linux/magic.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <sys/vfs.h>

#include <array>
#include <bit>
#include <cstdint>
#include <span>

#include "base/fail.hpp"
#include "nvmf/target/loop_device.hpp"

namespace manaq::nvmf::target {
namespace {

Identity for_this_boot(const std::string& number) {
  const std::string boot = trimmed_line("/proc/sys/kernel/random/boot_id");
  if (boot.empty() || number.empty()) return {};
  return {.unique = fmt::format("boot {} {}", boot, number), .outlasts_boot = false};
}

// What NFS would know the file by. It has the inode's generation, which a reused inode changes.
std::string handle_of(int descriptor) {
  alignas(file_handle) std::array<std::uint8_t, sizeof(file_handle) + MAX_HANDLE_SZ> room{};
  auto* handle = reinterpret_cast<file_handle*>(room.data());
  handle->handle_bytes = MAX_HANDLE_SZ;
  int mount = 0;
  if (name_to_handle_at(descriptor, "", handle, &mount, AT_EMPTY_PATH) != 0) return {};
  const auto bytes = std::span(room).subspan(sizeof(file_handle), handle->handle_bytes);
  return fmt::format("{:02x}", fmt::join(bytes, ""));
}

// A snapshot has its origin's id, so the disk counts too.
std::string identity_of_file_system(const struct statfs& system, dev_t device) {
  const auto id = std::bit_cast<std::uint64_t>(system.f_fsid);
  const Identity disk = identity_of_device(sysfs_folder_of(device));
  // XFS and others give the device's number, which the next boot may change.
  return fmt::format("{:x} {}", id == device ? 0 : id, disk.outlasts_boot ? disk.unique : "");
}

// A loop device is the part of a file that it shows.
Identity identity_of_loop(const LoopDevice& loop) {
  const Descriptor file = loop.open_file(O_PATH);
  struct stat found = {};
  if (!file || fstat(file.get(), &found) != 0) return {};
  Identity identity = S_ISBLK(found.st_mode) ? identity_of_device(sysfs_folder_of(found.st_rdev))
                                             : identity_of_file(file.get());
  if (identity.unique.empty()) return {};
  identity.unique = fmt::format("loop {} {}", identity.unique, loop.offset);
  if (!identity.label.empty()) {
    identity.label =
        fmt::format("loop {} {} {}", loop.path.filename().string(), identity.label, loop.offset);
  }
  return identity;
}

}  // namespace

Identity identity_of_file(int descriptor) {
  struct statx found = {};
  struct statfs system = {};
  if (statx(descriptor, "", AT_EMPTY_PATH, STATX_INO | STATX_BTIME, &found) != 0 ||
      fstatfs(descriptor, &system) != 0)
    fail_with_errno("find out which file a namespace is");
  // Its inode numbers count up, over all its mounts.
  if (system.f_type == RAMFS_MAGIC) return for_this_boot(fmt::format("ramfs {}", found.stx_ino));

  std::string birth;
  if ((found.stx_mask & STATX_BTIME) != 0)
    birth = fmt::format("{}.{:09}", found.stx_btime.tv_sec, found.stx_btime.tv_nsec);
  // FUSE may give the same handles to other files at each mount.
  const std::string handle = system.f_type == FUSE_SUPER_MAGIC ? "" : handle_of(descriptor);
  if (birth.empty() && handle.empty()) return {};  // a new file may get the inode's number
  const dev_t device = makedev(found.stx_dev_major, found.stx_dev_minor);
  return {.unique = fmt::format("file {} {} {} on {}", found.stx_ino, birth, handle,
                                identity_of_file_system(system, device)),
          .label = birth};
}

Identity identity_of_device(const std::filesystem::path& folder) {
  if (const std::string start = trimmed_line(folder / "start"); !start.empty()) {
    Identity part = identity_of_device(folder / "..");
    for (std::string* text : {&part.unique, &part.label}) {
      if (!text->empty()) *text += " from sector " + start;
    }
    return part;
  }
  // NVMe, SCSI, the device mapper, software RAID and virtio.
  for (const char* name : {"wwid", "device/wwid", "dm/uuid", "md/uuid", "serial"}) {
    if (const std::string id = trimmed_line(folder / name); !id.empty())
      return {.unique = "disk " + id, .label = "disk " + id};
  }
  if (const auto loop = LoopDevice::at(folder)) return identity_of_loop(*loop);
  // Linux numbers each disk and each medium that it meets. But zram and NBD get other contents
  // under the same number.
  if (!trimmed_line(folder / "initstate").empty() || !trimmed_line(folder / "pid").empty())
    return {};
  return for_this_boot(trimmed_line(folder / "diskseq"));
}

std::string identity_of_machine() { return trimmed_line("/etc/machine-id"); }

}  // namespace manaq::nvmf::target
