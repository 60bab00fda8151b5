#include "perf/socket.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <memory>
#include <thread>

#include "common/program.hpp"
#include "common/signals.hpp"

namespace manaq::perf {
namespace {

using namespace std::chrono_literals;

constexpr int kFlags = SOCK_CLOEXEC | SOCK_NONBLOCK;
constexpr auto kSlice = 50ms;

using Addresses = std::unique_ptr<addrinfo, decltype(&freeaddrinfo)>;

Addresses resolve(const std::string& host, std::uint16_t port) {
  addrinfo hints = {};
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), std::to_string(port).c_str(), &hints, &first)) {
    app::refuse({.action = fmt::format("find \"{}\"", host), .cause = gai_strerror(error)});
  }
  return {first, freeaddrinfo};
}

void set_option(const Socket& socket, int level, int name, int value) {
  setsockopt(socket.fd(), level, name, &value, sizeof value);
}

// Short messages go at once, and a peer whose machine vanishes is noticed within half a minute.
Socket tuned(Socket socket) {
  set_option(socket, IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(socket, SOL_SOCKET, SO_KEEPALIVE, 1);
  for (const int name : {TCP_KEEPIDLE, TCP_KEEPINTVL, TCP_KEEPCNT}) {
    set_option(socket, IPPROTO_TCP, name, 5);
  }
  return socket;
}

// Returns 0, or an errno.
int try_connect(const Socket& socket, const addrinfo& address, Deadline deadline) {
  if (::connect(socket.fd(), address.ai_addr, address.ai_addrlen) == 0) return 0;
  if (errno != EINPROGRESS) return errno;
  if (!socket.wait(POLLOUT, deadline)) return ETIMEDOUT;
  int error = 0;
  socklen_t length = sizeof error;
  getsockopt(socket.fd(), SOL_SOCKET, SO_ERROR, &error, &length);
  return error;
}

bool has_ipv6() { return Socket(socket(AF_INET6, SOCK_STREAM | kFlags, 0)).fd() >= 0; }

}  // namespace

Socket Socket::adopt(int fd) noexcept {
  fcntl(fd, F_SETFL, O_NONBLOCK);
  return Socket(fd);
}

Socket Socket::listen(const std::optional<std::string>& address, std::uint16_t port) {
  const std::string host = address.value_or(has_ipv6() ? "::" : "0.0.0.0");
  const std::string action = fmt::format("listen on {} port {}", host, port);
  const Addresses local = resolve(host, port);
  Socket listener(socket(local->ai_family, SOCK_STREAM | kFlags, 0));
  if (listener.fd() < 0) app::fail_system_call(action);
  set_option(listener, SOL_SOCKET, SO_REUSEADDR, 1);
  if (local->ai_family == AF_INET6) set_option(listener, IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (bind(listener.fd(), local->ai_addr, local->ai_addrlen) != 0 ||
      ::listen(listener.fd(), 1) != 0) {
    app::fail_system_call(action, "choose another port with -p, or address with --bind");
  }
  return listener;
}

Socket Socket::connect(const std::string& host, std::uint16_t port, Deadline deadline) {
  const Addresses addresses = resolve(host, port);
  int error = 0;
  do {
    for (const addrinfo* address = addresses.get(); address != nullptr;
         address = address->ai_next) {
      Socket attempt(socket(address->ai_family, SOCK_STREAM | kFlags, 0));
      error = attempt.fd() < 0 ? errno : try_connect(attempt, *address, deadline);
      if (error == 0) return tuned(std::move(attempt));
    }
    app::signals::throw_if_pending("finish the test");
    std::this_thread::sleep_for(kSlice);
  } while (after(0ms) < deadline);
  throw Error(std::errc::not_connected,
              {.action = fmt::format("connect to {} port {}", host, port),
               .cause = error == ECONNREFUSED ? "nobody listens there"
                                              : std::generic_category().message(error),
               .remedy = "start the same command there first, with --listen"});
}

Socket Socket::accept() const {
  while (wait(POLLIN, Deadline::max())) {
    Socket peer(accept4(fd(), nullptr, nullptr, kFlags));
    if (peer.fd() >= 0) return tuned(std::move(peer));
    if (errno != EAGAIN && errno != ECONNABORTED) break;
  }
  app::fail_system_call("accept the peer");
}

std::uint16_t Socket::local_port() const {
  sockaddr_in6 address = {};  // the port of a sockaddr_in lies in the same place
  socklen_t length = sizeof address;
  if (getsockname(fd(), reinterpret_cast<sockaddr*>(&address), &length) != 0) {
    app::fail_system_call("find the listening port");
  }
  return ntohs(address.sin6_port);
}

bool Socket::wait(short events, Deadline deadline) const {
  // In slices, because another thread may be the one that gets Ctrl-C.
  do {
    app::signals::throw_if_pending("finish the test");
    pollfd watched{.fd = fd(), .events = events, .revents = 0};
    if (poll(&watched, 1, kSlice.count()) > 0) return true;
  } while (after(0ms) < deadline);
  return false;
}

void Socket::signal_input(bool on) const noexcept {
  const f_owner_ex owner{.type = F_OWNER_TID, .pid = gettid()};
  fcntl(fd(), F_SETOWN_EX, &owner);
  fcntl(fd(), F_SETFL, on ? O_NONBLOCK | O_ASYNC : O_NONBLOCK);
}

}  // namespace manaq::perf
