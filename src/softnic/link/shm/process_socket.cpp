#include "softnic/link/shm/process_socket.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <mutex>
#include <set>

#include "base/fail.hpp"
#include "bus/unix_socket.hpp"

namespace manaq::softnic {
namespace {

struct OpenSockets {
  std::mutex mutex;
  std::set<int> numbers;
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

// Never destroyed: a device may be open until the process ends.
OpenSockets& open_sockets() {
  static OpenSockets* const kSockets = [] {  // NOLINT(*-non-const-global-variables)
    pthread_atfork([] { open_sockets().mutex.lock(); }, [] { open_sockets().mutex.unlock(); },
                   let_go_in_child);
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
  open_sockets().numbers.erase(get());
  descriptor_ = {};
}

ProcessSocket ProcessSocket::open() {
  return ProcessSocket([] { return bus::unix_socket(SOCK_SEQPACKET); });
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
