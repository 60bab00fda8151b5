#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "base/immovable.hpp"
#include "bus/bus.hpp"

namespace manaq::bus::vfio {

// How memory gets its bus addresses: Bus::map, with an IOMMU or without.
class Dma : Immovable {
 public:
  virtual ~Dma() = default;
  [[nodiscard]] virtual std::unique_ptr<DmaMapping> map(std::span<std::byte> pages,
                                                        DmaAccess access) = 0;
  // The group is about to leave its container, and the kernel then unmaps all by itself.
  virtual void detach() noexcept {}
};

// The action of an Error.
[[nodiscard]] std::string mapping_of(std::span<const std::byte> pages);

// For an ENOMEM from pinning `bytes` more: names the locked-memory limit, if that is the cause.
[[noreturn]] void fail_to_lock(const std::string& action, std::size_t bytes);

}  // namespace manaq::bus::vfio
