// The addresses and options of the kernel's sockets.
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <bit>

#include "base/addresses.hpp"
#include "base/bytes.hpp"

namespace manaq {

// Of an AF_INET or AF_INET6 address.
[[nodiscard]] inline Endpoint endpoint_of(const sockaddr& address) noexcept {
  const auto* bytes = reinterpret_cast<const std::byte*>(&address);
  const auto ipv4 = load<sockaddr_in>(bytes);  // IPv6 has its port in the same place
  return {address.sa_family == AF_INET
              ? ipv4_from(ipv4.sin_addr)
              : std::bit_cast<IpAddress>(load<sockaddr_in6>(bytes).sin6_addr),
          swap16(ipv4.sin_port)};
}

class SocketAddress {
 public:
  // Room for the kernel to write one.
  SocketAddress() = default;
  // `interface` is the index that a link-local address needs.
  explicit SocketAddress(const Endpoint& endpoint, int interface = 0) noexcept {
    const std::uint16_t port = swap16(endpoint.port);
    if (endpoint.address.is_ipv4()) {
      const in_addr address = std::bit_cast<std::array<in_addr, 4>>(endpoint.address).back();
      store(writable_bytes_of(storage_).data(), sockaddr_in{AF_INET, port, address, {}});
    } else {
      storage_ = {AF_INET6, port, 0, std::bit_cast<in6_addr>(endpoint.address),
                  static_cast<std::uint32_t>(interface)};
    }
  }

  [[nodiscard]] Endpoint endpoint() const noexcept {
    return endpoint_of(*reinterpret_cast<const sockaddr*>(&storage_));
  }
  [[nodiscard]] sockaddr* get() noexcept { return reinterpret_cast<sockaddr*>(&storage_); }
  [[nodiscard]] static constexpr socklen_t size() noexcept { return sizeof storage_; }

 private:
  sockaddr_in6 storage_{};
};

// Where a socket is bound.
[[nodiscard]] inline Endpoint local_end(int socket) noexcept {
  SocketAddress address;
  socklen_t bytes = SocketAddress::size();
  getsockname(socket, address.get(), &bytes);
  return address.endpoint();
}

// Returns whether the kernel has taken it.
template <class Value>
bool set_option(int socket, int level, int name, const Value& value) noexcept {
  return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

// Zeros if the kernel has no such option.
template <class Value = int>
[[nodiscard]] Value get_option(int socket, int level, int name) noexcept {
  Value value{};
  socklen_t bytes = sizeof value;
  getsockopt(socket, level, name, &value, &bytes);
  return value;
}

}  // namespace manaq
