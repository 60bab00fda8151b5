#pragma once

#include <atomic>

#include "bus/address_allocator.hpp"
#include "bus/vfio/dma.hpp"

namespace manaq::bus::vfio {

// The longest run of bus addresses that the answer to VFIO_IOMMU_GET_INFO allows.
[[nodiscard]] Extent usable_addresses(std::span<const std::byte> iommu_info);

// DMA through an IOMMU. Each mapping has addresses of its own, so mappings may overlap in memory
// and differ in their rights. The kernel pins the pages.
class IommuDma final : public Dma {
 public:
  explicit IommuDma(int container);

  [[nodiscard]] std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                DmaAccess access) override;
  void detach() noexcept override { is_detached_ = true; }

 private:
  class Mapping;

  int container_;
  AddressAllocator addresses_;
  std::atomic<bool> is_detached_ = false;
};

}  // namespace manaq::bus::vfio
