#include "softnic/link/udp/socket_group.hpp"

#include <linux/filter.h>
#include <netinet/udp.h>

#include <array>
#include <bit>
#include <cerrno>
#include <vector>

#include "base/fail.hpp"
#include "base/shortage.hpp"
#include "bus/udp_socket.hpp"
#include "softnic/link/shm/messages.hpp"
#include "softnic/link/socket_pair.hpp"
#include "softnic/link/udp/controls.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic::udp {
namespace {

using Files = std::array<int, Directory::kBlocks>;
using FileControls = Controls<CMSG_SPACE(sizeof(Files))>;

constexpr const char* kOpening = "open UDP port 4791";

Descriptor new_socket(const KernelInterface& interface, int buffer_bytes) {
  Descriptor socket = bus::udp_socket();
  const auto set = [&](int level, int name, int value = 1) {
    return bus::set_option(socket.get(), level, name, value);
  };
  if (!set(SOL_SOCKET, SO_BINDTOIFINDEX, interface.index) || !set(IPPROTO_UDP, UDP_GRO))
    fail_with_errno(kOpening, "the UDP link needs Linux 5.7 or later");
  set(SOL_SOCKET, SO_RCVBUF, buffer_bytes / 2);  // which the kernel doubles
  set(IPPROTO_IP, IP_RECVTOS);
  if (!set(IPPROTO_IPV6, IPV6_RECVPKTINFO)) set(IPPROTO_IP, IP_PKTINFO);
  set(IPPROTO_IPV6, IPV6_RECVTCLASS);
  set(IPPROTO_UDP, UDP_NO_CHECK6_RX);  // other RoCE stacks send no checksum
  return socket;
}

// What is for no block goes to the first, as QP 1's packets do.
void steer_by_qp_number(const Descriptor& socket) {
  std::array<sock_filter, 6> code{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(wire::Bth, destination)),
       BPF_STMT(BPF_ALU | BPF_AND | BPF_K, Psn::kMax),
       BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, Directory::kQpNumbersPerBlock),
       BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, Directory::kBlocks, 1, 0), BPF_STMT(BPF_RET | BPF_A, 0),
       BPF_STMT(BPF_RET | BPF_K, 0)}};
  const sock_fprog program{code.size(), code.data()};
  if (setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) != 0)
    fail_with_errno(kOpening);
}

}  // namespace

std::optional<SocketGroup> SocketGroup::create(const KernelInterface& interface, int buffer_bytes) {
  std::vector<Descriptor> sockets;
  Files files{};
  for (int& file : files) {
    // The first is bound alone, so that of two processes only one gets further.
    const bool is_first = sockets.empty();
    const Descriptor& socket = sockets.emplace_back(new_socket(interface, buffer_bytes));
    file = socket.get();
    bus::set_option(file, SOL_SOCKET, SO_REUSEPORT, is_first ? 0 : 1);
    errno = bus::bind_to_port(socket, hw::kRocePort);
    if (errno == EADDRINUSE && is_first) return std::nullopt;
    if (errno != 0) fail_with_errno(kOpening);
    if (!is_first) continue;
    bus::set_option(file, SOL_SOCKET, SO_REUSEPORT, 1);
    require_room(kOpening, {.descriptors = Directory::kBlocks + 2});
  }
  steer_by_qp_number(sockets.front());

  std::array<Descriptor, 2> ends = socket_pair();
  std::byte byte{};
  iovec part{&byte, 1};
  FileControls controls;
  controls.add(SOL_SOCKET, SCM_RIGHTS, files);
  const msghdr message = controls.to_send({&part, 1});
  errno = shm::send(ends[1].get(), message);
  if (errno != 0) fail_with_errno(kOpening, "raise the limit with `ulimit -n`");
  return SocketGroup(std::move(ends[0]));
}

ProcessSocket SocketGroup::socket_of(std::uint32_t block) const {
  std::byte byte{};
  iovec part{&byte, 1};
  FileControls controls;
  msghdr message = controls.to_receive({&part, 1});
  message.msg_controllen = CMSG_LEN((block + 1) * sizeof(int));
  std::vector<Descriptor> sockets;
  sockets.reserve(block + 1);
  if (recvmsg(holder(), &message, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC) != 1)
    fail_with_errno(kOpening);
  for_each_control(message, [&](int /*level*/, int /*type*/, std::span<const std::byte> data) {
    for (std::size_t at = 0; at < data.size(); at += sizeof(int))
      sockets.emplace_back(load<int>(&data[at]));
  });
  errno = EMFILE;
  if (sockets.size() <= block) fail_with_errno(kOpening);
  return ProcessSocket::adopt(std::move(sockets[block]));
}

}  // namespace manaq::softnic::udp
