#include "bus/udp_socket.hpp"

#include <bit>
#include <cerrno>

#include "base/bytes.hpp"
#include "base/fail.hpp"

namespace manaq::bus {
namespace {

Descriptor open_unfragmented(int family) noexcept {
  Descriptor made(socket(family, SOCK_DGRAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!made) return made;
  set_option(made.get(), IPPROTO_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO);
  if (family == AF_INET) return made;
  set_option(made.get(), IPPROTO_IPV6, IPV6_MTU_DISCOVER, IPV6_PMTUDISC_DO);
  set_option(made.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  return made;
}

}  // namespace

SocketAddress::SocketAddress(const Endpoint& endpoint, int interface) noexcept {
  if (endpoint.address.is_ipv4()) {
    store(reinterpret_cast<std::byte*>(&storage_),
          sockaddr_in{.sin_family = AF_INET,
                      .sin_port = swap16(endpoint.port),
                      .sin_addr = load<in_addr>(bytes_of(endpoint.address).last<4>().data()),
                      .sin_zero = {}});
    return;
  }
  storage_ = {.sin6_family = AF_INET6,
              .sin6_port = swap16(endpoint.port),
              .sin6_flowinfo = 0,
              .sin6_addr = std::bit_cast<in6_addr>(endpoint.address),
              .sin6_scope_id = static_cast<std::uint32_t>(interface)};
}

Endpoint SocketAddress::endpoint() const noexcept {
  const std::uint16_t port = swap16(storage_.sin6_port);
  if (storage_.sin6_family == AF_INET6) return {std::bit_cast<IpAddress>(storage_.sin6_addr), port};
  const in_addr address = load<sockaddr_in>(bytes_of(storage_).data()).sin_addr;
  return {IpAddress::from_ipv4(std::bit_cast<std::array<std::uint8_t, 4>>(address)), port};
}

Descriptor udp_socket() {
  Descriptor made = open_unfragmented(AF_INET6);
  if (!made && errno == EAFNOSUPPORT) made = open_unfragmented(AF_INET);
  if (!made) fail_with_errno("create a UDP socket");
  return made;
}

int bind_to_port(const Descriptor& socket, std::uint16_t port) noexcept {
  const bool is_ipv4 = get_option(socket.get(), SOL_SOCKET, SO_DOMAIN) == AF_INET;
  SocketAddress any({is_ipv4 ? IpAddress::from_ipv4({}) : IpAddress{}, port});
  return bind(socket.get(), any.get(), SocketAddress::size()) == 0 ? 0 : errno;
}

Descriptor udp_socket_to(const Endpoint& peer, const IpAddress& source, int interface) noexcept {
  Descriptor made = open_unfragmented(source.is_ipv4() ? AF_INET : AF_INET6);
  SocketAddress from({source, 0}, interface);
  SocketAddress to(peer, interface);
  if (!made || (bind(made.get(), from.get(), SocketAddress::size()) == 0 &&
                connect(made.get(), to.get(), SocketAddress::size()) == 0))
    return made;
  const int error = errno;
  made = {};
  errno = error;
  return made;
}

bool set_option(int socket, int level, int name, int value) noexcept {
  return setsockopt(socket, level, name, &value, sizeof value) == 0;
}

int get_option(int socket, int level, int name) noexcept {
  int value = 0;
  socklen_t bytes = sizeof value;
  getsockopt(socket, level, name, &value, &bytes);
  return value;
}

}  // namespace manaq::bus
