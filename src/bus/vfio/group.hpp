#pragma once

#include <string>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "bus/vfio/survey.hpp"

namespace manaq::bus::vfio {

// An IOMMU group, held in a container of its own. It calls the kernel itself, because DPDK takes
// its VFIO functions out of its public API in 26.11.
class Group : Immovable {
 public:
  explicit Group(const IommuGroup& group);

  [[nodiscard]] int container() const noexcept { return container_.get(); }
  // Close it before this group.
  [[nodiscard]] Descriptor open_device(const std::string& address) const;
  // Leaves the group to others. The container stays open, and loses all of its mappings.
  void close() noexcept { group_ = {}; }

 private:
  Descriptor container_;
  Descriptor group_;
};

}  // namespace manaq::bus::vfio
