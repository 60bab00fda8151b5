#include "bus/vfio_user/shared_memory.hpp"

#include <mutex>
#include <new>
#include <utility>

#include "base/log.hpp"

namespace manaq::bus::vfio_user {
namespace {

// The files that no server has. The mutex also guards each connection's list.
struct Unshared {
  std::mutex mutex;
  std::vector<std::weak_ptr<SharedFile>> files;
};

// Never destroyed, since a device may be closed after the program's statics are.
Unshared& unshared() {
  static Unshared& all = *new Unshared;  // NOLINT(*-non-const-global-variables)
  return all;
}

}  // namespace

std::optional<SharedMemory::Place> SharedMemory::find(std::span<const std::byte> pages) {
  Unshared& left = unshared();
  const std::scoped_lock lock(left.mutex);
  if (files_.empty()) return std::nullopt;
  for (const std::shared_ptr<SharedFile>& file : files_) {
    if (const auto offset = file->offset_of(pages)) return Place{file, *offset};
  }
  for (std::weak_ptr<SharedFile>& entry : left.files) {
    const std::shared_ptr<SharedFile> file = entry.lock();
    const auto offset = file != nullptr ? file->offset_of(pages) : std::nullopt;
    if (!offset) continue;
    files_.push_back(file);
    entry.reset();
    return Place{file, *offset};
  }
  return std::nullopt;
}

void SharedMemory::pass_on() noexcept {
  try {
    Unshared& left = unshared();
    const std::scoped_lock lock(left.mutex);
    const std::vector<std::shared_ptr<SharedFile>> files = std::exchange(files_, {});
    std::erase_if(left.files, [](const auto& entry) { return entry.expired(); });
    left.files.insert(left.files.end(), files.begin(), files.end());
  } catch (const std::bad_alloc&) {
    log::warning("out of memory: a later device reaches this one's memory by messages");
  }
}

// A server that was cut off still maps the file.
Pages SharedMemory::allocate(std::size_t bytes) {
  const std::scoped_lock lock(unshared().mutex);
  return is_withdrawn_ ? Pages::anonymous(bytes) : own_->allocate(bytes);
}

void SharedMemory::withdraw() noexcept {
  const std::scoped_lock lock(unshared().mutex);
  is_withdrawn_ = true;
  for (const std::shared_ptr<SharedFile>& file : std::exchange(files_, {})) file->withdraw();
}

}  // namespace manaq::bus::vfio_user
