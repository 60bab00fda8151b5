#pragma once

#include <cstdint>

namespace manaq {

// The `vendor_id` of manaq's ECE options. The drop-in gives it also for a QP that has none.
inline constexpr std::uint32_t kEceVendor = 0x02'4D51;

}  // namespace manaq
