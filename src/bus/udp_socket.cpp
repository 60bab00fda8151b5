#include "bus/udp_socket.hpp"

#include <cerrno>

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

}  // namespace manaq::bus
