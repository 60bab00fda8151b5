#include "verbs/channel.hpp"

#include <sys/eventfd.h>
#include <sys/uio.h>

#include "base/fail.hpp"

namespace manaq::verbs {

void UnackedEvents::add(std::int64_t events) noexcept {
  if (tag_.is_inherited()) return;
  const std::scoped_lock lock(mutex_);
  open_ += events;
  changed_.notify_all();
}

void UnackedEvents::await_all() noexcept {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return open_ <= 0; });
}

Semaphore::Semaphore() : descriptor_(eventfd(0, EFD_CLOEXEC | EFD_SEMAPHORE)) {
  if (!descriptor_) fail_with_errno("create an event channel", "raise the limit with `ulimit -n`");
}

void Semaphore::raise() const noexcept {
  const Uncancellable uncancellable;
  eventfd_write(fd(), 1);
}

bool Semaphore::lower() const {
  if (tag_.is_inherited()) {
    errno = EIO;
    return false;
  }
  eventfd_t one = 0;
  return eventfd_read(fd(), &one) == 0;
}

void Semaphore::try_lower() const noexcept {
  eventfd_t one = 0;
  const iovec into{&one, sizeof one};
  preadv2(fd(), &into, 1, -1, RWF_NOWAIT);
}

}  // namespace manaq::verbs
