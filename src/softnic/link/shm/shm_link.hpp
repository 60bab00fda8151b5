#pragma once

#include <cstdint>
#include <memory>

#include "manaq/config.hpp"
#include "softnic/link/link.hpp"

namespace manaq::softnic {

// The local link: rings in shared memory to the user's other processes, which find each other with
// no daemon. If the driver is in another process, that has addresses of its own, and the configured
// ones give only the MAC address.
[[nodiscard]] std::unique_ptr<Link> open_shm_link(const Config& config, std::uint32_t mtu,
                                                  bool driver_is_here);

}  // namespace manaq::softnic
