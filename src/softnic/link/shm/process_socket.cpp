#include "softnic/link/shm/process_socket.hpp"

#include <pthread.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <set>
#include <tuple>

#include "base/fail.hpp"
#include "base/unix_socket.hpp"
#include "softnic/link/shm/messages.hpp"

namespace manaq::softnic {
namespace {

struct Farewells {
  std::mutex mutex;
  std::set<int> owed;
};

void say_farewell(int socket) noexcept {
  std::ignore = shm::send(socket, bytes_of(shm::Type::farewell));
}

// Never destroyed: a device may be open until the process ends.
Farewells& farewells() {
  static Farewells* const kFarewells = [] {  // NOLINT(*-non-const-global-variables)
    const auto unlock = [] { farewells().mutex.unlock(); };
    pthread_atfork([] { farewells().mutex.lock(); }, unlock, unlock);
    std::atexit([] {
      const std::scoped_lock lock(farewells().mutex);
      std::ranges::for_each(farewells().owed, say_farewell);
    });
    return new Farewells;  // NOLINT(*-owning-memory)
  }();
  return *kFarewells;
}

}  // namespace

ProcessSocket::~ProcessSocket() {
  if (!descriptor_) return;
  const std::scoped_lock lock(farewells().mutex);
  if (farewells().owed.erase(get()) != 0) say_farewell(get());
}

void ProcessSocket::promise_farewell() const {
  const std::scoped_lock lock(farewells().mutex);
  farewells().owed.insert(get());
}

ProcessSocket ProcessSocket::open() {
  farewells();  // now, so that exit handlers that the program adds later run before it
  return ProcessSocket([] { return unix_socket(SOCK_SEQPACKET); });
}

ProcessSocket ProcessSocket::adopt(Descriptor socket) {
  return ProcessSocket([&] { return std::move(socket); });
}

ProcessSocket ProcessSocket::accept() const {
  return ProcessSocket([this] {
    Descriptor caller(accept4(get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
    if (!caller && errno != EAGAIN && errno != ECONNABORTED)
      fail_with_errno("take a call on the local link");
    return caller;
  });
}

}  // namespace manaq::softnic
