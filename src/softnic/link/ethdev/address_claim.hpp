#pragma once

#include <cstdint>

#include "base/descriptor.hpp"
#include "manaq/address.hpp"
#include "softnic/link/kernel_interface.hpp"

namespace manaq::softnic {

// Keeps an address from the other devices on a kernel interface, while the result is open. ARP and
// NDP cannot do that: what one packet socket sends, the others on its interface do not get.
// Throws Error if another has it.
[[nodiscard]] Descriptor claim_address(const KernelInterface& interface, std::uint16_t vlan,
                                       const IpAddress& address);

}  // namespace manaq::softnic
