// The device list, contexts, and their events.
#include "verbs/context.hpp"

#include <array>
#include <functional>

#include "base/log.hpp"
#include "verbs/queue_pair.hpp"

namespace manaq::verbs {
namespace {

ibv_device& the_device() noexcept {
  // Vendors' libraries look behind the structure to tell whether a device is theirs.
  static struct {
    ibv_device device;
    std::array<std::byte, 256> zeros;
  } padded{.device = {._ops = {},
                      .node_type = IBV_NODE_CA,
                      .transport_type = IBV_TRANSPORT_IB,
                      .name = "manaq0",
                      .dev_name = "uverbs0",
                      .dev_path = "/sys/class/infiniband_verbs/uverbs0",
                      .ibdev_path = "/sys/class/infiniband/manaq0"},
           .zeros = {}};
  return padded.device;
}

}  // namespace

void Object::require_unused(const char* action) const {
  if (uses_.use_count() > 1)
    refuse_quietly(std::errc::device_or_resource_busy, action, "other objects still use it");
}

Context::Context() : verbs_context{}, stack_(Stack::open()) {
  sz = sizeof(verbs_context);
  context.device = &the_device();
  context.cmd_fd = no_commands_.get();
  context.async_fd = events_.fd();
  context.num_comp_vectors = 1;
  context.abi_compat = __VERBS_ABI_IS_EXTENDED;
  install_queries(*this);
  install_windows(context.ops);
  install_completions(*this);
  install_queue_pairs(*this);
  const std::scoped_lock lock(stack().lock());
  stack().add(*this);
}

Context::~Context() {
  std::map<std::uint64_t, std::unique_ptr<Object>, std::greater<>> newest_first;
  for (auto& [key, owned] : objects_) newest_first.emplace(owned.serial, std::move(owned.object));
  for (auto& [serial, object] : newest_first) object.reset();
  const std::scoped_lock lock(stack().lock());
  stack().remove(*this);
}

void Context::destroy(const Object& object, const char* action) {
  object.require_unused(action);
  std::unique_lock lock(mutex_);
  const auto owned = objects_.extract(&object);
  lock.unlock();
}

void Context::hear(const Event& event) {
  ibv_async_event told{.element = {}, .event_type = event.type};
  if (event.type == IBV_EVENT_QP_FATAL) {
    const auto found = qps_.find(event.qp_num);
    if (found == qps_.end()) return;
    told.element.qp = found->second.qp;
    return events_.push(told, found->second.unacked);
  }
  const bool of_link = event.type == IBV_EVENT_PORT_ACTIVE || event.type == IBV_EVENT_PORT_ERR;
  if (of_link && stack().port_is_always_up()) return;
  told.element.port_num = kPort;
  events_.push(told, nullptr);
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
  if (forked) log::warning("a forked child has no RDMA device, since its parent has opened it");
  const int count = forked || Stack::is_opening_on_this_thread() ? 0 : 1;
  auto** list = new (std::nothrow) ibv_device*[2]{count != 0 ? &the_device() : nullptr, nullptr};
  if (num_devices != nullptr) *num_devices = count;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return &device->name[0]; }

ibv_context* ibv_open_device(ibv_device* /*device*/) {
  return null_on_error([] { return &(new Context)->context; });
}

int ibv_close_device(ibv_context* context) {
  return minus_one_on_error([&] { delete &Context::of(context); });
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::optional<ibv_async_event> taken = Context::of(context).events().take();
  if (taken) *event = *taken;
  return taken ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event* event) {
  if (event->event_type == IBV_EVENT_QP_FATAL) Qp::of(event->element.qp).unacked().acknowledge(1);
}

// A child gets a copy of registered memory, and the parent keeps its own.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

// The kernel has no such device.
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

}  // extern "C"
}  // namespace manaq::verbs
