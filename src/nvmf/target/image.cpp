#include "nvmf/target/image.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "nvmf/target/disk_queue.hpp"
#include "nvmf/target/loop_device.hpp"

namespace manaq::nvmf::target {

std::optional<FileId> FileId::of(const std::string& path) noexcept {
  struct stat found = {};
  return stat(path.c_str(), &found) == 0 ? std::optional(of(found)) : std::nullopt;
}

Image::Image(const NamespaceConfig& config, std::shared_ptr<Disks> disks)
    : disks_(std::move(disks)), path_(config.path), read_only_(config.read_only) {
  open(config);
  try {
    locks_ = Locks(path_, file_.get(), read_only_);
    if (created_) set_size(config.bytes);
    // With O_NONBLOCK, io_uring would not wait for the disk.
    struct stat found = {};
    if (fcntl(file_.get(), F_SETFL, 0) != 0 || fstat(file_.get(), &found) != 0)
      fail_with_errno("set up " + path_);
    file_id_ = FileId::of(found);
    disks_->prepare_for(*this);
  } catch (const Error&) {
    if (created_) unlink(path_.c_str());
    throw;
  }
}

Image::~Image() {
  if (created_) unlink(path_.c_str());
  sync();
}

void Image::begin_service(bool direct) noexcept {
  created_ = false;
  if (std::exchange(wants_direct_, direct) != direct)
    direct_ = fcntl(file_.get(), F_SETFL, direct ? O_DIRECT : 0) == 0 && direct;
}

Task<> Image::read(Worker& worker, std::uint64_t offset, Buffer into) {
  return perform(worker, "read ",
                 {this, Work::Step::read, offset, into.size(), into.bytes().data()});
}

Task<> Image::write(Worker& worker, std::uint64_t offset, Buffer from) {
  return perform(worker, "write ",
                 {this, Work::Step::write, offset, from.size(), from.bytes().data()});
}

Task<> Image::write_zeroes(Worker& worker, std::uint64_t offset, std::uint64_t bytes) {
  return perform(worker, "write zeroes to ", {this, Work::Step::zero, offset, bytes});
}

Task<> Image::deallocate(Worker& worker, std::uint64_t offset, std::uint64_t bytes) {
  return perform(worker, "deallocate in ", {this, Work::Step::deallocate, offset, bytes});
}

Task<> Image::perform(Worker& worker, const char* action, Work work) {
  const std::shared_ptr<DiskQueue> queue = disks_->queue_of(worker);
  Job job{.work = work};
  queue->start(job);
  const int error = co_await job;
  if (error == 0) co_return;
  errno = error;
  fail_with_errno(action + path_);
}

Task<> Image::flush(Worker& worker) {
  const std::shared_ptr<DiskQueue> queue = disks_->queue_of(worker);
  Job job{.work = {.image = this, .step = Work::Step::flush}};
  queue->start(job);
  const int error = co_await job;
  if (error == ECANCELED) sync();  // the worker stops, so nobody is left to hold up
  errno = sync_error_;
  if (errno != 0) fail_with_errno("flush " + path_, "check the disk, and the image's contents");
}

void Image::refuse(const std::string& cause, const std::string& remedy) const {
  fail_invalid({.action = "serve " + path_, .cause = cause, .remedy = remedy});
}

void Image::open(const NamespaceConfig& config) {
  struct stat found = {};
  const bool exists = stat(path_.c_str(), &found) == 0;
  if (!exists && errno != ENOENT) fail_with_errno("open " + path_);
  if (exists && !S_ISREG(found.st_mode) && !S_ISBLK(found.st_mode))
    refuse("it is neither a file nor a block device");
  if (!exists && (config.bytes == 0 || read_only_))
    refuse("there is no such file", read_only_ ? "" : "to create it, give its size");

  // On a block device, O_EXCL refuses one that is mounted or served, whole or in part.
  const int flags = (read_only_ ? O_RDONLY : O_RDWR) | O_CLOEXEC | O_NONBLOCK |
                    (exists ? 0 : O_CREAT | O_EXCL) | (S_ISBLK(found.st_mode) ? O_EXCL : 0);
  file_ = open_image(path_, flags);
  created_ = !exists;
  if (!S_ISBLK(found.st_mode)) return;

  device_ = found.st_rdev;
  // Linux opens such a device for writing, and then fails each write.
  int is_protected = 0;
  if (!read_only_ && ioctl(file_.get(), BLKROGET, &is_protected) == 0 && is_protected != 0)
    refuse("the device is read-only", "serve it as a read-only namespace");
}

Identity Image::identity() const {
  return device_ ? identity_of_device(sysfs_folder_of(*device_)) : identity_of_file(file_.get());
}

// A flush is worth nothing unless the file's name and size are durable too.
void Image::set_size(std::uint64_t bytes) {
  const std::filesystem::path folder = std::filesystem::absolute(path_).parent_path();
  const Descriptor parent(::open(folder.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (!parent || ftruncate(file_.get(), static_cast<off_t>(bytes)) != 0 ||
      fsync(file_.get()) != 0 || fsync(parent.get()) != 0) {
    fail_with_errno(fmt::format("create {} with {} bytes", path_, bytes));
  }
}

std::uint64_t Image::measure(const NamespaceConfig& config) const {
  const off_t end = lseek(file_.get(), 0, SEEK_END);
  if (end < 0) fail_with_errno("find the size of " + path_);
  const auto bytes = static_cast<std::uint64_t>(end);
  if (config.bytes != 0 && config.bytes != bytes) {
    refuse(fmt::format("it exists, with {} bytes and not {}", bytes, config.bytes),
           "to serve it as it is, give no size; to resize it, use `truncate` first");
  }
  if (bytes < config.block_bytes)
    refuse(fmt::format("its {} bytes are less than a block of {}", bytes, config.block_bytes));
  if (const std::uint64_t rest = bytes % config.block_bytes; rest != 0)
    log::warning("the last {} bytes of {} are no whole block, and are not served", rest, path_);
  return bytes;
}

void Image::end_sync(int error) noexcept {
  if (error != 0 && sync_error_ == 0) {
    sync_error_ = error;
    log::write(LogLevel::error,
               fmt::format("cannot flush {}: {}; writes may be lost, so every further flush fails",
                           path_, std::generic_category().message(error)));
  }
  ++syncs_;
}

void Image::sync() noexcept {
  if (!read_only_ && begin_sync()) end_sync(fdatasync(file_.get()) == 0 ? 0 : errno);
}

void Image::use_page_cache() noexcept {
  if (!direct_) return;
  fcntl(file_.get(), F_SETFL, 0);
  if (direct_.exchange(false))
    log::warning("{} takes no direct I/O in such blocks; using the page cache", path_);
}

}  // namespace manaq::nvmf::target
