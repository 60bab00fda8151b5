#include "bus/vfio/dma.hpp"

#include <sys/resource.h>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/kernel_files.hpp"

namespace manaq::bus::vfio {

std::string mapping_of(std::span<const std::byte> pages) {
  return fmt::format("map {} bytes at {:#x} for DMA", pages.size(), address_of(pages.data()));
}

void fail_to_lock(const std::string& action, std::size_t bytes) {
  constexpr std::uint64_t kKib = 1024;
  // VFIO counts its pages as locked, and io_uring as pinned.
  const std::uint64_t needed_kib = bytes / kKib + status_field("/proc/self/status", "VmLck", 10) +
                                   status_field("/proc/self/status", "VmPin", 10);
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (const std::uint64_t limit_kib = limit.rlim_cur / kKib; needed_kib > limit_kib) {
    throw Error(
        std::errc::not_enough_memory,
        {.action = action,
         .cause = fmt::format("{} KiB must be locked; the limit is {} KiB", needed_kib, limit_kib),
         .remedy = fmt::format("raise it with `ulimit -l {}`, or more if more memory is to come",
                               needed_kib)});
  }
  throw Error(std::errc::not_enough_memory,
              {.action = action,
               .cause = "memory is short, or the user's other processes have locked all they may",
               .remedy = "free some memory, or raise `ulimit -l`"});
}

}  // namespace manaq::bus::vfio
