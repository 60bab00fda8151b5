// Which thread a queue pair belongs to. The hot path records nothing, so its CQs are asked.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "driver/objects/qp_registry.hpp"
#include "manaq/time.hpp"

namespace manaq::api {

// Has the next poll of the queue pair's CQs name its thread, and waits for that. With no number,
// it is of every queue pair.
void watch_polls(const driver::QpRegistry& registry, std::optional<std::uint32_t> qp_number,
                 Duration limit);

// What that has found out, for a visitor of the registry.
struct QpOwner {
  explicit QpOwner(const driver::QpRegistry::Listed& qp) noexcept;

  pid_t creator;
  pid_t poller = 0;    // the last that was seen, if any was
  bool polls = false;  // during the last watch
};

// A thread of this process, as the kernel sees it.
struct ThreadFacts {
  explicit ThreadFacts(pid_t thread);

  pid_t id;
  std::string name;
  std::string_view state = "ended";
};

// The program's thread that last polled the queue pair, or else the one that made it.
[[nodiscard]] ThreadFacts thread_of(const QpOwner& owner);

}  // namespace manaq::api
