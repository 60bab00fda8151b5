#pragma once

#include <memory>
#include <span>

#include "manaq/config.hpp"
#include "softnic/link/link.hpp"

namespace manaq::softnic {

// A link through the DPDK port that `port.device` names. It keeps `claimed` from other devices on
// the same kernel interface.
[[nodiscard]] std::unique_ptr<Link> open_ethdev_link(const Config& config,
                                                     std::span<const IpAddress> claimed);

}  // namespace manaq::softnic
