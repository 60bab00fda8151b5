#include "softnic/link/shm/process_socket.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <mutex>
#include <set>
#include <tuple>

#include "base/fail.hpp"
#include "bus/unix_socket.hpp"
#include "softnic/link/shm/messages.hpp"

namespace manaq::softnic {
namespace {

struct OpenSockets {
  std::mutex mutex;
  std::set<int> numbers;
  std::set<int> owed_farewell;
};

OpenSockets& open_sockets();

// The numbers stay taken, since their owners may yet close them.
void let_go_in_child() noexcept {
  for (const int number : open_sockets().numbers) {
    close(number);
    const int stand_in = eventfd(0, EFD_CLOEXEC);
    if (stand_in == number || stand_in < 0) continue;
    dup3(stand_in, number, O_CLOEXEC);
    close(stand_in);
  }
  open_sockets().mutex.unlock();
}

void say_farewell(int socket) noexcept {
  std::ignore = shm::send(socket, bytes_of(shm::Type::farewell));
}

void say_farewell_to_all() noexcept {
  const std::scoped_lock lock(open_sockets().mutex);
  std::ranges::for_each(open_sockets().owed_farewell, say_farewell);
}

// Never destroyed: a device may be open until the process ends.
OpenSockets& open_sockets() {
  static OpenSockets* const kSockets = [] {  // NOLINT(*-non-const-global-variables)
    pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                   let_go_in_child);
    std::atexit(say_farewell_to_all);
    return new OpenSockets;  // NOLINT(*-owning-memory)
  }();
  return *kSockets;
}

}  // namespace

template <class Make>
ProcessSocket::ProcessSocket(Make make) {
  const std::scoped_lock lock(open_sockets().mutex);
  Descriptor made = make();
  if (made) open_sockets().numbers.insert(made.get());
  descriptor_ = std::move(made);
}

ProcessSocket::~ProcessSocket() {
  if (!descriptor_) return;
  const std::scoped_lock lock(open_sockets().mutex);
  if (open_sockets().owed_farewell.erase(get()) != 0) say_farewell(get());
  open_sockets().numbers.erase(get());
  descriptor_ = {};
}

void ProcessSocket::promise_farewell() const {
  const std::scoped_lock lock(open_sockets().mutex);
  open_sockets().owed_farewell.insert(get());
}

ProcessSocket ProcessSocket::open() {
  return ProcessSocket([] { return bus::unix_socket(SOCK_SEQPACKET); });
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
