#pragma once

#include <sys/resource.h>

#include <mutex>

#include "base/immovable.hpp"

namespace manaq {

// While it lives, the soft limit on descriptors is the hard one. Those that are made meanwhile stay
// open. The limit is the program's, so it is put back.
class FileLimitRaised : Immovable {
 public:
  FileLimitRaised() noexcept {
    getrlimit(RLIMIT_NOFILE, &usual_);
    const rlimit raised{usual_.rlim_max, usual_.rlim_max};
    setrlimit(RLIMIT_NOFILE, &raised);
  }
  ~FileLimitRaised() { setrlimit(RLIMIT_NOFILE, &usual_); }

  [[nodiscard]] rlim_t usual() const noexcept { return usual_.rlim_cur; }

 private:
  // Another thread would take the raised limit for the usual one.
  static inline std::mutex mutex;

  std::scoped_lock<std::mutex> lock_{mutex};
  rlimit usual_{};
};

}  // namespace manaq
