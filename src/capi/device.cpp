// Devices and contexts.
#include <utility>

#include "base/log.hpp"
#include "capi/calls.hpp"
#include "capi/handles.hpp"

namespace manaq::capi {
namespace {

manaq_limits limits_for_c(const Limits& limits) noexcept {
  return {.max_qp = limits.max_qp,
          .max_qp_wr = limits.max_qp_wr,
          .max_cq = limits.max_cq,
          .max_cqe = limits.max_cqe,
          .max_mr = limits.max_mr,
          .max_pd = limits.max_pd,
          .max_srq = limits.max_srq,
          .max_srq_wr = limits.max_srq_wr,
          .max_send_sge = limits.max_send_sge,
          .max_recv_sge = limits.max_recv_sge,
          .max_msg_sz = limits.max_msg_sz,
          .max_inline_data = limits.max_inline_data,
          .max_qp_rd_atom = limits.max_qp_rd_atom,
          .max_qp_init_rd_atom = limits.max_qp_init_rd_atom,
          .max_pkeys = limits.max_pkeys,
          .max_mcast_grp = limits.max_mcast_grp,
          .max_mcast_qp_attach = limits.max_mcast_qp_attach,
          .mbit_s = limits.mbit_s,
          .active_mtu = limits.active_mtu,
          .atomics = limits.atomics,
          .send_with_invalidate = limits.send_with_invalidate,
          .fixed_wqes = limits.fixed_wqes,
          .out_of_order = limits.out_of_order,
          .detailed_events = limits.detailed_events,
          .datagrams = limits.datagrams,
          .connection_manager = limits.connection_manager};
}

}  // namespace

CmThread& SharedDevice::cm_thread() {
  const std::scoped_lock lock(starting_);
  return cm_thread_ ? *cm_thread_ : cm_thread_.emplace(device);
}

Counters SharedDevice::counters() {
  Counters all = device.counters();
  const std::scoped_lock lock(starting_);
  if (!cm_thread_) return all;
  for (const auto& [name, value] : CmThread::Lock(*cm_thread_)->counters())
    all["cm_" + name] = value;
  return all;
}

SharedContext::SharedContext(std::shared_ptr<SharedDevice> owner)
    : shared_device(std::move(owner)), context(shared_device->device) {
  wakeups.add(context.event_fd());
  wakeups.add(events.fd());
}

}  // namespace manaq::capi

using manaq::capi::attempt;
using manaq::capi::Call;
using manaq::capi::create;

int manaq_device_open(const manaq_config* config, manaq_device** device) {
  return create("open a device", device, [&](const Call&) {
    const auto shared = std::make_shared<manaq::capi::SharedDevice>(
        config != nullptr ? config->config : manaq::Config{});
    manaq_device opened{shared, manaq::capi::limits_for_c(shared->device.limits()), {}};
    for (const manaq::IpAddress& address : shared->device.addresses())
      opened.addresses.push_back(address.to_string());
    return opened;
  });
}

void manaq_device_close(manaq_device* device) { manaq::capi::destroy(device); }

const manaq_limits* manaq_device_limits(const manaq_device* device) { return &device->limits; }

const char* manaq_device_address(const manaq_device* device, size_t index) {
  return index < device->addresses.size() ? device->addresses[index].c_str() : nullptr;
}

bool manaq_device_link_up(const manaq_device* device) { return device->shared->device.link_up(); }

int manaq_device_set_pkey(manaq_device* device, uint16_t index, uint16_t value) {
  return attempt("set a P_Key", [&](const Call& call) {
    call.given(device, "device").shared->device.set_pkey(index, value);
  });
}

bool manaq_device_next_event(manaq_device* device, manaq_event* event) {
  const manaq::Uncancellable uncancellable;
  try {
    const std::optional<manaq::Event> next = device->shared->device.next_event();
    if (next) *event = {.type = next->type, .qp_num = next->qp_num, .srq_num = next->srq_num};
    return next.has_value();
  } catch (...) {
    manaq::log::warning("{}", manaq::capi::current_failure().text);
    return false;
  }
}

int manaq_device_event_fd(const manaq_device* device) { return device->shared->device.event_fd(); }

int manaq_device_counters(const manaq_device* device, manaq_counter* counters, size_t capacity) {
  std::size_t count = 0;
  const int error = attempt("read the counters", [&](const Call& call) {
    if (capacity != 0) call.given(counters, "counters");
    for (const auto& [name, value] : call.given(device, "device").shared->counters()) {
      if (count < capacity) {
        manaq::capi::copy_text(name, counters[count].name);
        counters[count].value = value;
      }
      ++count;
    }
  });
  return error != 0 ? error : static_cast<int>(count);
}

int manaq_context_create(manaq_device* device, manaq_context** context) {
  return create("create a context", context, [&](const Call& call) {
    return manaq_context{
        std::make_shared<manaq::capi::SharedContext>(call.given(device, "device").shared)};
  });
}

void manaq_context_destroy(manaq_context* context) { manaq::capi::destroy(context); }

bool manaq_context_wait(manaq_context* context, int milliseconds) {
  manaq::capi::SharedContext& shared = *context->shared;
  pollfd readable{shared.wakeups.get(), POLLIN, 0};
  if (milliseconds != 0) poll(&readable, 1, milliseconds);  // a thread may be cancelled here
  const manaq::Uncancellable uncancellable;
  return shared.context.wait({}) || shared.events.any();
}

int manaq_context_event_fd(const manaq_context* context) { return context->shared->wakeups.get(); }
