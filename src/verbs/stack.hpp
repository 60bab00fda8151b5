#pragma once

#include <chrono>
#include <memory>
#include <optional>

#include "base/descriptor.hpp"
#include "base/service_thread.hpp"
#include "manaq/device.hpp"
#include "verbs/calls.hpp"
#include "verbs/pinning/pins.hpp"
#include "verbs/settings.hpp"
#include "verbs/shard.hpp"

namespace manaq::verbs {

inline constexpr const char* kDeviceName = "manaq0";
inline constexpr std::uint8_t kPort = 1;
inline constexpr std::uint8_t kHopLimit = 64;

inline void require_port(std::uint32_t port, const char* action) {
  require(port == kPort, action, "there is only port 1");
}

// The process's one device. It opens on first use and stays open, so a program may end at any time.
// Once it is lost, the next use opens it anew, and the old stack lasts while a context has it.
class Stack : Immovable {
 public:
  // Throws Error.
  static std::shared_ptr<Stack> open();
  // Null until this process has opened it.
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
  [[nodiscard]] Shards& shards() noexcept { return shards_; }
  [[nodiscard]] const ProcessTag& tag() const noexcept { return tag_; }
  // Counts against `max_cq` for as long as what it returns lives. Throws Error.
  [[nodiscard]] std::shared_ptr<const void> count_cq() const;
  [[nodiscard]] bool is_lost() const noexcept { return lost_; }
  // Writes the counters, and tells the peers.
  void leave() noexcept;

 private:
  Stack();
  void run(const EventFd& stop) noexcept;
  void pass_on_events();

  ProcessTag tag_;
  Settings settings_;
  Device device_;
  Pins* pins_ = nullptr;
  std::atomic<bool> lost_ = false;
  std::shared_ptr<const void> cqs_ = std::make_shared<char>();
  EventFd wake_;
  Shards shards_{device_, wake_};
  ServiceThread thread_;
};

}  // namespace manaq::verbs
