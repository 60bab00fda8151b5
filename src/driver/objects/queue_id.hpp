#pragma once

#include <bit>
#include <cstdint>
#include <string>

#include "base/fail.hpp"
#include "hw/messages.hpp"

namespace manaq::driver {

// An id that is wider than a doorbell's field would ring another queue. Throws Error.
inline void require_id_fits(hw::QueueId id, std::uint64_t most, std::string_view action) {
  if (raw(id) <= most) return;
  throw Error(std::errc::protocol_error,
              {.action = std::string(action),
               .cause = fmt::format("the device gives the queue id {:#x}, of over {} bits", raw(id),
                                    std::bit_width(most))});
}

}  // namespace manaq::driver
