#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <cstring>
#include <optional>
#include <span>

#include "manaq/memory.hpp"

namespace manaq::verbs {

// Inline data for a device that has none: a registered slot for each send that can be outstanding.
class BounceRing {
 public:
  static constexpr std::uint32_t kMaxBytes = 1024;

  BounceRing(const ProtectionDomain& domain, std::uint32_t slots, std::uint32_t slot_bytes)
      : memory_(MemoryRegion::allocate(domain, std::size_t{slots} * slot_bytes, 0)),
        slots_(slots),
        slot_bytes_(slot_bytes) {}

  // Copies the data of the request that is `ahead` of the next to be posted, if it fits.
  [[nodiscard]] std::optional<ibv_sge> copy(std::size_t ahead,
                                            std::span<const ibv_sge> data) noexcept {
    const std::size_t start = (next_ + ahead) % slots_ * slot_bytes_;
    std::uint32_t length = 0;
    for (const ibv_sge& part : data) {
      if (part.length > slot_bytes_ - length) return std::nullopt;
      if (part.length == 0) continue;
      std::memcpy(&memory_.bytes()[start + length], reinterpret_cast<const void*>(part.addr),
                  part.length);
      length += part.length;
    }
    return memory_.sge(start, length);
  }
  void advance(std::size_t posted) noexcept { next_ = (next_ + posted) % slots_; }

 private:
  MemoryRegion memory_;
  std::uint32_t slots_;
  std::uint32_t slot_bytes_;
  std::size_t next_ = 0;
};

}  // namespace manaq::verbs
