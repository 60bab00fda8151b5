#include "driver/objects/event_log.hpp"

#include "base/log.hpp"

namespace manaq::driver {
namespace {

// For a program that never reads them.
constexpr std::size_t kMaxWaitingEvents = 4096;

}  // namespace

void EventLog::publish(const Event& event) noexcept {
  const std::scoped_lock lock(mutex_);
  if (event.type == IBV_EVENT_DEVICE_FATAL && loss_bell_ != nullptr) loss_bell_->signal();
  if (events_.size() == kMaxWaitingEvents) events_.pop_front();
  try {
    events_.push_back(event);
    waiting_.signal();
  } catch (const std::bad_alloc&) {
    log::warning("out of memory: dropped the event \"{}\"", ibv_event_type_str(event.type));
  }
}

std::optional<Event> EventLog::take() {
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) return std::nullopt;
  const Event event = events_.front();
  events_.pop_front();
  if (events_.empty()) waiting_.clear();
  return event;
}

void EventLog::on_loss(const EventFd* bell) noexcept {
  const std::scoped_lock lock(mutex_);
  loss_bell_ = bell;
}

}  // namespace manaq::driver
