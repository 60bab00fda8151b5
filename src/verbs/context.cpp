// The device list, contexts, and their events.
#include "verbs/context.hpp"

#include <array>
#include <functional>

#include "verbs/queue_pair.hpp"
#include "verbs/shared_receive_queue.hpp"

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
  install_shared_receives(*this);
  Shard& first = stack().shards().first();
  const std::scoped_lock lock(first);
  first.add(*this);
}

Context& Context::of(ibv_context* context, std::optional<Verb> verb) {
  Context& self = unchecked(context);
  self.stack().tag().require_own();
  if (verb) injection::check(*verb);
  return self;
}

Context::~Context() {
  std::map<std::uint64_t, std::unique_ptr<Object>, std::greater<>> newest_first;
  for (auto& [key, owned] : objects_) newest_first.emplace(owned.serial, std::move(owned.object));
  for (auto& [serial, object] : newest_first) object.reset();
  Shard& first = stack().shards().first();
  const std::scoped_lock lock(first);
  first.remove(*this);
}

void Context::destroy(const Object& object, const char* action) {
  object.require_unused(action);
  std::unique_lock lock(mutex_);
  const auto owned = objects_.extract(&object);
  lock.unlock();
}

void Context::watch(EventSource source, decltype(ibv_async_event::element) element,
                    UnackedEvents& unacked) {
  const std::scoped_lock lock(mutex_);
  targets_.insert_or_assign(source, EventTarget{element, &unacked});
}

void Context::unwatch(EventSource source, const UnackedEvents& unacked) {
  const std::scoped_lock lock(mutex_);
  const auto found = targets_.find(source);
  if (found != targets_.end() && found->second.unacked == &unacked) targets_.erase(found);
  events_.withdraw(unacked);
}

void Context::hear(const Event& event) {
  using enum EventSource::Kind;
  ibv_async_event told{.element = {}, .event_type = event.type};
  if (event.qp_num != 0 || event.srq_num != 0) {
    const std::scoped_lock lock(mutex_);
    const auto found = targets_.find(event.qp_num != 0 ? EventSource{qp, event.qp_num}
                                                       : EventSource{srq, event.srq_num});
    if (found == targets_.end()) return;
    EventTarget& target = found->second;
    if (event.type == IBV_EVENT_QP_FATAL && std::exchange(target.knows_cause, false)) return;
    target.knows_cause |=
        event.type == IBV_EVENT_QP_ACCESS_ERR || event.type == IBV_EVENT_QP_REQ_ERR;
    told.element = target.element;
    return events_.push(told, target.unacked);
  }
  const bool of_link = event.type == IBV_EVENT_PORT_ACTIVE || event.type == IBV_EVENT_PORT_ERR;
  if (of_link && stack().port_is_always_up()) return;
  told.element.port_num = kPort;
  events_.push(told, nullptr);
}

extern "C" {

ibv_device** ibv_get_device_list(int* num_devices) {
  const int count = Stack::is_opening_on_this_thread() ? 0 : 1;
  auto** list = new (std::nothrow) ibv_device*[2]{count != 0 ? &the_device() : nullptr, nullptr};
  if (num_devices != nullptr) *num_devices = count;
  return list;
}

void ibv_free_device_list(ibv_device** list) { delete[] list; }

const char* ibv_get_device_name(ibv_device* device) { return &device->name[0]; }

ibv_context* ibv_open_device(ibv_device* /*device*/) {
  return null_on_error([] {
    auto context = std::make_unique<Context>();
    injection::check(Verb::open_device);
    return &context.release()->context;
  });
}

int ibv_close_device(ibv_context* context) {
  return minus_one_on_error([&] { delete &Context::of(context); });
}

int ibv_get_async_event(ibv_context* context, ibv_async_event* event) {
  const std::optional<ibv_async_event> taken = Context::unchecked(context).events().take();
  if (taken) *event = *taken;
  return taken ? 0 : -1;
}

void ibv_ack_async_event(ibv_async_event* event) {
  switch (event->event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED: return Qp::of(event->element.qp).unacked().acknowledge(1);
    case IBV_EVENT_SRQ_LIMIT_REACHED: return Srq::of(event->element.srq).unacked().acknowledge(1);
    default: return;
  }
}

// A child gets a copy of registered memory, and the parent keeps its own.
int ibv_fork_init() { return 0; }
ibv_fork_status ibv_is_fork_initialized() { return IBV_FORK_UNNEEDED; }

// The kernel has no such device.
int ibv_get_device_index(ibv_device* /*device*/) { return -1; }

}  // extern "C"
}  // namespace manaq::verbs
