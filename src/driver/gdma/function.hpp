#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string_view>

#include "base/immovable.hpp"
#include "bus/bus.hpp"
#include "driver/gdma/bar.hpp"
#include "driver/gdma/channel.hpp"
#include "driver/objects/health.hpp"
#include "hw/gdma_commands.hpp"

namespace manaq::driver {

// A PCI function, brought up as far as the list of its devices.
class Function : Immovable {
 public:
  Function(std::unique_ptr<bus::Bus> bus, std::chrono::milliseconds command_timeout);

  [[nodiscard]] bus::Bus& bus() const noexcept { return *bus_; }
  [[nodiscard]] const Bar& bar() const noexcept { return bar_; }
  [[nodiscard]] Health& health() noexcept { return health_; }
  [[nodiscard]] Channel& channel() noexcept { return channel_; }

  // Runs a step that takes memory away from the device. If that fails, the device is given up.
  template <class Step>
  void insist(Step step) noexcept {
    if (health_.lost()) return;
    try {
      step();
    } catch (const std::exception& error) {
      health_.give_up(error.what());
    }
  }
  // Polls until the device has written what `has_come` looks for. Throws Error if it does not.
  void await(std::string_view action, std::string_view what, const std::function<bool()>& has_come);

  [[nodiscard]] std::optional<hw::DeviceId> find(hw::DeviceType type) const noexcept;
  [[nodiscard]] std::uint32_t vectors() const noexcept { return vectors_; }
  // Whether its feature bits include those of hw/extensions.hpp.
  [[nodiscard]] bool has_extensions() const noexcept { return has_extensions_; }

 private:
  void agree_on_version();

  std::unique_ptr<bus::Bus> bus_;
  Bar bar_;
  Health health_;
  Channel channel_;
  hw::ListDevices::Response devices_;
  std::uint32_t vectors_ = 0;
  bool has_extensions_ = false;
};

// Something that the device holds for the driver: it sends `Request` when it is destroyed.
// Declare it after the memory that the device's object uses, so that the memory outlives it.
template <class Request>
class Held : Immovable {
 public:
  Held(Function& function, const Request& undo, hw::DeviceId device = {}) noexcept
      : function_(function), undo_(undo), device_(device), holds_(true) {}
  // It holds nothing until `hold`.
  Held(Function& function, hw::DeviceId device) noexcept : function_(function), device_(device) {}

  ~Held() {
    if (holds_) function_.insist([this] { function_.channel().call(undo_, {.device = device_}); });
  }

  const Request* operator->() const noexcept { return &undo_; }
  void hold(const Request& undo) noexcept {
    undo_ = undo;
    holds_ = true;
  }
  // Another of the device's objects now owns it.
  void taken_over() noexcept { holds_ = false; }

 private:
  Function& function_;
  Request undo_{};
  hw::DeviceId device_;
  bool holds_ = false;
};

// One of the function's devices, registered for use.
class Registration : Immovable {
 public:
  Registration(Function& function, hw::DeviceId id);

  template <class Request>
  typename Request::Response call(const Request& request) const {  // NOLINT(*-nodiscard)
    return function_.channel().call(request, {.device = id_});
  }
  template <class Request>
  [[nodiscard]] Held<Request> hold(const Request& undo) const noexcept {
    return {function_, undo, id_};
  }
  // As a `Held` does when it ends.
  template <class Request>
  void undo(const Request& request) const noexcept {
    function_.insist([&] { call(request); });
  }

  [[nodiscard]] Function& function() const noexcept { return function_; }
  [[nodiscard]] hw::DeviceId id() const noexcept { return id_; }
  [[nodiscard]] const hw::RegisterDevice::Response& grant() const noexcept { return grant_; }

 private:
  Function& function_;
  hw::DeviceId id_;
  hw::RegisterDevice::Response grant_;
  Held<hw::DeregisterDevice> held_;
};

}  // namespace manaq::driver
