#pragma once

#include <atomic>
#include <cstdint>

#include "manaq/config.hpp"

// The failures that [verbs] asks for. Their counts last as long as the process, so a device that is
// opened again does not fail again.
namespace manaq::verbs::injection {

enum class Failure : std::uint8_t { none, queue_pair, device };

inline std::atomic<Verb> failing_verb = Verb::none;
inline std::atomic<bool> counts_requests = false;

// When a process first opens the device.
void start(const VerbsConfig& config) noexcept;

[[nodiscard, gnu::cold]] bool count_call() noexcept;

// Counts a call, and returns whether it is to fail.
[[nodiscard]] inline bool fails(Verb verb) noexcept {
  return failing_verb.load(std::memory_order_relaxed) == verb && count_call();
}

// The same, but it throws ENOMEM.
void check(Verb verb);

// Counts a send request. The second is for one that was then refused.
[[nodiscard]] Failure count_request() noexcept;
void take_back_request() noexcept;

}  // namespace manaq::verbs::injection
