#include "nvmf/service.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <atomic>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstddef>
#include <cstdlib>
#include <string>

#include "common/descriptor.hpp"
#include "common/program.hpp"
#include "nvmf/commands.hpp"

namespace manaq::storage {
namespace {

// NOLINTNEXTLINE(*-avoid-non-const-global-variables): a signal handler has no other way to it
std::atomic<int> hangups = -1;

// Returns an errno, or 0.
int send_datagram(std::string_view name, const std::string& text) noexcept {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (name.size() > sizeof address.sun_path) return ENAMETOOLONG;
  name.copy(address.sun_path, name.size());
  if (name.front() == '@') address.sun_path[0] = '\0';  // an abstract one
  const app::Descriptor sender(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  if (!sender) return errno;
  const auto length = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + name.size());
  const ssize_t sent = sendto(sender.get(), text.data(), text.size(), MSG_NOSIGNAL,
                              reinterpret_cast<const sockaddr*>(&address), length);
  return sent < 0 ? errno : 0;
}

void notify(const std::string& text) {
  const char* name = std::getenv("NOTIFY_SOCKET");
  if (name == nullptr || *name == '\0') return;
  const int error = send_datagram(name, text);
  if (error == 0) return;
  app::log_line(kProgram, fmt::format("cannot notify the service manager at {}: {}", name,
                                      std::generic_category().message(error)));
}

}  // namespace

void catch_hangups() {
  hangups = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  if (hangups < 0) app::fail_system_call("watch for SIGHUP");
  std::signal(SIGHUP, [](int) {
    const int saved = errno;
    eventfd_write(hangups, 1);
    errno = saved;
  });
}

Task<> next_hangup(Worker& worker) {
  for (eventfd_t count = 0; eventfd_read(hangups, &count) != 0;)
    co_await worker.ready(hangups, POLLIN);
}

void notify_ready(std::string_view status) {
  notify(fmt::format("READY=1\nSTATUS={}", status.substr(0, status.find('\n'))));
}

// With the time, it also suits Type=notify-reload.
void notify_reloading() {
  const auto now = std::chrono::steady_clock::now().time_since_epoch();
  notify(fmt::format("RELOADING=1\nMONOTONIC_USEC={}", now / std::chrono::microseconds(1)));
}

void notify_stopping() { notify("STOPPING=1"); }

}  // namespace manaq::storage
