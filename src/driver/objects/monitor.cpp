#include "driver/objects/monitor.hpp"

#include <utility>

#include "base/log.hpp"

namespace manaq::driver {

Monitor::Monitor(ControlPlane& control, PkeyTable& pkeys) : control_(control), pkeys_(pkeys) {
  listening_ = control.listen(*this);
  control.health().on_loss([this] { on_loss(); });
}

Monitor::~Monitor() {
  listening_.reset();
  control_.health().on_loss({});
}

Monitor::Watch::Watch(Monitor& monitor, queues::QueuePair& qp, const Wakeup& wakeup)
    : monitor_(monitor), qp_(qp), wakeup_(wakeup) {
  const std::scoped_lock lock(monitor.mutex_);
  monitor.qps_[qp.number()] = this;
  if (monitor.control_.health().lost()) qp.report_device_lost();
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

void Monitor::on_qp_failure(std::uint32_t qp_number) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = qps_.find(qp_number);
  if (found == qps_.end()) return;
  found->second->report(&queues::QueuePair::report_failure);
  events_->publish({.type = IBV_EVENT_QP_FATAL, .qp_num = qp_number});
  publish_last_wqe(qp_number);
}

// Both the device and the driver may report it, and the program hears of it once.
void Monitor::publish_last_wqe(std::uint32_t qp_number) noexcept {
  const auto found = qps_.find(qp_number);
  if (found != qps_.end() && found->second->qp_.take_last_wqe_event())
    events_->publish({.type = IBV_EVENT_QP_LAST_WQE_REACHED, .qp_num = qp_number});
}

void Monitor::on_event(const Event& event) noexcept {
  const std::scoped_lock lock(mutex_);
  if (event.type == IBV_EVENT_QP_LAST_WQE_REACHED) return publish_last_wqe(event.qp_num);
  events_->publish(event);
}

void Monitor::on_link(bool up) noexcept {
  const std::scoped_lock lock(mutex_);
  if (!has_told_loss_ && link_up_.exchange(up) != up)
    events_->publish({up ? IBV_EVENT_PORT_ACTIVE : IBV_EVENT_PORT_ERR});
}

void Monitor::on_pkey_change() noexcept {
  try {
    pkeys_.refresh();
  } catch (const std::exception& error) {
    log::warning("{}", error.what());
  }
  const std::scoped_lock lock(mutex_);
  events_->publish({IBV_EVENT_PKEY_CHANGE});
}

void Monitor::on_loss() noexcept {
  const std::scoped_lock lock(mutex_);
  link_up_ = false;
  has_told_loss_ = true;
  for (const auto& [number, watch] : qps_) watch->report(&queues::QueuePair::report_device_lost);
  events_->publish({IBV_EVENT_DEVICE_FATAL});
}

void Monitor::take_over(std::shared_ptr<EventLog> events) noexcept {
  const std::scoped_lock lock(mutex_);
  events_ = std::move(events);
  if (link_up_) events_->publish({IBV_EVENT_PORT_ACTIVE});
  if (has_told_loss_) events_->publish({IBV_EVENT_DEVICE_FATAL});
}

}  // namespace manaq::driver
