#pragma once

#include <cstddef>
#include <cstdint>

#include "manaq/buffer.hpp"

namespace manaq::smcr {

// Unlike a part, it is not checked and does not hold the buffer: a link group keeps all its memory
// until the device has let go.
[[nodiscard]] inline ibv_sge sge_of(const Buffer& buffer, std::size_t offset,
                                    std::size_t bytes) noexcept {
  const ibv_sge whole = buffer.sge();
  return {
      .addr = whole.addr + offset, .length = static_cast<std::uint32_t>(bytes), .lkey = whole.lkey};
}

}  // namespace manaq::smcr
