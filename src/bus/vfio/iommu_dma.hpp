#pragma once

#include "bus/address_allocator.hpp"
#include "bus/vfio/dma.hpp"

namespace manaq::bus::vfio {

// The longest run of bus addresses that the answer to VFIO_IOMMU_GET_INFO allows.
[[nodiscard]] Extent usable_addresses(std::span<const std::byte> iommu_info);

// DMA through an IOMMU. Each mapping has addresses of its own, so mappings may overlap in memory
// and differ in their rights. The kernel pins the pages.
//
// It calls the kernel itself: rte_vfio_container_dma_map holds 256 mappings at most, and makes them
// all writable.
class IommuDma final : public Dma {
 public:
  explicit IommuDma(int container);

  [[nodiscard]] std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                DmaAccess access) override;

 private:
  class Mapping;

  int container_;
  AddressAllocator addresses_;
};

}  // namespace manaq::bus::vfio
