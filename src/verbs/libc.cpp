#include "verbs/libc.hpp"

#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

#include <cstring>

namespace manaq::verbs::libc {

std::byte* map_anonymous(std::size_t bytes) noexcept {
  const long start = kernel(SYS_mmap, 0, bytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return start != -1 ? reinterpret_cast<std::byte*>(start) : nullptr;
}

void copy_pages(std::byte* to, std::span<std::byte> from) noexcept {
  const iovec target{to, from.size()};
  const iovec source{from.data(), from.size()};
  if (kernel(SYS_process_vm_readv, getpid(), &target, 1, &source, 1, 0) != std::ssize(from))
    std::memcpy(to, from.data(), from.size());
}

}  // namespace manaq::verbs::libc
