#include "driver/control/context.hpp"

#include <utility>

#include "base/fail.hpp"

namespace manaq::driver {
namespace {

// Vector 0 is the monitor's.
std::uint32_t vector_for(hw::DoorbellPageId page, const Function& function) noexcept {
  const std::uint32_t spare = function.vectors() - 1;
  return spare == 0 ? 0 : 1 + raw(page) % spare;
}

}  // namespace

Context::Context(std::shared_ptr<Device> device)
    : device_(std::move(device)),
      held_(device_->function(),
            {.first = device_->function().channel().call(hw::AllocateResources{}).first}),
      page_(device_->function().bar().doorbell_page(page_id())),
      events_(device_->rnic(), page_id(), vector_for(page_id(), device_->function())) {}

Context::Member::Member(Context& context, std::uint32_t qp_number, hw::QpHandle handle)
    : context_(context), number_(qp_number) {
  if (context.qps_.emplace(qp_number, handle).second) return;
  throw Error(
      std::errc::protocol_error,
      {.action = "create a queue pair",
       .cause = fmt::format("the device gives it the number {}, which is in use", qp_number)});
}

void Context::stop(std::uint32_t qp_number) noexcept {
  try {
    device_->rnic().call(hw::SetQpState{.adapter = device_->adapter(),
                                        .qp = qps_.at(qp_number),
                                        .mask = IBV_QP_STATE,
                                        .state = IBV_QPS_ERR});
  } catch (const std::exception& error) {
    device_->function().health().give_up(error.what());
  }
}

}  // namespace manaq::driver
