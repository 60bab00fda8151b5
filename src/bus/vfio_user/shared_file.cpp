#include "bus/vfio_user/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <memory>
#include <utility>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace manaq::bus::vfio_user {
namespace {

constexpr std::uint64_t kMaxFileBytes = std::uint64_t{1} << 44;

bool map_over(std::byte* start, const Descriptor& file, Extent part, int sharing) noexcept {
  return mmap(start, part.bytes, PROT_READ | PROT_WRITE, MAP_FIXED | sharing, file.get(),
              static_cast<off_t>(part.address)) != MAP_FAILED;
}

}  // namespace

// Puts a part of the file under some pages.
class SharedFile::Part final : public Pages::Backing {
 public:
  Part(std::shared_ptr<SharedFile> owner, std::span<std::byte> pages)
      : owner_(std::move(owner)), start_(pages.data()), range_(owner_->offsets_, pages) {
    const Extent& part = range_.extent();
    const std::scoped_lock lock(owner_->mutex_);
    owner_->grow_to(part.address + part.bytes);
    if (!map_over(start_, owner_->file_, part, MAP_SHARED)) {
      fail_with_errno(fmt::format("allocate {} bytes of shared memory", part.bytes));
    }
    owner_->parts_.emplace(start_, part);
  }

  // The hole gives the memory back, and reads as zeros for the next to have it.
  ~Part() override {
    const std::scoped_lock lock(owner_->mutex_);
    owner_->parts_.erase(start_);
    fallocate(owner_->file_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
              static_cast<off_t>(range_.extent().address),
              static_cast<off_t>(range_.extent().bytes));
  }

 private:
  std::shared_ptr<SharedFile> owner_;
  std::byte* start_;
  AddressAllocator::Range range_;
};

SharedFile::SharedFile()
    : file_(memfd_create("manaq-dma", MFD_CLOEXEC | MFD_ALLOW_SEALING)),
      offsets_({0, kMaxFileBytes}) {
  if (!file_ || fcntl(file_.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_SEAL) != 0) {
    fail_with_errno("create shared memory");
  }
}

Pages SharedFile::allocate(std::size_t bytes) {
  // The kernel refuses a size that it cannot provide here, but never for a file.
  Pages pages = Pages::anonymous(bytes);
  pages.keep(std::make_unique<Part>(shared_from_this(), pages.bytes()));
  return pages;
}

// It doubles, since the server maps it anew each time.
void SharedFile::grow_to(std::uint64_t bytes) {
  if (bytes <= file_bytes_) return;
  const std::string action = fmt::format("grow the shared memory to {} bytes", bytes);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  if (bytes > limit.rlim_cur) {
    throw Error(std::errc::file_too_large,
                {.action = action,
                 .cause = fmt::format("files are limited to {} bytes", limit.rlim_cur),
                 .remedy = "raise the limit with `ulimit -f`"});
  }
  const std::uint64_t size = std::min<std::uint64_t>(std::bit_ceil(bytes), limit.rlim_cur);
  if (ftruncate(file_.get(), static_cast<off_t>(size)) != 0) fail_with_errno(action);
  file_bytes_ = size;
}

std::optional<std::uint64_t> SharedFile::offset_of(std::span<const std::byte> pages) {
  const std::scoped_lock lock(mutex_);
  const auto found = parts_.lower_bound(pages.data());
  if (found == parts_.end()) return std::nullopt;
  const std::uint64_t lead = address_of(pages.data()) - address_of(found->first);
  if (lead + pages.size() > found->second.bytes) return std::nullopt;
  return found->second.address + lead;
}

// A private mapping takes the shared one's place in one step, so no other thread's store is lost.
// It follows the file until each page has been written to.
void SharedFile::withdraw() noexcept {
  const std::scoped_lock lock(mutex_);
  for (const auto& [start, part] : parts_) {
    if (!map_over(start, file_, part, MAP_PRIVATE | MAP_NORESERVE)) continue;
    for (std::size_t at = 0; at < part.bytes; at += kPageBytes) {
      auto& first = *reinterpret_cast<unsigned char*>(start + at);
      unsigned char seen = 0;
      while (!std::atomic_ref(first).compare_exchange_weak(seen, seen)) continue;
    }
  }
}

}  // namespace manaq::bus::vfio_user
