#include "bus/vfio/pagemap.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "bus/vfio/dma.hpp"
#include "bus/vfio/system.hpp"

namespace manaq::bus::vfio {

std::optional<std::vector<Extent>> extents_of(std::span<const std::uint64_t> entries) {
  constexpr std::uint64_t kPresent = std::uint64_t{1} << 63;
  constexpr std::uint64_t kFrame = (std::uint64_t{1} << 55) - 1;
  std::vector<Extent> extents;
  for (const std::uint64_t entry : entries) {
    if ((entry & kPresent) == 0) return std::nullopt;
    const std::uint64_t address = (entry & kFrame) * kPageBytes;
    if (address == 0) {
      throw Error(std::errc::permission_denied,
                  {.action = "read physical addresses",
                   .cause = "the kernel shows them only to a process with CAP_SYS_ADMIN",
                   .remedy = "run it as root"});
    }
    if (!extents.empty() && extents.back().address + extents.back().bytes == address) {
      extents.back().bytes += kPageBytes;
    } else {
      extents.push_back({address, kPageBytes});
    }
  }
  return extents;
}

Pagemap::Pagemap() : file_(open("/proc/self/pagemap", O_RDONLY | O_CLOEXEC)) {
  if (file_) return;
  fail_in_kernel("open /proc/self/pagemap",
                 "run as root, on a kernel with CONFIG_PROC_PAGE_MONITOR");
}

std::vector<Extent> Pagemap::physical_extents(std::span<std::byte> pages) const {
  constexpr int kAttempts = 16;
  std::vector<std::uint64_t> entries(pages.size() / kPageBytes);
  const std::uint64_t offset = address_of(pages.data()) / kPageBytes * sizeof entries[0];
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto bytes = std::as_writable_bytes(std::span(entries));
    for (std::size_t done = 0; done < bytes.size();) {
      const ssize_t got =
          pread(file_.get(), &bytes[done], bytes.size() - done, static_cast<off_t>(offset + done));
      if (got <= 0) fail_in_kernel("read /proc/self/pagemap");
      done += got;
    }
    if (auto extents = extents_of(entries)) return std::move(*extents);
    // The kernel unmaps a page before it finds that it may not move it.
    populate(pages, /*writable=*/true);
  }
  throw Error(std::errc::resource_unavailable_try_again,
              {.action = mapping_of(pages), .cause = "the kernel keeps unmapping its pages"});
}

}  // namespace manaq::bus::vfio
