#include "fuzz/shortage.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <rte_malloc.h>
#include <sys/mman.h>

#include <atomic>
#include <cerrno>
#include <cstdlib>
#include <new>
#include <optional>

#include "base/bytes.hpp"

namespace manaq::test {
namespace {

thread_local std::optional<Resource> scarce;
thread_local std::int64_t requests_left = 0;
std::atomic<std::int64_t> heap_blocks = 0;
std::atomic<std::int64_t> mapped_bytes = 0;

bool runs_short_of(Resource resource) noexcept {
  return scarce == resource && requests_left-- == 0;
}

bool is_open(int descriptor) { return fcntl(descriptor, F_GETFD) != -1; }

// NOLINTBEGIN(*-no-malloc, *-owning-memory): this is the allocator
void* take_block(std::size_t bytes, std::size_t alignment) {
  void* block = nullptr;
  if (runs_short_of(Resource::heap) || posix_memalign(&block, alignment, bytes) != 0)
    throw std::bad_alloc();
  ++heap_blocks;
  return block;
}

void return_block(void* block) noexcept {
  if (block != nullptr) --heap_blocks;
  std::free(block);
}
// NOLINTEND(*-no-malloc, *-owning-memory)

}  // namespace

Shortage::Shortage(Resource resource, unsigned nth) {
  getrlimit(RLIMIT_NOFILE, &descriptors_);
  scarce = resource;
  requests_left = nth;
  if (resource != Resource::descriptors) return;
  int first_refused = 0;
  while (is_open(first_refused) || nth-- != 0) ++first_refused;
  const rlimit lower{static_cast<rlim_t>(first_refused), descriptors_.rlim_max};
  setrlimit(RLIMIT_NOFILE, &lower);
}

Shortage::~Shortage() {
  scarce.reset();
  setrlimit(RLIMIT_NOFILE, &descriptors_);
}

bool Shortage::was_met() noexcept { return requests_left < 0; }

Holdings Holdings::now() {
  std::int64_t open = 0;
  for (int descriptor = 0; descriptor < 256; ++descriptor) open += is_open(descriptor) ? 1 : 0;
  rte_malloc_socket_stats dpdk{};
  rte_malloc_get_socket_stats(0, &dpdk);
  return {test::heap_blocks, test::mapped_bytes, open, dpdk.alloc_count};
}

std::ostream& operator<<(std::ostream& out, const Holdings& held) {
  return out << held.heap_blocks << " heap blocks, " << held.mapped_bytes << " mapped bytes, "
             << held.descriptors << " descriptors, " << held.dpdk_blocks << " DPDK blocks";
}

}  // namespace manaq::test

using manaq::test::Resource;

// NOLINTBEGIN(bugprone-reserved-identifier, readability-*, cert-*): the linker's names, and libc's
void* operator new(std::size_t bytes) {
  return manaq::test::take_block(bytes, alignof(std::max_align_t));
}
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return manaq::test::take_block(bytes, static_cast<std::size_t>(alignment));
}
// AddressSanitizer has its own, which would not call the one above.
void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept try {
  return operator new(bytes);
} catch (const std::bad_alloc&) {
  return nullptr;
}
void operator delete(void* block) noexcept { manaq::test::return_block(block); }
void operator delete(void* block, std::size_t) noexcept { manaq::test::return_block(block); }
void operator delete(void* block, std::align_val_t) noexcept { manaq::test::return_block(block); }
void operator delete(void* block, std::size_t, std::align_val_t) noexcept {
  manaq::test::return_block(block);
}

extern "C" {
decltype(mmap) __real_mmap64;
decltype(munmap) __real_munmap;

void* __wrap_mmap64(void* at, std::size_t bytes, int protection, int flags, int file,
                    off_t offset) {
  if (manaq::test::runs_short_of(Resource::pages)) {
    errno = ENOMEM;
    return MAP_FAILED;
  }
  void* start = __real_mmap64(at, bytes, protection, flags, file, offset);
  if (start != MAP_FAILED) manaq::test::mapped_bytes += manaq::round_up(bytes, manaq::kPageBytes);
  return start;
}

int __wrap_munmap(void* start, std::size_t bytes) {
  manaq::test::mapped_bytes -= manaq::round_up(bytes, manaq::kPageBytes);
  return __real_munmap(start, bytes);
}

// The call comes from libstdc++, where the linker cannot wrap it.
int pthread_create(pthread_t* thread, const pthread_attr_t* attributes, void* (*body)(void*),
                   void* argument) noexcept {
  if (manaq::test::runs_short_of(Resource::threads)) return EAGAIN;
  const auto next = reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  return next(thread, attributes, body, argument);
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-*, cert-*)
