#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "softnic/memory/keys.hpp"
#include "wire/icrc.hpp"

namespace manaq::softnic {

// A packet whose extension headers and payload are still to be filled in.
struct TxPacket {
  // Takes the payload from `offset` on in an SGE or a list.
  template <class Sges>
  [[nodiscard]] AccessError fill(const Memory& memory, const Sges& sges, hw::Right right,
                                 std::uint32_t offset) noexcept {
    if (payload.size() >= wire::kLongPayloadBytes) {
      source = memory.locate(sges, right, offset, payload.size());
      if (source != nullptr) return AccessError::none;
    }
    return memory.copy(sges, right, offset, payload);
  }

  std::byte* frame;
  std::uint32_t bytes;  // up to its ICRC
  std::byte* extensions;
  std::span<std::byte> payload;
  const std::byte* source = nullptr;  // of a long payload, which is copied along with any ICRC
};

}  // namespace manaq::softnic
