#include "softnic/link/shm/shared_file.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "base/fail.hpp"
#include "base/shortage.hpp"

namespace manaq::softnic {
namespace {

constexpr const char* kAction = "share memory on the local link";

bus::Pages map_whole(const Descriptor& file, std::size_t bytes, int protection) noexcept {
  void* start = mmap(nullptr, bytes, protection, MAP_SHARED, file.get(), 0);
  if (start == MAP_FAILED) return {};
  madvise(start, bytes, MADV_DONTFORK);
  return bus::Pages({static_cast<std::byte*>(start), bytes});
}

}  // namespace

SharedFile SharedFile::create(const char* name, std::size_t bytes, Access others) {
  const FileSizeSignalDropped only_fails;
  SharedFile made{Descriptor(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING)), {}};
  if (!made.file || ftruncate(made.file.get(), static_cast<off_t>(bytes)) != 0)
    fail_with_errno(kAction);
  made.pages = map_whole(made.file, bytes, PROT_READ | PROT_WRITE);
  const int seals = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL |
                    (others == Access::read ? F_SEAL_FUTURE_WRITE : 0);
  if (made.pages.bytes().empty() || fcntl(made.file.get(), F_ADD_SEALS, seals) != 0)
    fail_with_errno(kAction);
  return made;
}

bus::Pages SharedFile::map(const Descriptor& file, std::size_t bytes, Access access) {
  const int seals = fcntl(file.get(), F_GET_SEALS);
  struct stat status{};
  if (seals >= 0 && (seals & F_SEAL_SHRINK) != 0 && fstat(file.get(), &status) == 0 &&
      std::cmp_equal(status.st_size, bytes)) {
    bus::Pages pages =
        map_whole(file, bytes, PROT_READ | (access == Access::read ? 0 : PROT_WRITE));
    if (!pages.bytes().empty()) return pages;
    if (errno == ENOMEM) fail_with_errno(kAction);
  }
  throw Error(std::errc::protocol_error,
              {.action = kAction, .cause = "what it sent is not sealed memory of the right size"});
}

}  // namespace manaq::softnic
