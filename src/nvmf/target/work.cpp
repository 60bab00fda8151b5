#include "nvmf/target/work.hpp"

#include <fcntl.h>
#include <liburing.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "base/bytes.hpp"

namespace manaq::nvmf::target {
namespace {

constexpr int kZeroRange = FALLOC_FL_ZERO_RANGE | FALLOC_FL_KEEP_SIZE;
constexpr int kPunchHole = FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE;

// Never written, and not const, so that it takes no room in the program's file.
alignas(kPageBytes) std::array<std::byte, kSliceBytes> zero_slice;

}  // namespace

void Work::prepare(io_uring_sqe& entry) const noexcept {
  const int file = image->descriptor();
  const auto length = static_cast<unsigned>(bytes);
  const auto allocate = [&](int mode) {
    io_uring_prep_fallocate(&entry, file, mode, static_cast<off_t>(offset),
                            static_cast<off_t>(bytes));
  };
  switch (step) {
    case Step::read: return io_uring_prep_read(&entry, file, data, length, offset);
    case Step::write: return io_uring_prep_write(&entry, file, data, length, offset);
    case Step::zero: return allocate(kZeroRange);
    case Step::zero_by_hole:
    case Step::deallocate: return allocate(kPunchHole);
    case Step::zero_by_writing:
      return io_uring_prep_write(&entry, file, zero_slice.data(),
                                 std::min(length, unsigned{kSliceBytes}), offset);
    case Step::flush: return io_uring_prep_fsync(&entry, file, IORING_FSYNC_DATASYNC);
  }
}

int Work::call() const noexcept {
  const int file = image->descriptor();
  const auto at = static_cast<off_t>(offset);
  const auto outcome = [](ssize_t result) {
    return result < 0 ? -errno : static_cast<int>(result);
  };
  if (is_discard()) {
    const std::array range{offset, bytes};
    return outcome(ioctl(file, BLKDISCARD, range.data()));
  }
  switch (step) {
    case Step::read: return outcome(pread(file, data, bytes, at));
    case Step::write: return outcome(pwrite(file, data, bytes, at));
    case Step::zero: return outcome(fallocate(file, kZeroRange, at, static_cast<off_t>(bytes)));
    case Step::zero_by_hole:
    case Step::deallocate:
      return outcome(fallocate(file, kPunchHole, at, static_cast<off_t>(bytes)));
    case Step::zero_by_writing:
      return outcome(pwrite(file, zero_slice.data(), std::min(bytes, kSliceBytes), at));
    case Step::flush: break;
  }
  return outcome(fdatasync(file));
}

}  // namespace manaq::nvmf::target
