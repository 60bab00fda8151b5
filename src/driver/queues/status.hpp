#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "hw/entries.hpp"
#include "hw/faults.hpp"

namespace manaq::queues {

// The driver's own codes, beyond the ten bits of a device's.
inline constexpr hw::Fault kNoSender{0xFFC};
inline constexpr hw::Fault kCqOverflow{0xFFE};

// Of an error CQE, which is a failure even if it gives no code.
[[nodiscard]] inline hw::Fault fault_of(const hw::Cqe& cqe) noexcept {
  constexpr std::uint32_t kNoCode = 0xFFD;
  const std::uint32_t code = hw::cqe::Error::of(cqe.kind);
  return static_cast<hw::Fault>(code != 0 ? code : kNoCode);
}

[[nodiscard]] ibv_wc_status status_of(hw::Fault fault) noexcept;

// The completion of a request that failed.
[[nodiscard]] ibv_wc failure(std::uint64_t wr_id, std::uint32_t qp_number,
                             hw::Fault fault) noexcept;

}  // namespace manaq::queues
