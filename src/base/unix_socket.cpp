#include "base/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <cstddef>

#include "base/fail.hpp"

namespace manaq {
namespace {

int call_with_address(decltype(connect) call, const Descriptor& socket, const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  constexpr std::size_t kLongest = sizeof address.sun_path - 1;
  if (path.empty() || path.size() > kLongest) {
    fail_invalid({.action = fmt::format("use the socket \"{}\"", path),
                  .cause = fmt::format("its path has {} characters", path.size()),
                  .remedy = fmt::format("give a path of 1 to {} characters", kLongest)});
  }
  path.copy(&address.sun_path[0], kLongest);
  const auto* generic = reinterpret_cast<const sockaddr*>(&address);
  const auto bytes = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + path.size());
  return call(socket.get(), generic, bytes) == 0 ? 0 : errno;
}

}  // namespace

Descriptor unix_socket(int type) {
  Descriptor made(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  if (!made) fail_with_errno("create a socket", "raise the limit with `ulimit -n`");
  return made;
}

int bind_to(const Descriptor& socket, const std::string& path) {
  return call_with_address(bind, socket, path);
}

int connect_to(const Descriptor& socket, const std::string& path) {
  return call_with_address(connect, socket, path);
}

ucred peer_of(const Descriptor& socket) {
  ucred peer{};
  socklen_t bytes = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &bytes) != 0) {
    fail_with_errno("learn who is at the other end of a socket");
  }
  return peer;
}

}  // namespace manaq
