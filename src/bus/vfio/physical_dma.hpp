#pragma once

#include "bus/vfio/dma.hpp"
#include "bus/vfio/pagemap.hpp"
#include "bus/vfio/pins.hpp"

namespace manaq::bus::vfio {

// DMA with no IOMMU: bus addresses are physical, and only the device's own keys enforce rights.
// A page that moved would leave the device writing to a stranger's memory, so pages are pinned.
class PhysicalDma final : public Dma {
 public:
  [[nodiscard]] std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                DmaAccess access) override;

 private:
  class Mapping;

  Pagemap pagemap_;
  Pins pins_;
};

}  // namespace manaq::bus::vfio
