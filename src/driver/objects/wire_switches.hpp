#pragma once

#include <mutex>
#include <string>
#include <utility>

#include "base/immovable.hpp"
#include "manaq/config.hpp"

namespace manaq::driver {

// The faults and the capture that this process has asked of the software adapter.
// Any thread may use it.
class WireSwitches : Immovable {
 public:
  // Another process's adapter does not take them from this one's configuration.
  explicit WireSwitches(const Config& config)
      : faults_(config.device.name == "soft" ? config.faults : FaultConfig{}),
        capture_(config.device.name == "soft" ? config.adapter.pcap : "") {}

  [[nodiscard]] FaultConfig faults() const {
    const std::scoped_lock lock(mutex_);
    return faults_;
  }
  void note_faults(const FaultConfig& faults) {
    const std::scoped_lock lock(mutex_);
    faults_ = faults;
  }

  // The file's path; empty if none was started, or it was stopped.
  [[nodiscard]] std::string capture() const {
    const std::scoped_lock lock(mutex_);
    return capture_;
  }
  void note_capture(std::string path) {
    const std::scoped_lock lock(mutex_);
    capture_ = std::move(path);
  }

 private:
  mutable std::mutex mutex_;
  FaultConfig faults_;
  std::string capture_;
};

}  // namespace manaq::driver
