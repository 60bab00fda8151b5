#pragma once

#include <span>

#include "manaq/address.hpp"
#include "softnic/link/udp/inbox.hpp"

namespace manaq::softnic::udp {

// Returns whether the oldest datagram is a probe of the path. One that is for any of `addresses` is
// answered through `socket`.
[[nodiscard]] bool answer_probe(const Inbox& inbox, int socket,
                                std::span<const IpAddress> addresses, int interface) noexcept;

}  // namespace manaq::softnic::udp
