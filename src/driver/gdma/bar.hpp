#pragma once

#include <chrono>
#include <string_view>

#include "base/backoff.hpp"
#include "bus/bus.hpp"
#include "hw/messages.hpp"
#include "hw/registers.hpp"

namespace manaq::driver {

// The control path polls, so a lost interrupt costs it nothing.
inline constexpr Backoff::Schedule kWaitForDevice{.spin = std::chrono::microseconds(20),
                                                  .longest = std::chrono::milliseconds(2)};

// BAR0: the registers, the shared-memory channel and the doorbell pages. Every offset that the
// device gives is checked against the BAR's size before it is used.
class Bar {
 public:
  // A function that is being reset reads as all ones. This waits for it, up to `limit`.
  Bar(bus::Bus& bus, std::chrono::milliseconds limit);

  [[nodiscard]] bus::DoorbellPage doorbell_page(hw::DoorbellPageId id) const;
  [[nodiscard]] int poll_request(hw::DoorbellPageId id) const;
  [[nodiscard]] bool device_gone() const noexcept;
  // Then no wait for it is of any use.
  [[nodiscard]] bool is_being_removed() const noexcept;

  // One exchange on the shared-memory channel. Returns the device's status, and throws if there is
  // none. Only a message that has a body sends the words before the control word.
  [[nodiscard]] std::uint32_t exchange(hw::WindowMessage message, const hw::Window* body,
                                       std::chrono::milliseconds limit) const;

 private:
  [[nodiscard]] std::uint64_t offset_of(hw::DoorbellPageId id) const;
  void require_inside(std::string_view what, std::uint64_t offset, std::uint64_t bytes) const;
  [[nodiscard]] std::uint32_t await_window(std::string_view otherwise,
                                           std::chrono::milliseconds limit) const;
  [[nodiscard]] std::uint64_t window_word(std::size_t index) const noexcept {
    return registers_.window_offset + sizeof(std::uint32_t) * index;
  }

  bus::Bus& bus_;
  hw::Registers registers_;
};

}  // namespace manaq::driver
