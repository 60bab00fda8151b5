#pragma once

#include <cstdint>

namespace manaq {

/// What a host does to a function while a virtual machine uses it.
enum class HostAction : std::uint8_t {
  suspend,  ///< Suspends RDMA, until `resume`. No reset and no new client ends that.
  resume,
  reset,   ///< Asks the driver to reset the function.
  remove,  ///< Cuts the client off, and refuses others until `add`.
  add,
};

}  // namespace manaq
