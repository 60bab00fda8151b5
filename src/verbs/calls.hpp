#pragma once

#include <atomic>
#include <cerrno>
#include <functional>
#include <string>
#include <system_error>

#include "base/immovable.hpp"
#include "base/uncancellable.hpp"

// How an exception becomes the result of a C function.
namespace manaq::verbs {

// It rises in a child that is forked with the device open.
inline std::atomic<unsigned> fork_generation = 0;

// Part of an object that is of no use in a forked child, which has none of its device's threads.
class ProcessTag {
 public:
  [[nodiscard]] bool is_inherited() const noexcept {
    return generation_ != fork_generation.load(std::memory_order_relaxed);
  }
  // Throws EIO.
  void require_own() const;

 private:
  unsigned generation_ = fork_generation;
};

// Posts and polls may then reach a cancellation point, such as af_packet's `sendto`.
inline std::atomic<bool> port_may_call_kernel = false;

// Not 0 while this thread may hold a lock of the device's. An allocator, or a signal handler that
// calls `exit`, may give back registered memory just then, and must not wait for the device.
[[gnu::tls_model("initial-exec")]] inline constinit thread_local unsigned in_library = 0;

[[noreturn]] void refuse(std::errc code, const std::string& action, const std::string& cause);
// For what sound programs try as a matter of course. Like EOPNOTSUPP, it is logged only as `info`.
[[noreturn]] void refuse_quietly(std::errc code, const std::string& action,
                                 const std::string& cause);
// These two throw EINVAL and EOPNOTSUPP.
void require(bool holds, const char* action, const char* cause);
void require_support(bool holds, const char* action, const char* feature);

// Each runs `body`, logs what it throws, and sets `errno` to that.
int number_on_error(const std::function<void()>& body) noexcept;

inline int minus_one_on_error(const std::function<void()>& body) noexcept {
  return number_on_error(body) == 0 ? 0 : -1;
}

template <class Body>
auto null_on_error(Body body) noexcept {
  decltype(body()) result = nullptr;
  number_on_error([&] { result = body(); });
  return result;
}

}  // namespace manaq::verbs
