#include "fuzz/vfio_user_peer.hpp"

#include <sys/socket.h>

#include <cstring>

namespace manaq::fuzz {

void send_damaged(Input& input, const Descriptor& socket, protocol::Header header,
                  const protocol::Payload& payload) {
  std::vector<std::byte> bytes(sizeof(protocol::Header));
  for (const auto part : {payload.body, payload.data})
    bytes.insert(bytes.end(), part.begin(), part.end());
  if (input.one_in(32)) bytes.resize(sizeof(protocol::Header) + input.below(bytes.size()));
  header.bytes = static_cast<std::uint32_t>(bytes.size());
  store(bytes.data(), header);
  if (input.one_in(8))
    input.damage(std::span(bytes).subspan(input.one_in(8) ? 0 : sizeof(protocol::Header)));

  iovec piece{bytes.data(), bytes.size()};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{};
  message.msg_iov = &piece;
  message.msg_iovlen = 1;
  if (!payload.descriptors.empty()) {
    message.msg_control = control.data();
    message.msg_controllen = control.size();
    *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof(int)), SOL_SOCKET, SCM_RIGHTS};
    std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), payload.descriptors.data(), sizeof(int));
  }
  sendmsg(socket.get(), &message, MSG_NOSIGNAL);
}

}  // namespace manaq::fuzz
