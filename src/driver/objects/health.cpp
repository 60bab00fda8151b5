#include "driver/objects/health.hpp"

#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::driver {

void Health::on_loss(std::function<void()> listener) {
  const std::scoped_lock lock(mutex_);
  listener_ = std::move(listener);
  if (lost_ && listener_) listener_();
}

void Health::give_up(std::string_view reason) noexcept {
  const std::scoped_lock lock(mutex_);
  if (lost_) return;
  // Only now may destructors skip their commands and free memory.
  stop_();
  lost_ = true;
  log::warning("the device is lost: {}", reason);
  if (listener_) listener_();
  try {
    reason_ = reason;
  } catch (const std::bad_alloc&) {
    reason_.clear();  // the log has it
  }
}

std::string Health::why_lost() const {
  const std::scoped_lock lock(mutex_);
  return "the device is lost: " + reason_;
}

void Health::require_alive(std::string_view action) const {
  if (!lost_) return;
  throw Error(std::errc::no_such_device,
              {.action = std::string(action),
               .cause = why_lost(),
               .remedy = "open it again; a Runtime does so by itself, once the device is back"});
}

}  // namespace manaq::driver
