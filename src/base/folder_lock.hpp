#pragma once

#include <sys/file.h>

#include <cerrno>

#include "base/backoff.hpp"

namespace manaq {

// Locks an open folder until it is closed. Anyone who can read it may hold its lock for ever, so
// after `limit` the caller goes on without.
inline void lock_folder_within(int folder, Duration limit) {
  using namespace std::chrono_literals;
  const Backoff backoff({.spin = {}, .shortest = 1ms, .longest = 1ms});
  while (flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK &&
         backoff.sleep_within(limit)) {
  }
}

}  // namespace manaq
