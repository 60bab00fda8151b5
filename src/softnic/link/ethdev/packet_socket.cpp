#include "softnic/link/ethdev/packet_socket.hpp"

#include <linux/if_packet.h>
#include <sys/socket.h>

#include "base/fail.hpp"
#include "base/socket.hpp"

namespace manaq::softnic {

PacketSocket::PacketSocket(const KernelInterface& interface)
    : socket_(socket(AF_PACKET, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  const auto set = [&](int option, const auto& value) {
    return set_option(socket_.get(), SOL_PACKET, option, value);
  };
  const sockaddr_ll where{AF_PACKET, 0, interface.index, 0, 0, 0, {}};
  // Without the bypass, af_packet would receive what this sends.
  if (!socket_ || !set(PACKET_QDISC_BYPASS, 1) ||
      !set(PACKET_ADD_MEMBERSHIP, packet_mreq{interface.index, PACKET_MR_PROMISC, 0, {}}) ||
      bind(socket_.get(), reinterpret_cast<const sockaddr*>(&where), sizeof where) != 0) {
    fail_with_errno(fmt::format("open a packet socket on {}", interface.name));
  }
}

bool PacketSocket::send(std::span<const std::byte> frame) const noexcept {
  return ::send(socket_.get(), frame.data(), frame.size(), 0) == std::ssize(frame);
}

}  // namespace manaq::softnic
