#include "nvmf/service.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

#include "common/program.hpp"

namespace manaq::storage {
namespace {

// NOLINTNEXTLINE(*-avoid-non-const-global-variables): a signal handler has no other way to it
std::atomic<int> hangups = -1;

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

}  // namespace manaq::storage
