#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <set>

#include "base/descriptor.hpp"
#include "base/service_thread.hpp"
#include "manaq/device.hpp"
#include "verbs/calls.hpp"
#include "verbs/lock.hpp"
#include "verbs/pinning/pins.hpp"
#include "verbs/settings.hpp"

namespace manaq::verbs {

inline constexpr const char* kDeviceName = "manaq0";
inline constexpr std::uint8_t kPort = 1;
inline constexpr std::uint8_t kHopLimit = 64;

inline void require_port(std::uint32_t port, const char* action) {
  require(port == kPort, action, "there is only port 1");
}

using Time = std::chrono::steady_clock::time_point;

// Something that must go on while the program sleeps. It is called with the lock held.
class BackgroundWork : Immovable {
 public:
  virtual ~BackgroundWork() = default;

  // After each wake-up. Returns when it must be called again at the latest.
  virtual std::optional<Time> attend() { return std::nullopt; }
  virtual void hear(const Event& /*event*/) {}
  // The program is ending.
  virtual void leave() {}
};

// The process's one device. It opens on first use and stays open, so a program may end at any time.
// Once it is lost, the next use opens it anew, and the old stack lasts while a context has it.
//
// A verbs program may join any two CQs with a QP, so all share one context, and so one lock.
class Stack : Immovable {
 public:
  // Throws Error.
  static std::shared_ptr<Stack> open();
  // Null until it is open, and in a forked child.
  static std::shared_ptr<Stack> if_open() noexcept;
  // DPDK's plug-ins for other adapters call verbs while the device opens.
  static bool is_opening_on_this_thread() noexcept;

  [[nodiscard]] const Settings& settings() const noexcept { return settings_; }
  [[nodiscard]] Device& device() noexcept { return device_; }
  // Null where the kernel pins memory.
  [[nodiscard]] Pins* pins() const noexcept { return pins_; }
  // For programs that know no GIDs: the N of 192.0.2.N. With addresses of the user's own it is 0.
  [[nodiscard]] std::uint16_t lid() const noexcept;
  // The local link comes and goes with its other processes, which programs must not see as a fault.
  [[nodiscard]] bool port_is_always_up() const noexcept;
  // Has the attendants called soon.
  void wake() const noexcept { wake_.signal(); }
  [[nodiscard]] Lock& lock() noexcept { return lock_; }
  [[nodiscard]] bool is_lost() const noexcept { return lost_; }
  // Writes the counters, and tells the peers.
  void leave() noexcept;

  // These need the lock.
  [[nodiscard]] manaq::Context& context() noexcept { return context_; }
  void add(BackgroundWork& background_work) { background_work_.insert(&background_work); }
  void remove(BackgroundWork& background_work) noexcept {
    background_work_.erase(&background_work);
  }

 private:
  Stack();
  void run(const EventFd& stop) noexcept;
  [[nodiscard]] std::optional<Time> attend();

  Settings settings_;
  Device device_;
  Pins* pins_ = nullptr;
  Lock lock_;
  manaq::Context context_;
  std::set<BackgroundWork*> background_work_;
  std::atomic<bool> lost_ = false;
  EventFd wake_;
  ServiceThread thread_;
};

}  // namespace manaq::verbs
