#pragma once

#include <chrono>

#include "manaq/device.hpp"
#include "perf/control.hpp"

// How two ends get to know each other.
namespace manaq::perf {

// Throws Error, with both values of each, if the two ends were given different options.
void agree_on_workload(Control& control, const Workload& work);

struct Meeting {
  [[nodiscard]] bool share_a_cpu() const { return mine.processor == theirs.processor; }

  Station mine;
  Station theirs;
};

// Exchanges addresses and limits, makes the peer a neighbour, and waits for the link.
[[nodiscard]] Meeting meet(Control& control, Device& device, const Options& options);

}  // namespace manaq::perf
