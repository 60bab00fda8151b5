// The calls that take pages out of the address space. One that touches no registered page is the C
// library's. Otherwise the pages are set aside first, unless the kernel is going to refuse the
// call.
#include "verbs/pinning/mapping_hooks.hpp"

#include <sys/mman.h>
#include <sys/shm.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdarg>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <tuple>

#include "verbs/pinning/file_hooks.hpp"
#include "verbs/pinning/mappings.hpp"
#include "verbs/pinning/pins.hpp"

namespace manaq::verbs {
namespace libc {

// NOLINTBEGIN(misc-use-internal-linkage): they belong beside those of libc.hpp
constinit Next<void*(void*, std::size_t, int, int, int, off_t)> mmap("mmap");
constinit Next<int(void*, std::size_t)> munmap("munmap");
constinit Next<void*(void*, std::size_t, std::size_t, int, ...)> mremap("mremap");
constinit Next<int(void*, std::size_t, int)> madvise("madvise");
constinit Next<int(void*, std::size_t, int)> mprotect("mprotect");
constinit Next<int(void*)> brk("brk");
constinit Next<void*(std::intptr_t)> sbrk("sbrk");
constinit Next<void*(int, const void*, int)> shmat("shmat");
constinit Next<int(const void*)> shmdt("shmdt");
// NOLINTEND(misc-use-internal-linkage)

}  // namespace libc
namespace {

// Newer than the headers that this may be built with.
constexpr int kDontNeedLocked = 24;
constexpr int kGuardInstall = 102;

// Later, `dlsym` could run in a signal handler, or clear the program's `dlerror`.
[[gnu::constructor]] void find_mapping_calls() {
  std::ignore =
      std::tuple(libc::mmap.get(), libc::munmap.get(), libc::mremap.get(), libc::madvise.get(),
                 libc::mprotect.get(), libc::brk.get(), libc::sbrk.get(), libc::shmat.get(),
                 libc::shmdt.get(), libc::syscall.get());
}

bool runs_under_valgrind() noexcept {
  const char* preloaded = std::getenv("LD_PRELOAD");
  return preloaded != nullptr && std::strstr(preloaded, "/vgpreload_core-") != nullptr;
}

// Empty if the kernel would refuse the address.
Range pages_at(const void* start, std::size_t bytes) noexcept {
  const Range range = Range::of(start, bytes);
  return range.begin % kPageBytes == 0 ? range.pages() : Range{};
}

// If false, the call must fail, and `errno` says why.
bool may_give_back(Range pages) noexcept {
  Pins* pins = Pins::in(pages);
  if (pins == nullptr) return true;
  const int before = errno;
  const bool is_done = pins->set_aside(pages);
  errno = is_done ? before : ENOMEM;
  return is_done;
}

bool may_map(void* start, std::size_t bytes, int protection, int flags, int file,
             off_t offset) noexcept {
  const Range pages = pages_at(start, bytes);
  if ((flags & (MAP_FIXED | MAP_FIXED_NOREPLACE)) != MAP_FIXED || Pins::in(pages) == nullptr)
    return true;
  const long trial =
      libc::kernel(SYS_mmap, 0, bytes, protection,
                   (flags | MAP_NORESERVE) & ~(MAP_FIXED | MAP_POPULATE), file, offset);
  if (trial == -1) return false;
  libc::kernel(SYS_munmap, trial, bytes);
  return may_give_back(pages);
}

bool is_locked(Range pages) noexcept {
  return libc::kernel(SYS_msync, pages.begin, pages.size(), MS_ASYNC | MS_INVALIDATE) != 0 &&
         errno == EBUSY;
}

// These two return the result, unless the call is still to be made.
std::optional<int> before_advice(void* start, std::size_t bytes, int advice) noexcept {
  const Range pages = pages_at(start, bytes);
  if (Pins::in(pages) != nullptr) {
    // The kernel reclaims no pinned page, so the program and the device go on sharing it.
    if (advice == MADV_FREE) return 0;
    const bool discards =
        advice == kDontNeedLocked ||
        ((advice == MADV_DONTNEED || advice == kGuardInstall) && !is_locked(pages));
    if (discards && !may_give_back(pages)) return -1;
  }
  return std::nullopt;
}

std::optional<void*> before_remap(void* start, std::size_t bytes, std::size_t new_bytes, int flags,
                                  void* place, bool tells_caches) noexcept {
  const Range before = pages_at(start, bytes);
  const Range kept = pages_at(start, std::min(bytes, new_bytes));
  const Range replaced = (flags & MREMAP_FIXED) != 0 ? pages_at(place, new_bytes) : Range{};
  const bool may_move = (flags & MREMAP_MAYMOVE) != 0;
  const bool is_sound = before.begin != 0 && new_bytes != 0 &&
                        (flags & ~(MREMAP_MAYMOVE | MREMAP_FIXED | MREMAP_DONTUNMAP)) == 0 &&
                        ((flags & MREMAP_FIXED) == 0 ||
                         (may_move && !replaced.empty() && !replaced.overlaps(before))) &&
                        ((flags & MREMAP_DONTUNMAP) == 0 || (may_move && kept.end == before.end));
  if (is_sound && !(may_give_back(replaced) && may_give_back({kept.end, before.end})))
    return MAP_FAILED;
  Pins* pins = is_sound && may_move ? Pins::in(kept) : nullptr;
  if (pins == nullptr) return std::nullopt;

  if (tells_caches) tell_registration_caches(before);
  if (tells_caches && !replaced.empty()) tell_registration_caches(replaced);
  const auto move = [&] {
    const long to = libc::kernel(SYS_mremap, start, bytes, new_bytes, flags, place);
    return to != -1 ? reinterpret_cast<std::byte*>(to) : nullptr;
  };
  std::byte* to = pins->follow(kept, std::ref(move));
  return to != nullptr ? to : MAP_FAILED;
}

bool may_move_break(std::uintptr_t to) noexcept {
  if (Pins::active() == nullptr) return true;
  const auto now = static_cast<std::uintptr_t>(libc::kernel(SYS_brk, 0));
  // An address below the heap, such as 0, only asks where the break is.
  const bool is_in_heap = to < now && libc::kernel(SYS_msync, round_down(to, kPageBytes),
                                                   now - round_down(to, kPageBytes), MS_ASYNC) == 0;
  return !is_in_heap || may_give_back({round_up(to, kPageBytes), round_up(now, kPageBytes)});
}

bool may_attach(int segment, const void* start, int flags) noexcept {
  shmid_ds status{};
  if ((flags & SHM_REMAP) == 0 || shmctl(segment, IPC_STAT, &status) != 0) return true;
  const Range range = Range::of(start, status.shm_segsz);
  const std::size_t excess = (flags & SHM_RND) != 0 ? range.begin % kPageBytes : 0;
  return may_give_back(pages_at(range.data() - excess, range.size()));
}

// Only the kernel knows how far the segment reaches.
bool may_detach(const void* start) noexcept {
  if (Pins::active() == nullptr) return true;
  return std::ranges::all_of(mappings(), [&](const Mapping& mapping) {
    return !mapping.is_system_v || mapping.pages.data() - mapping.offset != start ||
           may_give_back(mapping.pages);
  });
}

}  // namespace

// They act on the call, whatever its result, and the kernel refuses an odd address.
void tell_registration_caches(Range gone) noexcept {
  const int before = errno;
  libc::madvise(reinterpret_cast<void*>(gone.begin | 1), gone.size() - 1, MADV_DONTNEED);
  errno = before;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): theirs are reserved
extern "C" {

// With 64-bit offsets the headers turn the one name into the other.
void* map_memory(void* start, std::size_t bytes, int protection, int flags, int file,
                 off_t offset) noexcept __asm__("mmap");
decltype(map_memory) map_memory_64 __asm__("mmap64") __attribute__((alias("mmap")));

void* map_memory(void* start, std::size_t bytes, int protection, int flags, int file,
                 off_t offset) noexcept {
  if (!may_map(start, bytes, protection, flags, file, offset)) return MAP_FAILED;
  return libc::mmap(start, bytes, protection, flags, file, offset);
}

int munmap(void* start, std::size_t bytes) noexcept {
  return may_give_back(pages_at(start, bytes)) ? libc::munmap(start, bytes) : -1;
}

void* mremap(void* start, std::size_t bytes, std::size_t new_bytes, int flags, ...) noexcept {
  std::va_list rest;
  va_start(rest, flags);
  void* place = (flags & (MREMAP_FIXED | MREMAP_DONTUNMAP)) != 0 ? va_arg(rest, void*) : nullptr;
  va_end(rest);
  const std::optional<void*> result =
      before_remap(start, bytes, new_bytes, flags, place, /*tells_caches=*/true);
  return result ? *result : libc::mremap(start, bytes, new_bytes, flags, place);
}

int madvise(void* start, std::size_t bytes, int advice) noexcept {
  const std::optional<int> result = before_advice(start, bytes, advice);
  return result ? *result : libc::madvise(start, bytes, advice);
}

int mprotect(void* start, std::size_t bytes, int protection) noexcept {
  const Range pages = pages_at(start, bytes);
  Pins* pins = Pins::in(pages);
  return pins != nullptr ? pins->protect(pages, protection)
                         : libc::mprotect(start, bytes, protection);
}

int brk(void* end) noexcept {
  return may_move_break(reinterpret_cast<std::uintptr_t>(end)) ? libc::brk(end) : -1;
}

void* sbrk(std::intptr_t change) noexcept {
  if (change < 0 && !may_move_break(libc::kernel(SYS_brk, 0) + change)) return MAP_FAILED;
  return libc::sbrk(change);
}

void* shmat(int segment, const void* start, int flags) noexcept {
  return may_attach(segment, start, flags) ? libc::shmat(segment, start, flags) : MAP_FAILED;
}

int shmdt(const void* start) noexcept { return may_detach(start) ? libc::shmdt(start) : -1; }

// Like the C library's, it takes six arguments whatever the call has.
long syscall(long number, ...) noexcept {
  std::array<long, 6> words{};
  std::va_list rest;
  va_start(rest, number);
  for (long& word : words) word = va_arg(rest, long);
  va_end(rest);
  const auto pointer = [&](std::size_t i) { return reinterpret_cast<void*>(words[i]); };
  const auto integer = [&](std::size_t i) { return static_cast<int>(words[i]); };

  bool may = true;
  switch (number) {
    case SYS_mmap:
      may = may_map(pointer(0), words[1], integer(2), integer(3), integer(4), words[5]);
      break;
    case SYS_munmap: may = may_give_back(pages_at(pointer(0), words[1])); break;
    case SYS_brk:
      if (!may_move_break(words[0])) return libc::kernel(SYS_brk, 0);
      break;
    case SYS_shmat: may = may_attach(integer(0), pointer(1), integer(2)); break;
    case SYS_shmdt: may = may_detach(pointer(0)); break;
    case SYS_ftruncate: may = may_truncate(integer(0), words[1]); break;
    case SYS_truncate: may = may_truncate(static_cast<const char*>(pointer(0)), words[1]); break;
    case SYS_mprotect:
      if (Pins* pins = Pins::in(pages_at(pointer(0), words[1])))
        return pins->protect(pages_at(pointer(0), words[1]), integer(2));
      break;
    case SYS_madvise:
      if (const std::optional<int> result = before_advice(pointer(0), words[1], integer(2)))
        return *result;
      break;
    case SYS_mremap:
      // The caller may be a cache's own hook.
      if (const auto result = before_remap(pointer(0), words[1], words[2], integer(3), pointer(4),
                                           /*tells_caches=*/false))
        return reinterpret_cast<long>(*result);
      break;
    case SYS_pidfd_open:
      // valgrind 3.19 lacks the call and prints a warning. The local link can do without.
      if (in_library != 0 && runs_under_valgrind()) {
        errno = ENOSYS;
        return -1;
      }
      break;
    default: break;
  }
  if (!may) return -1;
  return libc::syscall(number, words[0], words[1], words[2], words[3], words[4], words[5]);
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
}  // namespace manaq::verbs
