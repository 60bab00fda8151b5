#include "nvmf/target/locks.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <cerrno>
#include <chrono>
#include <thread>
#include <utility>

#include "base/fail.hpp"
#include "base/kernel_files.hpp"
#include "base/log.hpp"
#include "nvmf/target/loop_device.hpp"

namespace manaq::nvmf::target {
namespace {

// The kernel keeps a killed target's locks until its last write has landed. Returns false for any
// other failure than that the blocks are in use.
template <class Attempt>
bool with_retries(const std::string& path, const std::string& what, const Attempt& attempt) {
  using namespace std::chrono_literals;
  const auto end = std::chrono::steady_clock::now() + 2s;
  while (!attempt()) {
    if (errno != EAGAIN && errno != EBUSY) return false;
    if (std::chrono::steady_clock::now() > end) {
      throw Error(std::errc::device_or_resource_busy,
                  {.action = "serve " + path,
                   .cause = what + " is in use: another namespace, target or program has it, or it "
                                   "is mounted",
                   .remedy = "stop that one; `lslocks`, `losetup` and `findmnt` show who it is"});
    }
    std::this_thread::sleep_for(5ms);
  }
  return true;
}

}  // namespace

Descriptor open_image(const std::string& path, int flags) {
  int opened = -1;
  if (!with_retries(path, "it", [&] { return (opened = open(path.c_str(), flags, 0600)) >= 0; }))
    fail_with_errno(((flags & O_CREAT) != 0 ? "create " : "open ") + path);
  return Descriptor(opened);
}

Locks::Locks(std::string path, int descriptor, bool read_only)
    : path_(std::move(path)), read_only_(read_only) {
  lock(descriptor, {});
  lock_aliases(descriptor, {}, {});
}

// Programs use one kind of lock or the other: QEMU that of fcntl, and mkfs or udev that of flock.
// Only the first has ranges, which let two partitions of one file be served.
void Locks::lock(int descriptor, Extent extent) {
  const bool is_whole = extent.bytes == 0;
  struct flock range = {};
  range.l_type = read_only_ ? F_RDLCK : F_WRLCK;
  range.l_start = static_cast<off_t>(extent.start);
  range.l_len = static_cast<off_t>(extent.bytes);
  const bool locked = with_retries(path_, is_whole ? "it" : "the file behind it", [&] {
    return flock(descriptor, (is_whole && !read_only_ ? LOCK_EX : LOCK_SH) | LOCK_NB) == 0 &&
           fcntl(descriptor, F_OFD_SETLK, &range) == 0;
  });
  if (!locked) fail_with_errno("lock " + path_, "keep it on a file system that has locks");
}

void Locks::lock_aliases(int descriptor, Extent extent, const std::filesystem::path& through) {
  // A reader needs none of this: whoever serves such a loop device locks the file.
  for (const LoopDevice& loop : read_only_ ? std::vector<LoopDevice>() : LoopDevice::all()) {
    const bool overlaps = extent.bytes == 0 || (loop.offset < extent.start + extent.bytes &&
                                                extent.start < loop.offset + loop.bytes);
    if (loop.node == through || !overlaps || !loop.shows(descriptor)) continue;
    int opened = -1;
    const bool claimed = with_retries(path_, loop.node.string() + ", which is the same disk,", [&] {
      return (opened = open(loop.node.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC)) >= 0;
    });
    if (claimed) held_.emplace_back(opened);
  }
  struct stat found = {};
  if (fstat(descriptor, &found) == 0 && S_ISBLK(found.st_mode))
    lock_file_behind(found.st_rdev, extent);
}

void Locks::lock_file_behind(dev_t device, Extent extent) {
  const std::filesystem::path folder = sysfs_folder_of(device);
  const auto sectors = [&](const char* name) { return number_in(folder / name).value_or(0) * 512; };
  const bool is_partition = number_in(folder / "start").has_value();
  const std::optional<LoopDevice> loop = LoopDevice::at(is_partition ? folder / ".." : folder);
  if (!loop) return;
  extent = {.start = loop->offset + sectors("start") + extent.start,
            .bytes = extent.bytes != 0 ? extent.bytes : sectors("size")};
  Descriptor file = loop->open_file(read_only_ ? O_RDONLY : O_RDWR);
  if (file) {
    lock(file.get(), extent);
  } else {
    log::warning("cannot open {}, which is behind {}, to lock it", loop->path.string(), path_);
    file = loop->open_file(O_PATH);
  }
  lock_aliases(file.get(), extent, loop->node);
  held_.push_back(std::move(file));
}

}  // namespace manaq::nvmf::target
