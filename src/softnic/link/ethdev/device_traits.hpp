#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "manaq/config.hpp"
#include "softnic/link/ethdev.hpp"
#include "softnic/link/kernel_interface.hpp"

namespace manaq::softnic {

// `port.device`, with the sizes that the user left out of an af_packet device's arguments.
[[nodiscard]] std::string with_ring_sizes(const PortConfig& config,
                                          std::optional<std::uint32_t> mtu);

// What a device can carry.
struct DeviceTraits {
  std::uint32_t mtu;
  std::uint32_t room;             // the MTU that the driver wants mbufs to fit
  bool mtu_settable;              // many virtual devices carry more than they can be told
  std::uint16_t most_queues = 1;  // each way
  bool may_interrupt = false;
  std::optional<KernelInterface> interface = {};  // of af_packet, which others may use too
};

[[nodiscard]] DeviceTraits examine(const Ethdev& device, std::optional<std::uint32_t> asked_mtu);

}  // namespace manaq::softnic
