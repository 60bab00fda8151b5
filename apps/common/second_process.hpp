// For a program that starts its own peer.
#pragma once

#include <sys/types.h>

#include <string>

#include "manaq/config.hpp"

namespace manaq::app {

// As fork(2), but it throws Error. The child does not outlive its parent, and leaves Ctrl-C, which
// reaches both, to it.
[[nodiscard]] pid_t fork_child(const std::string& action);

// 192.0.2.1 becomes 192.0.2.2. All move on alike, until none is one of those before.
void take_next_addresses(Config& config);
// With one seed, the two directions would suffer in step.
void take_other_seed(Config& config);
// Makes a copy of one end's settings fit the other end: both of those, and the next MAC address.
void make_other_end(Config& config);

}  // namespace manaq::app
