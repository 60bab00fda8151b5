#include "softnic/link/shm/messages.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "base/fail.hpp"
#include "base/file_limit.hpp"

namespace manaq::softnic::shm {
namespace {

struct alignas(cmsghdr) Control
    : std::array<std::byte, CMSG_SPACE(Directory::kBlocks * sizeof(int))> {};

iovec part_of(std::span<const std::byte> bytes) noexcept {
  return {const_cast<std::byte*>(bytes.data()), bytes.size()};  // NOLINT(*-const-cast): C's type
}

}  // namespace

void Message::require(std::size_t size, std::size_t least_files) const {
  if (bytes.size() == size && files.size() >= least_files) return;
  throw Error(std::errc::protocol_error,
              {.action = "read its message",
               .cause = fmt::format("one of type {} has {} bytes and {} descriptors", raw(type()),
                                    bytes.size(), files.size())});
}

int send(int socket, std::span<const std::byte> head, std::span<const int> files,
         std::span<const std::byte> rest) noexcept {
  std::array parts{part_of(head), part_of(rest)};
  Control control{};
  msghdr message{};
  message.msg_iov = parts.data();
  message.msg_iovlen = parts.size();
  if (!files.empty()) {
    store(control.data(), cmsghdr{CMSG_LEN(files.size_bytes()), SOL_SOCKET, SCM_RIGHTS});
    std::memcpy(&control[CMSG_LEN(0)], files.data(), files.size_bytes());
    message.msg_control = control.data();
    message.msg_controllen = CMSG_SPACE(files.size_bytes());
  }
  const auto attempt = [&] {
    return sendmsg(socket, &message, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0 ? 0 : errno;
  };
  // All the descriptors that a user has in flight count against the sender's limit.
  if (const int error = attempt(); error != ETOOMANYREFS) return error;
  const FileLimitRaised raised;
  return attempt();
}

std::optional<Message> peek(int socket, std::span<std::byte> buffer, std::size_t most_files) {
  iovec part = part_of(buffer);
  Control control{};
  msghdr header{};
  header.msg_iov = &part;
  header.msg_iovlen = 1;
  header.msg_control = control.data();
  header.msg_controllen = CMSG_SPACE(most_files * sizeof(int));
  const auto look = [&] {
    return recvmsg(socket, &header, MSG_PEEK | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  };
  ssize_t size = look();
  // A peer that ended with messages unread. Its own are still there.
  if (size < 0 && errno == ECONNRESET) size = look();
  if (size < 0 && errno == EAGAIN) return std::nullopt;
  Message message;
  if (size < 0) return message;

  message.bytes = buffer.first(static_cast<std::size_t>(size));
  if (const cmsghdr* files = CMSG_FIRSTHDR(&header); files != nullptr) {
    for (std::size_t at = CMSG_LEN(0); at < files->cmsg_len; at += sizeof(int))
      message.files.emplace_back(load<int>(&control[at]));
  }
  const bool needs_files = size != 0 && message.type() != Type::wake_socket;
  if ((header.msg_flags & MSG_CTRUNC) != 0 && message.files.size() < most_files && needs_files) {
    errno = EMFILE;
    fail_with_errno("take a descriptor from a process of the local link");
  }
  return message;
}

void consume(int socket) noexcept {
  while (recv(socket, nullptr, 0, MSG_DONTWAIT) < 0 && errno == ECONNRESET) {
  }
}

}  // namespace manaq::softnic::shm
