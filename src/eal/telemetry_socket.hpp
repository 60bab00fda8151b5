// Where the process's telemetry socket is, and how a shell finds it by the process's id: the
// process keeps the socket's file open, so /proc/PID/fd leads to it. That is open only to its own
// user, and holds in any mount namespace, and after the file has been removed.
//
// These are for `start_eal`, under its lock. What fails is logged, and the program runs without.
#pragma once

#include <string>

namespace manaq::eal {

// Moves the socket that DPDK has made to the first free name in `folder`, where DPDK's client
// looks. It is removed at exit.
void publish_telemetry_socket(const std::string& folder);

// Keeps the socket's file open, if DPDK has one, and closes it to other users. A forked child
// gets a socket of its own.
void hold_telemetry_socket();

// Whether the EAL was started before a fork, so that its memory is also another process's.
[[nodiscard]] bool is_forked_child() noexcept;

}  // namespace manaq::eal
