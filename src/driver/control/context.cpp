#include "driver/control/context.hpp"

#include <algorithm>
#include <utility>

#include "base/fail.hpp"

namespace manaq::driver {
namespace {

// Vector 0 is the monitor's. Vector 1 is the Ethernet port's, if that leaves one for contexts.
std::uint32_t vector_for(hw::DoorbellPageId page, const Function& function) noexcept {
  const std::uint32_t first = std::min(2U, function.vectors() - 1);
  return first + raw(page) % (function.vectors() - first);
}

// The device does not say how many of its pages it keeps for itself, so only its refusal tells.
hw::DoorbellPageId allocate_page(Function& function) {
  try {
    return function.channel().call(hw::AllocateResources{}).first;
  } catch (const Error& error) {
    if (error.code() != std::errc::protocol_error || function.health().lost()) throw;
    throw Error(
        error.code(),
        {.action = "create a context",
         .cause = fmt::format("the device seems to have no doorbell page left ({})", error.what()),
         .remedy = "use one context for each lcore, and destroy the rest"});
  }
}

}  // namespace

Context::Context(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      held_(device_->function(), {.first = allocate_page(device_->function())}),
      page_(device_->function().bar().doorbell_page(page_id())),
      events_(device_->rnic(), page_id(), vector_for(page_id(), device_->function())),
      wakeup_(device_->function().bus().interrupt(vector_for(page_id(), device_->function()))) {}

bool Context::wait(std::chrono::milliseconds limit) noexcept {
  const bool woken = wakeup_.wait(limit);
  discard_events();
  return woken;
}

void Context::discard_events() noexcept {
  // Bounded, since no lap fits a ring whose owners the device has got wrong.
  for (std::uint32_t lap = 0; lap < hw::kLaps; ++lap) {
    if (read_events(events_.reader(), [](hw::EqeType, std::uint32_t) {})) return;
    events_.reader().skip_lap();
  }
}

Context::Member::Member(Context& context, std::uint32_t qp_number, hw::QpHandle handle)
    : context_(context), number_(qp_number) {
  if (context.qps_.emplace(qp_number, handle).second) return;
  throw Error(
      std::errc::protocol_error,
      {.action = "create a queue pair",
       .cause = fmt::format("the device gives it the number {}, which is in use", qp_number)});
}

void Context::stop(std::uint32_t qp_number) noexcept {
  const auto found = qps_.find(qp_number);
  if (found == qps_.end()) return;
  try {
    device_->rnic().call(hw::SetQpState{.adapter = device_->adapter(),
                                        .qp = found->second,
                                        .mask = IBV_QP_STATE,
                                        .state = IBV_QPS_ERR});
  } catch (const std::exception& error) {
    device_->function().health().give_up(error.what());
  }
}

}  // namespace manaq::driver
