#include "driver/objects/context.hpp"

#include <cstdlib>
#include <tuple>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::driver {

Context::Context(std::shared_ptr<Device> device)
    : Context(std::move(device), std::make_shared<Wakeup>()) {
  std::ignore = wakeup_->wait({});  // interrupts from before
}

Context::Context(std::shared_ptr<Device> device, std::shared_ptr<const Wakeup> wakeup)
    : device_(std::move(device)),
      page_(device_->control().create_page()),
      wakeup_(std::move(wakeup)) {
  wakeup_->watch(page_->interrupt());
  wakeup_->watch(page_->poll_request());
}

#ifndef NDEBUG
// Relaxed, so that it hides no race from ThreadSanitizer.
Context::Use::Use(Context& context) noexcept
    : context_(context),
      earlier_(context.user_.exchange(std::this_thread::get_id(), std::memory_order_relaxed)) {
  if (earlier_ == std::thread::id() || earlier_ == std::this_thread::get_id()) return;
  log::write(LogLevel::error,
             "two threads use the queues of one context at once; give each a Context of its own");
  std::abort();
}
#endif

bool Context::wait(std::chrono::nanoseconds limit) noexcept {
  const bool woken = wakeup_->wait(limit);
  // The events only name the CQs that have entries, and the caller polls them all.
  return page_->discard_events() || woken;
}

Context::Member::Member(Context& context, std::uint32_t qp_number, ControlPlane::Qp& qp)
    : context_(context), number_(qp_number) {
  if (context.qps_.emplace(qp_number, &qp).second) return;
  throw Error(
      std::errc::protocol_error,
      {.action = "create a queue pair",
       .cause = fmt::format("the device gives it the number {}, which is in use", qp_number)});
}

void Context::stop(std::uint32_t qp_number) noexcept {
  const auto found = qps_.find(qp_number);
  if (found == qps_.end()) return;
  try {
    ControlPlane::QpChange change{.mask = IBV_QP_STATE};
    change.attributes.qp_state = IBV_QPS_ERR;
    found->second->modify(change);
  } catch (const std::exception& error) {
    device_->health().give_up(error.what());
  }
}

}  // namespace manaq::driver
