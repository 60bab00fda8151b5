// The C library's calls that take a path, so that they find the device in sysfs and /dev. Those
// that open a file are points of cancellation, so nothing on their way is `noexcept`.
#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <sys/vfs.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <cstdio>
#include <cstring>
#include <tuple>
#include <type_traits>

#include "verbs/discovery/redirection.hpp"
#include "verbs/discovery/tree.hpp"
#include "verbs/libc.hpp"

namespace manaq::verbs::sysfs {
namespace {

static_assert(sizeof(long) == 8, "each name with 64 in it is taken for the plain one");

using Status = struct stat;
using ExtendedStatus = struct statx;
using FileSystem = struct statfs;
using EntryFilter = int (*)(const dirent*);
using EntryOrder = int (*)(const dirent**, const dirent**);

template <std::size_t Size>
struct Symbol {
  // NOLINTNEXTLINE(google-explicit-constructor): a literal stands for it
  constexpr Symbol(const char (&name)[Size]) noexcept { std::ranges::copy(name, &text[0]); }
  char text[Size]{};
};

// The C library's function of that name. It is looked up when we are loaded, since later `dlsym`
// could run in a signal handler, or clear the program's `dlerror`.
template <Symbol Name, class Function>
struct Hidden {
  static Function* get() noexcept {
    std::ignore = kIsFound;
    return next.get();
  }
  static inline constinit libc::Next<Function> next{&Name.text[0]};
  static inline const bool kIsFound = next.get() != nullptr;
};

template <class Result>
Result failure(int number) noexcept {
  errno = number;
  if constexpr (std::is_pointer_v<Result>) {
    return nullptr;
  } else {
    return -1;
  }
}

// Makes a call whose first argument is a path.
template <Symbol Name, class Result = int, class... Rest>
Result by_path(Use use, const char* path, Rest... rest) {
  const Redirection to(AT_FDCWD, path, use);
  if (to.error() != 0) return failure<Result>(to.error());
  return Hidden<Name, Result(const char*, Rest...)>::get()(to.path(), rest...);
}

// Makes one that starts with a folder and a path.
template <Symbol Name, class Result = int, class... Rest>
Result in_folder(Use use, int folder, const char* path, Rest... rest) {
  const Redirection to(folder, path, use);
  if (to.error() != 0) return failure<Result>(to.error());
  return Hidden<Name, Result(int, const char*, Rest...)>::get()(folder, to.path(), rest...);
}

Use use_of_flags(int flags) noexcept {
  if ((flags & O_PATH) != 0 || (flags & O_TMPFILE) == O_DIRECTORY) return Use::lists;
  return (flags & (O_ACCMODE | O_CREAT | O_TRUNC)) == O_RDONLY ? Use::reads : Use::writes;
}

Use use_of_mode(const char* mode) noexcept {
  return mode[0] == 'r' && std::strchr(mode, '+') == nullptr ? Use::reads : Use::writes;
}

// `call` takes a path and flags.
template <class Call>
int open_with(int folder, const char* path, int flags, Call call) {
  const Redirection to(folder, path, use_of_flags(flags));
  if (to.error() != 0) return failure<int>(to.error());
  return call(to.path(), to.is_live() ? flags & ~O_NOFOLLOW : flags);
}

bool takes_mode(int flags) noexcept {
  return (flags & O_CREAT) != 0 || (flags & O_TMPFILE) == O_TMPFILE;
}

// `call` takes a path. The result names no tree, and fits wherever the real one did.
template <class Call>
char* resolve_with(const char* path, Call call) noexcept {
  const Redirection to(AT_FDCWD, path, Use::inspects);
  if (to.error() != 0) return failure<char*>(to.error());
  char* real = call(to.path());
  if (real == nullptr || !to.is_changed()) return real;
  if (const auto shown = path_in_tree(real)) std::memmove(real, shown->data(), shown->size() + 1);
  return real;
}

}  // namespace

// The headers rename, inline or omit many of these, so each is defined under a name of ours.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define MANAQ_HOOK(Result, name, ...)             \
  Result hook_##name(__VA_ARGS__) __asm__(#name); \
  Result hook_##name(__VA_ARGS__)
#define MANAQ_ALIAS(other, name) \
  decltype(hook_##name) hook_##other __asm__(#other) __attribute__((alias(#name)))
// NOLINTEND(bugprone-macro-parentheses)

// NOLINTBEGIN(readability-identifier-naming): the C library chose the names
extern "C" {

MANAQ_HOOK(int, open, const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_with(AT_FDCWD, path, flags, [&](const char* to, int how) {
    return Hidden<"open", int(const char*, int, ...)>::get()(to, how, mode);
  });
}
MANAQ_HOOK(int, openat, int folder, const char* path, int flags, ...) {
  std::va_list rest;
  va_start(rest, flags);
  const mode_t mode = takes_mode(flags) ? va_arg(rest, mode_t) : 0;
  va_end(rest);
  return open_with(folder, path, flags, [&](const char* to, int how) {
    return Hidden<"openat", int(int, const char*, int, ...)>::get()(folder, to, how, mode);
  });
}
MANAQ_HOOK(int, __open_2, const char* path, int flags) {
  return open_with(AT_FDCWD, path, flags, Hidden<"__open_2", int(const char*, int)>::get());
}
MANAQ_HOOK(int, __openat_2, int folder, const char* path, int flags) {
  return open_with(folder, path, flags, [&](const char* to, int how) {
    return Hidden<"__openat_2", int(int, const char*, int)>::get()(folder, to, how);
  });
}
MANAQ_HOOK(FILE*, fopen, const char* path, const char* mode) {
  return by_path<"fopen", FILE*>(use_of_mode(mode), path, mode);
}
MANAQ_HOOK(FILE*, freopen, const char* path, const char* mode, FILE* stream) {
  return by_path<"freopen", FILE*>(use_of_mode(mode), path, mode, stream);
}

MANAQ_HOOK(DIR*, opendir, const char* path) { return by_path<"opendir", DIR*>(Use::lists, path); }
MANAQ_HOOK(int, scandir, const char* path, dirent*** list, EntryFilter filter, EntryOrder order) {
  return by_path<"scandir">(Use::lists, path, list, filter, order);
}
MANAQ_HOOK(int, scandirat, int folder, const char* path, dirent*** list, EntryFilter filter,
           EntryOrder order) {
  return in_folder<"scandirat">(Use::lists, folder, path, list, filter, order);
}
MANAQ_HOOK(int, chdir, const char* path) { return by_path<"chdir">(Use::lists, path); }

MANAQ_HOOK(int, stat, const char* path, Status* status) {
  return by_path<"stat">(Use::inspects, path, status);
}
MANAQ_HOOK(int, lstat, const char* path, Status* status) {
  return by_path<"lstat">(Use::inspects, path, status);
}
MANAQ_HOOK(int, fstatat, int folder, const char* path, Status* status, int flags) {
  return in_folder<"fstatat">(Use::inspects, folder, path, status, flags);
}
MANAQ_HOOK(int, statx, int folder, const char* path, int flags, unsigned mask,
           ExtendedStatus* status) {
  return in_folder<"statx">(Use::inspects, folder, path, flags, mask, status);
}
MANAQ_HOOK(int, statfs, const char* path, FileSystem* status) {
  return by_path<"statfs">(Use::inspects, path, status);
}

// Programs that were built against glibc before 2.33 call these. Each version has the same layout.
MANAQ_HOOK(int, __xstat, int /*version*/, const char* path, Status* status) {
  return hook_stat(path, status);
}
MANAQ_HOOK(int, __lxstat, int /*version*/, const char* path, Status* status) {
  return hook_lstat(path, status);
}
MANAQ_HOOK(int, __fxstatat, int /*version*/, int folder, const char* path, Status* status,
           int flags) {
  return hook_fstatat(folder, path, status, flags);
}

MANAQ_HOOK(int, access, const char* path, int mode) {
  return by_path<"access">(Use::inspects, path, mode);
}
MANAQ_HOOK(int, euidaccess, const char* path, int mode) {
  return by_path<"euidaccess">(Use::inspects, path, mode);
}
MANAQ_HOOK(int, faccessat, int folder, const char* path, int mode, int flags) {
  return in_folder<"faccessat">(Use::inspects, folder, path, mode, flags);
}

// `ls -l` reports an error unless these find the file too.
MANAQ_HOOK(ssize_t, getxattr, const char* path, const char* name, void* value, size_t size) {
  return by_path<"getxattr", ssize_t>(Use::inspects, path, name, value, size);
}
MANAQ_HOOK(ssize_t, lgetxattr, const char* path, const char* name, void* value, size_t size) {
  return by_path<"lgetxattr", ssize_t>(Use::inspects, path, name, value, size);
}
MANAQ_HOOK(ssize_t, listxattr, const char* path, char* names, size_t size) {
  return by_path<"listxattr", ssize_t>(Use::inspects, path, names, size);
}
MANAQ_HOOK(ssize_t, llistxattr, const char* path, char* names, size_t size) {
  return by_path<"llistxattr", ssize_t>(Use::inspects, path, names, size);
}

MANAQ_HOOK(ssize_t, readlink, const char* path, char* target, size_t size) {
  return by_path<"readlink", ssize_t>(Use::inspects, path, target, size);
}
MANAQ_HOOK(ssize_t, readlinkat, int folder, const char* path, char* target, size_t size) {
  return in_folder<"readlinkat", ssize_t>(Use::inspects, folder, path, target, size);
}
MANAQ_HOOK(ssize_t, __readlink_chk, const char* path, char* target, size_t size, size_t room) {
  return by_path<"__readlink_chk", ssize_t>(Use::inspects, path, target, size, room);
}
MANAQ_HOOK(ssize_t, __readlinkat_chk, int folder, const char* path, char* target, size_t size,
           size_t room) {
  return in_folder<"__readlinkat_chk", ssize_t>(Use::inspects, folder, path, target, size, room);
}

MANAQ_HOOK(char*, canonicalize_file_name, const char* path) {
  return resolve_with(path, Hidden<"canonicalize_file_name", char*(const char*)>::get());
}
MANAQ_HOOK(char*, realpath, const char* path, char* real) {
  // Before glibc 2.36, RTLD_NEXT gives an old version, which needs a buffer.
  if (real == nullptr) return hook_canonicalize_file_name(path);
  return resolve_with(path, [&](const char* to) {
    return Hidden<"realpath", char*(const char*, char*)>::get()(to, real);
  });
}
MANAQ_HOOK(char*, __realpath_chk, const char* path, char* real, size_t room) {
  return resolve_with(path, [&](const char* to) {
    return Hidden<"__realpath_chk", char*(const char*, char*, size_t)>::get()(to, real, room);
  });
}

MANAQ_ALIAS(open64, open);
MANAQ_ALIAS(openat64, openat);
MANAQ_ALIAS(__open64_2, __open_2);
MANAQ_ALIAS(__openat64_2, __openat_2);
MANAQ_ALIAS(fopen64, fopen);
MANAQ_ALIAS(freopen64, freopen);
MANAQ_ALIAS(scandir64, scandir);
MANAQ_ALIAS(scandirat64, scandirat);
MANAQ_ALIAS(stat64, stat);
MANAQ_ALIAS(lstat64, lstat);
MANAQ_ALIAS(fstatat64, fstatat);
MANAQ_ALIAS(statfs64, statfs);
MANAQ_ALIAS(__xstat64, __xstat);
MANAQ_ALIAS(__lxstat64, __lxstat);
MANAQ_ALIAS(__fxstatat64, __fxstatat);
MANAQ_ALIAS(eaccess, euidaccess);

}  // extern "C"
// NOLINTEND(readability-identifier-naming)
}  // namespace manaq::verbs::sysfs
