#include "driver/control/monitor.hpp"

#include <poll.h>

#include <array>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::driver {
namespace {

// How soon a lost interrupt or a vanished device is noticed.
constexpr int kLookEveryMs = 250;

// For a program that never reads them.
constexpr std::size_t kMaxWaitingEvents = 4096;

}  // namespace

Monitor::Monitor(Function& function, EventQueue& errors, PkeyTable& pkeys)
    : function_(function), errors_(errors), pkeys_(pkeys) {
  const EventFd& interrupt = function.bus().interrupt(0);
  thread_.emplace("manaq-events",
                  [this, &interrupt](const EventFd& stop) { run(interrupt, stop); });
  function.health().on_loss([this] { on_loss(); });
}

Monitor::~Monitor() {
  thread_.reset();
  function_.health().on_loss({});
}

Monitor::Watch::Watch(Monitor& monitor, queues::QueuePair& qp, const Wakeup& wakeup)
    : monitor_(monitor), qp_(qp), wakeup_(wakeup) {
  const std::scoped_lock lock(monitor.mutex_);
  monitor.qps_[qp.number()] = this;
  if (monitor.function_.health().lost()) qp.report_device_lost();
}

Monitor::Watch::~Watch() {
  const std::scoped_lock lock(monitor_.mutex_);
  // The device may already have given the number to another thread's new queue pair.
  const auto found = monitor_.qps_.find(qp_.number());
  if (found != monitor_.qps_.end() && found->second == this) monitor_.qps_.erase(found);
}

void Monitor::Watch::report(void (queues::QueuePair::*news)() noexcept) const noexcept {
  (qp_.*news)();
  wakeup_.signal();
}

void Monitor::run(const EventFd& interrupt, const EventFd& stop) noexcept {
  std::array<pollfd, 2> watched{{{interrupt.get(), POLLIN, 0}, {stop.get(), POLLIN, 0}}};
  while (!function_.health().lost()) {
    poll(watched.data(), watched.size(), kLookEveryMs);
    if (watched[1].revents != 0) return;
    interrupt.clear();
    catch_up();
    if (function_.bar().device_gone()) function_.health().give_up("it is gone");
  }
}

void Monitor::catch_up() noexcept {
  const std::scoped_lock lock(reading_);
  const auto visit = [this](hw::EqeType type, std::uint32_t value) { on_event(type, value); };
  for (queues::EqReader* reader : {&function_.channel().events(), &errors_.reader()}) {
    if (!read_events(*reader, visit)) function_.health().give_up("an event queue overflowed");
  }
}

void Monitor::on_event(hw::EqeType type, std::uint32_t value) noexcept {
  switch (type) {
    case hw::EqeType::reset_request:
    case hw::EqeType::reconfigure: function_.health().give_up("it asked to be reset"); break;
    case hw::EqeType::setting:
      on_setting(static_cast<hw::Setting>(hw::eqe::Item::of(value)), hw::eqe::ItemValue::of(value));
      break;
    case hw::EqeType::qp_fatal: {
      const std::scoped_lock lock(mutex_);
      const auto found = qps_.find(value == hw::kGsiQpn ? value : round_down(value, hw::kIdsPerQp));
      if (found == qps_.end()) break;
      found->second->report(&queues::QueuePair::report_failure);
      publish({.type = IBV_EVENT_QP_FATAL, .qp_num = found->first});
      break;
    }
    default:
      if (type == hw::extension::kPkeyChange && pkeys_.size() > 1) on_pkey_change();
      break;
  }
}

void Monitor::on_setting(hw::Setting setting, std::uint32_t value) noexcept {
  if (setting == hw::Setting::command_timeout_ms && value != 0) {
    function_.channel().set_timeout(std::chrono::milliseconds(value));
  } else if (setting == hw::Setting::link_up || setting == hw::Setting::link_down) {
    const bool up = setting == hw::Setting::link_up;
    const std::scoped_lock lock(mutex_);
    if (link_up_.exchange(up) != up) publish({up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR});
  }
}

void Monitor::on_pkey_change() noexcept {
  try {
    pkeys_.refresh();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
  const std::scoped_lock lock(mutex_);
  publish({IBV_EVENT_PKEY_CHANGE});
}

void Monitor::on_loss() noexcept {
  const std::scoped_lock lock(mutex_);
  link_up_ = false;
  for (const auto& [number, watch] : qps_) watch->report(&queues::QueuePair::report_device_lost);
  publish({IBV_EVENT_DEVICE_FATAL});
}

// The caller holds `mutex_`.
void Monitor::publish(const Event& event) noexcept {
  if (events_.size() == kMaxWaitingEvents) events_.pop_front();
  try {
    events_.push_back(event);
    waiting_.signal();
  } catch (const std::bad_alloc&) {
    log::warning("out of memory: dropped the event \"{}\"", ibv_event_type_str(event.type));
  }
}

std::optional<Event> Monitor::next_event() {
  catch_up();
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) return std::nullopt;
  const Event event = events_.front();
  events_.pop_front();
  if (events_.empty()) waiting_.clear();
  return event;
}

}  // namespace manaq::driver
