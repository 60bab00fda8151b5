#include "bus/vfio/physical_dma.hpp"

#include <vector>

namespace manaq::bus::vfio {

class PhysicalDma::Mapping final : public DmaMapping {
 public:
  Mapping(PhysicalDma& dma, std::span<std::byte> pages)
      : pin_(dma.pins_, pages), extents_(dma.pagemap_.physical_extents(pages)) {}

  [[nodiscard]] std::span<const Extent> extents() const noexcept override { return extents_; }

 private:
  Pins::Pin pin_;
  std::vector<Extent> extents_;  // read after the pin, which may itself move the pages
};

std::unique_ptr<DmaMapping> PhysicalDma::map(std::span<std::byte> pages, DmaAccess access) {
  populate(pages, access == DmaAccess::read_write);
  return std::make_unique<Mapping>(*this, pages);
}

}  // namespace manaq::bus::vfio
