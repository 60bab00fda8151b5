#pragma once

#include <infiniband/verbs.h>

#include <array>
#include <cstdint>

#include "driver/control/device.hpp"
#include "hw/rnic_commands.hpp"
#include "hw/transitions.hpp"

namespace manaq::driver {

// One call of `ibv_modify_qp`, on a queue pair in a known state.
struct Modification {
  std::uint32_t qp_number;
  hw::QpKind kind;
  ibv_qp_state from;
  const ibv_qp_attr& attributes;
  unsigned mask;

  [[nodiscard]] bool has(ibv_qp_attr_mask attribute) const noexcept {
    return (mask & attribute) != 0;
  }
  [[nodiscard]] ibv_qp_state to() const noexcept {
    return has(IBV_QP_STATE) ? attributes.qp_state : from;
  }
};

// The command for it, less the QP's handle. Throws Error, which names what is wrong: the device
// would only say no. It reads no attribute outside the mask.
[[nodiscard]] hw::SetQpState command_for(const Modification& change, Device& device);

// The three commands from RESET or INIT to RTS. All are checked before any is sent, so a bad
// attribute leaves the queue pair as it was.
[[nodiscard]] std::array<hw::SetQpState, 3> commands_up_to_rts(std::uint32_t qp_number,
                                                               hw::QpKind kind, ibv_qp_state from,
                                                               ibv_qp_attr attributes,
                                                               Device& device);

}  // namespace manaq::driver
