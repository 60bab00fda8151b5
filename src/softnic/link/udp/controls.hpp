// The control messages of sendmsg(2) and recvmsg(2).
#pragma once

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <bit>
#include <cstddef>
#include <span>

#include "base/bytes.hpp"
#include "base/socket.hpp"

namespace manaq::softnic::udp {

// Room for an address, and three numbers.
class DatagramControls {
 public:
  template <class Value>
  void add(int level, int type, const Value& value) noexcept {
    store(&bytes_[used_], cmsghdr{CMSG_LEN(sizeof value), level, type});
    store(&bytes_[used_ + CMSG_LEN(0)], value);
    used_ += CMSG_SPACE(sizeof value);
  }
  void add_source(const IpAddress& address) noexcept {
    if (!address.is_ipv4())
      return add(IPPROTO_IPV6, IPV6_PKTINFO, in6_pktinfo{std::bit_cast<in6_addr>(address), 0});
    add(IPPROTO_IP, IP_PKTINFO,
        in_pktinfo{0, load<in_addr>(bytes_of(address).last<4>().data()), {}});
  }
  void clear() noexcept { used_ = 0; }

  [[nodiscard]] msghdr to_send(std::span<iovec> parts, SocketAddress* to) noexcept {
    msghdr message = to_receive(parts, to);
    message.msg_controllen = used_;
    return message;
  }
  [[nodiscard]] msghdr to_receive(std::span<iovec> parts, SocketAddress* from) noexcept {
    return {.msg_name = from->get(),
            .msg_namelen = SocketAddress::size(),
            .msg_iov = parts.data(),
            .msg_iovlen = parts.size(),
            .msg_control = bytes_.data(),
            .msg_controllen = bytes_.size(),
            .msg_flags = 0};
  }

 private:
  alignas(cmsghdr)
      std::array<std::byte, CMSG_SPACE(sizeof(in6_pktinfo)) + 3 * CMSG_SPACE(sizeof(int))> bytes_{};
  std::size_t used_ = 0;
};

template <class Visit>
void for_each_control(msghdr& message, Visit visit) {
  for (cmsghdr* each = CMSG_FIRSTHDR(&message); each != nullptr;
       each = CMSG_NXTHDR(&message, each)) {
    visit(each->cmsg_level, each->cmsg_type,
          std::as_bytes(std::span(CMSG_DATA(each), each->cmsg_len - CMSG_LEN(0))));
  }
}

}  // namespace manaq::softnic::udp
