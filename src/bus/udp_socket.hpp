// UDP sockets of the host. None of their calls waits.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include "base/descriptor.hpp"
#include "manaq/address.hpp"

namespace manaq::bus {

class SocketAddress {
 public:
  // Room for the kernel to write one.
  SocketAddress() = default;
  // `interface` is the index that a link-local address needs.
  explicit SocketAddress(const Endpoint& endpoint, int interface = 0) noexcept;

  [[nodiscard]] Endpoint endpoint() const noexcept;
  [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] static constexpr socklen_t size() noexcept { return sizeof storage_; }

 private:
  sockaddr_in6 storage_{};
};

// For both IP versions, unless the kernel has only IPv4. What it sends is never fragmented, and
// over IPv4 then has the identification 0, which the ICRC covers. Throws Error.
[[nodiscard]] Descriptor udp_socket();
// To every address. Returns 0 or an errno.
[[nodiscard]] int bind_to_port(const Descriptor& socket, std::uint16_t port) noexcept;
// A connected one. If there is none, `errno` says why.
[[nodiscard]] Descriptor udp_socket_to(const Endpoint& peer, const IpAddress& source,
                                       int interface) noexcept;

// Returns whether the kernel has taken it.
bool set_option(int socket, int level, int name, int value) noexcept;
[[nodiscard]] int get_option(int socket, int level, int name) noexcept;

}  // namespace manaq::bus
