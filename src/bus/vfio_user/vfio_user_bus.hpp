#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <string>

#include "bus/bus.hpp"

namespace manaq::bus::vfio_user {

struct Target {
  std::string socket;
  std::uint16_t vendor;
  std::uint16_t device;
  std::chrono::milliseconds timeout;  // for the server to read a message, or to answer one
};

// The bus to a function that another process serves. Registers and doorbells are messages. The
// server maps what this bus or an earlier one has allocated, and reaches all other memory by
// messages.
//
// After a reset, or once the server is gone or has stalled, registers read as all ones, every
// vector is signalled, and no memory is touched again. Throws Error.
[[nodiscard]] std::unique_ptr<Bus> open_bus(const Target& target);

}  // namespace manaq::bus::vfio_user
