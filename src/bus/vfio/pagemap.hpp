#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "base/descriptor.hpp"
#include "bus/bus.hpp"

// What the kernel says of this process's pages.
namespace manaq::bus::vfio {

// The physical runs behind entries of /proc/PID/pagemap, or nothing if a page is absent.
// Throws Error if the kernel hides the addresses.
[[nodiscard]] std::optional<std::vector<Extent>> extents_of(std::span<const std::uint64_t> entries);

// rte_mem_virt2phy would open the file once for each page.
class Pagemap {
 public:
  Pagemap();

  // Of writable pages that cannot move.
  [[nodiscard]] std::vector<Extent> physical_extents(std::span<std::byte> pages) const;

 private:
  Descriptor file_;
};

}  // namespace manaq::bus::vfio
