#pragma once

#include <sys/socket.h>

#include "manaq/address.hpp"

namespace manaq::verbs {

// Throws Error unless it is IPv4 or IPv6.
[[nodiscard]] Endpoint endpoint_of(const sockaddr& address);
[[nodiscard]] sockaddr_storage socket_address_of(const Endpoint& endpoint) noexcept;
// Whether one of the kernel's network interfaces has it.
[[nodiscard]] bool host_has(const IpAddress& address);

}  // namespace manaq::verbs
