#pragma once

#include <atomic>

// Signals only raise flags, so that a poll loop learns of them without a system call.
namespace manaq::perf {

// Raised by SIGINT, SIGTERM and SIGIO. Whoever looks into the cause lowers it first.
inline constinit std::atomic<bool> attention = false;

void catch_signals();
// Throws Error once SIGINT or SIGTERM has come.
void throw_if_interrupted();

}  // namespace manaq::perf
