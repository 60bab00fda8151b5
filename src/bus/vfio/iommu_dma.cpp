#include "bus/vfio/iommu_dma.hpp"

#include <linux/vfio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <vector>

#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "bus/vfio/system.hpp"

namespace manaq::bus::vfio {
namespace {

// Low addresses stay unmapped, to catch slips. High ones may be beyond what the device decodes.
constexpr std::uint64_t kFirstAddress = std::uint64_t{1} << 32;
constexpr std::uint64_t kLastAddress = (std::uint64_t{1} << 48) - 1;
// For an IOMMU that does not say: the narrowest that Intel makes.
constexpr vfio_iova_range kAssumedRange{.start = 0, .end = (std::uint64_t{1} << 39) - 1};

std::vector<std::byte> query_iommu(int container) {
  // The kernel answers a buffer that is too short with the size that it needs.
  for (std::uint32_t bytes = sizeof(vfio_iommu_type1_info);;) {
    std::vector<std::byte> info(bytes);
    store(info.data(), bytes);
    if (ioctl(container, VFIO_IOMMU_GET_INFO, info.data()) != 0) fail_in_kernel("query the IOMMU");
    bytes = load<std::uint32_t>(info.data());
    if (bytes <= info.size()) return info;
  }
}

std::vector<vfio_iova_range> valid_ranges(std::span<const std::byte> info) {
  using Capability = vfio_iommu_type1_info_cap_iova_range;
  const auto head = load<vfio_iommu_type1_info>(info.data());
  for (std::size_t at = (head.flags & VFIO_IOMMU_INFO_CAPS) != 0 ? head.cap_offset : 0; at != 0;) {
    const auto header = load<vfio_info_cap_header>(&info[at]);
    if (header.id == VFIO_IOMMU_TYPE1_INFO_CAP_IOVA_RANGE) {
      std::vector<vfio_iova_range> ranges(
          load<std::uint32_t>(&info[at + offsetof(Capability, nr_iovas)]));
      const auto bytes = std::as_writable_bytes(std::span(ranges));
      std::ranges::copy(info.subspan(at + sizeof(Capability), bytes.size()), bytes.begin());
      return ranges;
    }
    at = header.next;
  }
  return {kAssumedRange};
}

}  // namespace

Extent usable_addresses(std::span<const std::byte> iommu_info) {
  Extent longest{};
  for (const vfio_iova_range& range : valid_ranges(iommu_info)) {
    const std::uint64_t last = std::min<std::uint64_t>(range.end, kLastAddress);
    const std::uint64_t floor = last > kFirstAddress ? kFirstAddress : kHugePageBytes;
    if (range.start > last) continue;
    const auto first = round_up(std::max<std::uint64_t>(range.start, floor), kPageBytes);
    const auto end = round_down(last + 1, kPageBytes);
    if (end > first + longest.bytes) longest = {first, end - first};
  }
  if (longest.bytes != 0) return longest;
  throw Error(std::errc::not_enough_memory,
              {.action = "use the IOMMU", .cause = "it leaves the device no addresses"});
}

class IommuDma::Mapping final : public DmaMapping {
 public:
  Mapping(IommuDma& dma, std::span<std::byte> pages, DmaAccess access)
      : dma_(dma), range_(dma.addresses_, pages) {
    const std::uint32_t write = access == DmaAccess::read_write ? VFIO_DMA_MAP_FLAG_WRITE : 0;
    vfio_iommu_type1_dma_map request{.argsz = sizeof request,
                                     .flags = VFIO_DMA_MAP_FLAG_READ | write,
                                     .vaddr = address_of(pages.data()),
                                     .iova = range_.extent().address,
                                     .size = pages.size()};
    const std::string action = mapping_of(pages);
    if (ioctl(dma.container_, VFIO_IOMMU_MAP_DMA, &request) == 0) return;
    switch (errno) {
      case ENOMEM: fail_to_lock(action, pages.size());
      case ENOSPC:
        fail_in_kernel(action, "register fewer regions, or raise vfio_iommu_type1.dma_entry_limit");
      case EFAULT:
      case EOPNOTSUPP:
        fail_in_kernel(action, "use memory that can be pinned, unlike a file mapped for writing");
      default: fail_in_kernel(action);
    }
  }

  ~Mapping() override {
    vfio_iommu_type1_dma_unmap request{};
    request.argsz = sizeof request;
    request.iova = range_.extent().address;
    request.size = range_.extent().bytes;
    if (ioctl(dma_.container_, VFIO_IOMMU_UNMAP_DMA, &request) == 0 || dma_.is_detached_) return;
    log::warning("the IOMMU keeps the mapping at {:#x}: errno {}", range_.extent().address, errno);
  }

  [[nodiscard]] std::span<const Extent> extents() const noexcept override {
    return {&range_.extent(), 1};
  }

 private:
  const IommuDma& dma_;
  AddressAllocator::Range range_;
};

IommuDma::IommuDma(int container)
    : container_(container), addresses_(usable_addresses(query_iommu(container))) {}

std::unique_ptr<DmaMapping> IommuDma::map(std::span<std::byte> pages, DmaAccess access) {
  // Before Linux 6.2, a pin for reading takes a copy-on-write page as it is, even the zero page,
  // and the device would miss every later store. So take private copies wherever stores are
  // possible.
  if (madvise(pages.data(), pages.size(), MADV_POPULATE_WRITE) != 0) {
    populate(pages, access == DmaAccess::read_write);
  }
  return std::make_unique<Mapping>(*this, pages, access);
}

}  // namespace manaq::bus::vfio
