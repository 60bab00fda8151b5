#pragma once

#include <deque>
#include <mutex>
#include <optional>

#include "base/descriptor.hpp"
#include "base/immovable.hpp"
#include "manaq/device_types.hpp"

namespace manaq::driver {

// The events that the program has not read. It outlasts a loss of the device. Any thread may use
// it.
class EventLog : Immovable {
 public:
  void publish(const Event& event) noexcept;
  [[nodiscard]] std::optional<Event> take();
  // Readable for as long as an event waits.
  [[nodiscard]] int fd() const noexcept { return waiting_.get(); }

  // Has `bell` signalled by each IBV_EVENT_DEVICE_FATAL. Null ends that.
  void on_loss(const EventFd* bell) noexcept;

 private:
  std::mutex mutex_;
  std::deque<Event> events_;
  EventFd waiting_;
  const EventFd* loss_bell_ = nullptr;
};

}  // namespace manaq::driver
