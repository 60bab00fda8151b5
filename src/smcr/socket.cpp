#include "smcr/socket.hpp"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

#include <algorithm>
#include <cerrno>

#include "base/fail.hpp"
#include "base/socket.hpp"

namespace manaq::smcr {
namespace {

constexpr int kSocketFlags = SOCK_NONBLOCK | SOCK_CLOEXEC;

}  // namespace

Socket::Socket(Worker& worker, Descriptor descriptor, const Endpoint& peer)
    : worker_(&worker),
      descriptor_(std::move(descriptor)),
      local_(local_end(descriptor_.get())),
      peer_(peer) {
  set_option(descriptor_.get(), IPPROTO_TCP, TCP_NODELAY, 1);
  set_option(descriptor_.get(), SOL_SOCKET, SO_LINGER, linger{.l_onoff = 1, .l_linger = 0});
}

void Socket::fail(const char* verb) const {
  const int error = errno;
  throw Error(static_cast<std::errc>(error),
              {.action = fmt::format("{} {}", verb, peer_.to_string()),
               .cause = std::generic_category().message(error)});
}

Socket Socket::bound(Worker& worker, Endpoint local) {
  const int family = local.address.is_ipv4() ? AF_INET : AF_INET6;
  Descriptor descriptor(socket(family, SOCK_STREAM | kSocketFlags, 0));
  if (!descriptor && errno == EAFNOSUPPORT && local.address == IpAddress{})
    return bound(worker, {IpAddress::from_ipv4({}), local.port});
  if (!descriptor) fail_with_errno("open a TCP socket");
  if (family == AF_INET6) set_option(descriptor.get(), IPPROTO_IPV6, IPV6_V6ONLY, 0);
  if (local.port != 0) set_option(descriptor.get(), SOL_SOCKET, SO_REUSEADDR, 1);
  if (SocketAddress name(local); bind(descriptor.get(), name.get(), SocketAddress::size()) != 0)
    fail_with_errno("use the TCP address " + local.to_string());
  return {worker, std::move(descriptor)};
}

void Socket::listen() const {
  if (::listen(descriptor_.get(), SOMAXCONN) != 0)
    fail_with_errno("listen on " + local_.to_string());
}

std::optional<Socket> Socket::accept() const {
  SocketAddress peer;
  socklen_t bytes = SocketAddress::size();
  Descriptor accepted(accept4(descriptor_.get(), peer.get(), &bytes, kSocketFlags));
  if (accepted) return Socket(*worker_, std::move(accepted), peer.endpoint());
  if (errno == EAGAIN || errno == ECONNABORTED) return std::nullopt;
  fail_with_errno("accept on " + local_.to_string());
}

Task<> Socket::connect(Endpoint peer, Instant deadline) {
  peer_ = peer;
  SocketAddress name(peer);
  if (::connect(descriptor_.get(), name.get(), SocketAddress::size()) != 0) {
    if (errno != EINPROGRESS) fail("connect to");
    co_await ready(POLLOUT, deadline);
    errno = get_option(descriptor_.get(), SOL_SOCKET, SO_ERROR);
    if (errno != 0) fail("connect to");
  }
  local_ = local_end(descriptor_.get());
}

std::optional<std::size_t> Socket::send(std::span<const std::byte> data) const {
  const ssize_t sent = ::send(descriptor_.get(), data.data(), data.size(), MSG_NOSIGNAL);
  if (sent >= 0) return sent;
  if (errno != EAGAIN) fail("send to");
  return std::nullopt;
}

std::optional<std::size_t> Socket::receive(std::span<std::byte> into, int flags) const {
  const ssize_t got = recv(descriptor_.get(), into.data(), into.size(), flags);
  if (got >= 0) return got;
  if (errno != EAGAIN) fail("receive from");
  return std::nullopt;
}

Task<> Socket::send_all(std::span<const std::byte> data, Instant deadline) const {
  while (!data.empty()) {
    const std::optional<std::size_t> sent = send(data);
    if (!sent) co_await ready(POLLOUT, deadline);
    data = data.subspan(sent.value_or(0));
  }
}

Task<> Socket::receive_all(std::span<std::byte> into, Instant deadline) const {
  while (!into.empty()) {
    const std::optional<std::size_t> got = receive(into);
    if (got == 0) {
      throw Error(std::errc::connection_reset,
                  {.action = "receive from " + peer_.to_string(),
                   .cause = "it has closed the connection during the handshake"});
    }
    if (!got) co_await ready(POLLIN, deadline);
    into = into.subspan(got.value_or(0));
  }
}

Task<> Socket::ready(short events, Instant deadline) const {
  const bool in_time = co_await worker_->ready(descriptor_.get(), events, deadline);
  if (in_time) co_return;
  errno = ETIMEDOUT;
  fail("get an answer from");
}

Socket::Input Socket::input() const noexcept {
  std::byte first{};
  const ssize_t got = recv(descriptor_.get(), &first, 1, MSG_PEEK);
  if (got >= 0) return got == 0 ? Input::end : Input::data;
  return errno == EAGAIN ? Input::nothing : Input::failure;
}

bool Socket::is_reset() const noexcept {
  pollfd watched{.fd = descriptor_.get(), .events = 0, .revents = 0};
  return poll(&watched, 1, 0) > 0 && (watched.revents & POLLERR) != 0;
}

bool Socket::all_acknowledged() const {
  int bytes = 0;
  if (ioctl(descriptor_.get(), SIOCOUTQ, &bytes) != 0) fail("send to");
  if (bytes == 0) return true;
  errno = get_option(descriptor_.get(), SOL_SOCKET, SO_ERROR);
  if (errno != 0) fail("send to");
  return false;
}

bool Socket::awaits_acknowledgement() const noexcept {
  int bytes = 0;
  return ioctl(descriptor_.get(), SIOCOUTQ, &bytes) == 0 && bytes != 0;
}

void Socket::keep_alive(Duration period) const noexcept {
  constexpr int kProbes = 3;
  constexpr int kLongestSeconds = 32'767;
  const auto whole = std::chrono::ceil<std::chrono::seconds>(period).count();
  const int seconds = std::min(static_cast<int>(whole), kLongestSeconds);
  set_option(descriptor_.get(), IPPROTO_TCP, TCP_KEEPIDLE, seconds);
  set_option(descriptor_.get(), IPPROTO_TCP, TCP_KEEPINTVL, std::max(seconds / kProbes, 1));
  set_option(descriptor_.get(), IPPROTO_TCP, TCP_KEEPCNT, kProbes);
  set_option(descriptor_.get(), SOL_SOCKET, SO_KEEPALIVE, 1);
}

void Socket::acknowledge_now() const noexcept {
  set_option(descriptor_.get(), IPPROTO_TCP, TCP_QUICKACK, 1);
}

void Socket::shutdown_writing() const noexcept { shutdown(descriptor_.get(), SHUT_WR); }

void Socket::finish() const noexcept {
  set_option(descriptor_.get(), SOL_SOCKET, SO_LINGER, linger{});
  shutdown(descriptor_.get(), SHUT_RDWR);
}

void Socket::reset() const noexcept {
  const sockaddr nobody{.sa_family = AF_UNSPEC, .sa_data = {}};
  std::ignore = ::connect(descriptor_.get(), &nobody, sizeof nobody);
}

}  // namespace manaq::smcr
