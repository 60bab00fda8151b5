#include "softnic/link/udp/socket_group.hpp"

#include <fcntl.h>
#include <linux/filter.h>
#include <linux/sockios.h>
#include <netinet/udp.h>
#include <sys/ioctl.h>
#include <sys/select.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <tuple>
#include <vector>

#include "base/fail.hpp"
#include "base/file_limit.hpp"
#include "base/shortage.hpp"
#include "bus/udp_socket.hpp"
#include "softnic/link/directory.hpp"
#include "softnic/link/shm/messages.hpp"
#include "wire/packet.hpp"

namespace manaq::softnic::udp {
namespace {

constexpr const char* kOpening = "open UDP port 4791";

// What is for no block goes to the first, as QP 1's packets do.
void steer_by_qp_number(const Descriptor& socket) {
  std::array<sock_filter, 6> code{
      {BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(wire::Bth, destination)),
       BPF_STMT(BPF_ALU | BPF_AND | BPF_K, Psn::kMax),
       BPF_STMT(BPF_ALU | BPF_DIV | BPF_K, Directory::kQpNumbersPerBlock),
       BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, Directory::kBlocks, 1, 0), BPF_STMT(BPF_RET | BPF_A, 0),
       BPF_STMT(BPF_RET | BPF_K, 0)}};
  if (!set_option(socket.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF,
                  sock_fprog{code.size(), code.data()}))
    fail_with_errno(kOpening);
}

}  // namespace

Descriptor receiving_socket(const KernelInterface& interface, int buffer_bytes) {
  Descriptor socket = bus::udp_socket();
  const auto set = [&](int level, int name, int value = 1) {
    return set_option(socket.get(), level, name, value);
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

// Their numbers lie above the usual `ulimit -n` if the hard limit allows, so that they take none of
// the program's own, nor of those that `select` can watch.
SocketGroup::SocketGroup(std::vector<Descriptor> sockets, std::uint64_t usual_limit) {
  const int lowest = static_cast<int>(std::min<std::uint64_t>(usual_limit, FD_SETSIZE));
  for (Descriptor& socket : sockets) {
    if (Descriptor moved(fcntl(socket.get(), F_DUPFD_CLOEXEC, lowest)); moved)
      socket = std::move(moved);
    sockets_.push_back(ProcessSocket::adopt(std::move(socket)));
  }
}

std::optional<SocketGroup> SocketGroup::create(const KernelInterface& interface, int buffer_bytes) {
  // The first is bound alone, so that of two processes only one gets further.
  std::vector<Descriptor> sockets;
  errno = bus::bind_to_port(sockets.emplace_back(receiving_socket(interface, buffer_bytes)),
                            hw::kRocePort);
  if (errno == EADDRINUSE) return std::nullopt;
  if (errno != 0) fail_with_errno(kOpening);
  set_option(sockets.front().get(), SOL_SOCKET, SO_REUSEPORT, 1);

  const FileLimitRaised limit;
  require_room(kOpening, {.descriptors = Directory::kBlocks});
  while (sockets.size() != Directory::kBlocks) {
    const Descriptor& socket = sockets.emplace_back(receiving_socket(interface, buffer_bytes));
    set_option(socket.get(), SOL_SOCKET, SO_REUSEPORT, 1);
    errno = bus::bind_to_port(socket, hw::kRocePort);
    if (errno != 0) fail_with_errno(kOpening);
  }
  steer_by_qp_number(sockets.front());
  return SocketGroup(std::move(sockets), limit.usual());
}

std::optional<SocketGroup> SocketGroup::receive(const Descriptor& asking) {
  std::array<std::byte, 1> type{};
  if (recv(asking.get(), type.data(), 1, MSG_PEEK | MSG_DONTWAIT) != 1) return std::nullopt;
  const FileLimitRaised limit;
  require_room(kOpening, {.descriptors = Directory::kBlocks});
  shm::Message answer = shm::peek(asking.get(), type, Directory::kBlocks).value_or(shm::Message{});
  std::ignore = answer.as<shm::Type>(Directory::kBlocks);
  return SocketGroup(std::move(answer.files), limit.usual());
}

// All the asker's peers have the same socket. What is in flight counts against the whole user, so
// one answer is enough.
void SocketGroup::give_to(const Descriptor& asker) const {
  if (int unread = 0; ioctl(asker.get(), SIOCOUTQ, &unread) != 0 || unread != 0) return;
  std::array<int, Directory::kBlocks> files{};
  std::ranges::transform(sockets_, files.begin(), &ProcessSocket::get);
  errno = shm::send(asker.get(), bytes_of(shm::Type::sockets), files);
  if (errno == ETOOMANYREFS || errno == ENOMEM || errno == ENOBUFS)
    fail_with_errno("give the UDP sockets to another process", "raise the limit with `ulimit -n`");
}

}  // namespace manaq::softnic::udp
