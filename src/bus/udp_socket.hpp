// UDP sockets of the host. None of their calls waits.
#pragma once

#include "base/descriptor.hpp"
#include "base/socket.hpp"
#include "manaq/address.hpp"

namespace manaq::bus {

// For both IP versions, unless the kernel has only IPv4. What it sends is never fragmented, and
// over IPv4 then has the identification 0, which the ICRC covers. Throws Error.
[[nodiscard]] Descriptor udp_socket();
// To every address. Returns 0 or an errno.
[[nodiscard]] int bind_to_port(const Descriptor& socket, std::uint16_t port) noexcept;
// A connected one. If there is none, `errno` says why.
[[nodiscard]] Descriptor udp_socket_to(const Endpoint& peer, const IpAddress& source,
                                       int interface) noexcept;

}  // namespace manaq::bus
