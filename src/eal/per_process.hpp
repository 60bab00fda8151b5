#pragma once

#include <unistd.h>

#include <atomic>
#include <memory>

namespace manaq::eal {

// This process's one `State`. It is never destroyed, since DPDK's threads outlive `main`. A forked
// child gets a new one: a thread that it does not have may have held a lock in its parent's.
template <class State>
[[nodiscard]] State& per_process() {
  struct Place {
    Place* parents;
    pid_t process = getpid();
    State state = {};
  };
  static std::atomic<Place*> newest = nullptr;
  Place* place = newest;
  if (place != nullptr && place->process == getpid()) return place->state;
  std::unique_ptr<Place> made(new Place{place});
  return newest.compare_exchange_strong(place, made.get()) ? made.release()->state : place->state;
}

}  // namespace manaq::eal
