#include "base/process_descriptor.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <mutex>
#include <set>

namespace manaq {
namespace {

struct OpenDescriptors {
  std::mutex mutex;
  std::set<int> numbers;
};

OpenDescriptors& open_descriptors();

// The numbers stay taken, since their owners may yet close them.
void let_go_in_child() noexcept {
  for (const int number : open_descriptors().numbers) {
    close(number);
    const int stand_in = eventfd(0, EFD_CLOEXEC);
    if (stand_in == number || stand_in < 0) continue;
    dup3(stand_in, number, O_CLOEXEC);
    close(stand_in);
  }
  open_descriptors().mutex.unlock();
}

// Never destroyed: a device may be open until the process ends.
OpenDescriptors& open_descriptors() {
  static OpenDescriptors* const kAll = [] {  // NOLINT(*-non-const-global-variables)
    pthread_atfork([] { open_descriptors().mutex.lock(); },
                   [] { open_descriptors().mutex.unlock(); }, let_go_in_child);
    return new OpenDescriptors;  // NOLINT(*-owning-memory)
  }();
  return *kAll;
}

}  // namespace

ProcessDescriptor::ProcessDescriptor(const std::function<Descriptor()>& make) {
  const std::scoped_lock lock(open_descriptors().mutex);
  Descriptor made = make();
  if (made) open_descriptors().numbers.insert(made.get());
  descriptor_ = std::move(made);
}

ProcessDescriptor::~ProcessDescriptor() {
  if (!descriptor_) return;
  const std::scoped_lock lock(open_descriptors().mutex);
  open_descriptors().numbers.erase(get());
  descriptor_ = {};
}

}  // namespace manaq
