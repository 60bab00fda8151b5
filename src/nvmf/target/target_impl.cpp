#include "nvmf/target/target_impl.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "manaq/metrics.hpp"
#include "nvmf/target/controller.hpp"
#include "nvmf/target/io_queue.hpp"

namespace manaq::nvmf::target {
namespace {

constexpr std::uint16_t kLastControllerId = 0xFFEF;
// Of one address. Linux opens all of a controller's I/O queues before it sends Connect on any.
constexpr std::ptrdiff_t kMaxUnconnectedQueues = std::ptrdiff_t{2} * kMaxIoQueues;

CmStatus objection_to(const QueueRequest& request, const TargetConfig& config) noexcept {
  const std::uint32_t most = request.queue_id == kAdminQueue ? kAdminEntries : config.queue_depth;
  if (request.format != 0) return CmStatus::format;
  if (request.queue_id > kMaxIoQueues) return CmStatus::queue_id;
  if (request.last_send_entry == 0 || request.last_send_entry >= most)
    return CmStatus::send_entries;
  if (request.receive_entries < request.last_send_entry) return CmStatus::receive_entries;
  return CmStatus::none;
}

}  // namespace

void QueueSlot::evict() {
  worker.submit([self = shared_from_this()](Worker&) {
    self->evicted = true;
    if (self->queue != nullptr) self->queue->close();
  });
}

TargetImpl::TargetImpl(Runtime& runtime, const TargetConfig& config)
    : changed(runtime.worker()),
      runtime_(runtime),
      config_(config),
      disks_(std::make_shared<Disks>(runtime.workers())) {
  // The device must hold a receive for each entry, and their completions.
  const Limits& limits = runtime.device().limits();
  config_.queue_depth = std::min({config.queue_depth, limits.max_qp_wr / 2, limits.max_cqe / 2});
  config_.max_queues = std::min(config.max_queues, limits.max_qp - 1);  // one is the CM's
  if (config.out_of_order == Want::required && !limits.out_of_order) {
    throw Error(std::errc::operation_not_supported, {.action = "require out-of-order delivery",
                                                     .cause = "the device does not have it"});
  }
  add(std::exchange(config_.subsystems, {}));
}

Task<Endpoint> TargetImpl::start() {
  if (closed_ || listener_ != nullptr)
    fail_invalid({.action = "start the target", .cause = "it has been started before"});
  Listener listener = home().listen(config_.local);
  const Endpoint local = co_await listener.local();
  if (!closed_) home().spawn(admit_all(shared_from_this(), std::move(listener)));
  co_return local;
}

Task<> TargetImpl::admit_all(std::shared_ptr<TargetImpl> self, Listener listener) {
  self->listener_ = &listener;
  try {
    const MetricSource metrics(self->home(),
                               [&target = *self](MetricSet& set) { target.collect(set); });
    for (;;) self->admit(co_await listener.next_request());
  } catch (const Error& error) {
    self->listener_ = nullptr;
    if (error.code() != std::errc::operation_canceled) throw;
  }
  co_await self->wind_up();
}

std::size_t TargetImpl::spare_queues() const noexcept {
  const std::ptrdiff_t spare = config_.max_queues - std::ssize(queue_slots_) - budget_.owed();
  return static_cast<std::size_t>(std::max<std::ptrdiff_t>(spare, 0));
}

void TargetImpl::count_unconnected(const QueueSlot& queue_slot, std::ptrdiff_t more) noexcept {
  budget_.add(queue_slot.host, {.owed = queue_slot.is_admin ? 0 : -more, .unconnected = more});
}

void TargetImpl::note_connected(QueueSlot& queue_slot) noexcept {
  if (!std::exchange(queue_slot.connected, true)) count_unconnected(queue_slot, -1);
}

bool TargetImpl::has_room_for(const IpAddress& host, bool is_admin) {
  const auto [owed, unconnected] = budget_.share_of(host);
  if (!is_admin && owed > 0) return true;
  const std::size_t spare = spare_queues();
  if (spare != 0 && unconnected < kMaxUnconnectedQueues) return true;
  // Ever more rarely, so that a host cannot fill the log instead.
  if (std::has_single_bit(++rejected_queues_)) {
    log::warning(
        "rejecting a queue of {}: {} of {} are open or granted, and it has sent no Connect on {}",
        host.to_string(), config_.max_queues - spare, config_.max_queues, unconnected);
  }
  return false;
}

// Linux: nvmet_rdma_queue_connect.
void TargetImpl::admit(ConnectionRequest request) {
  const auto wish = load<QueueRequest>(request.private_data().data());
  const IpAddress host = request.peer().address;
  const bool is_admin = wish.queue_id == kAdminQueue;
  CmStatus objection = objection_to(wish, config_);
  if (objection == CmStatus::none && !has_room_for(host, is_admin))
    objection = CmStatus::no_resources;
  if (objection != CmStatus::none)
    return request.reject(bytes_of(QueueRejection{.objection = objection}));
  // SPDK sends as much in an admin queue's capsules as in an I/O queue's.
  const std::uint32_t least = is_admin ? std::uint32_t{sizeof(ConnectData)} : 0;
  const QueueParameters parameters{.id = wish.queue_id,
                                   .entries = wish.last_send_entry + 1U,
                                   .in_capsule_bytes = std::max(config_.in_capsule_bytes, least),
                                   .packet_bytes = mtu_bytes(request.path_mtu())};
  // From the last worker down, since the first has the admin queues.
  const std::size_t last = runtime_.workers() - 1;
  Worker& worker = runtime_.worker(is_admin ? 0 : last - io_queues_placed_++ % runtime_.workers());
  const auto queue_slot = std::make_shared<QueueSlot>(worker, host, is_admin);
  queue_slots_.insert(queue_slot);
  budget_.enter(host);
  count_unconnected(*queue_slot, 1);
  worker.submit([self = shared_from_this(), queue_slot, asked = std::move(request),
                 parameters](Worker&) mutable {
    return host_queue(self, queue_slot, std::move(asked), parameters);
  });
}

Task<> TargetImpl::host_queue(std::shared_ptr<TargetImpl> self,
                              std::shared_ptr<QueueSlot> queue_slot, ConnectionRequest request,
                              QueueParameters parameters) {
  Worker& worker = queue_slot->worker;
  const Endpoint peer = request.peer();
  const QueueReply reply{.receive_entries = static_cast<std::uint16_t>(parameters.entries)};
  const ConnectionOptions options{.queues = {.max_send_wr = 2 * parameters.entries,
                                             .max_recv_wr = parameters.slots(),
                                             .out_of_order = self->config_.out_of_order},
                                  .private_data = bytes_of(reply),
                                  .responder_resources = 0,
                                  .access = 0,
                                  .keep_alive = {}};  // NVMe has its own
  std::unique_ptr<Queue> queue;
  try {
    Connection connection = co_await request.accept(worker, options);
    if (parameters.id == kAdminQueue) {
      queue = std::make_unique<Controller>(std::move(connection), parameters, *self, *queue_slot);
    } else {
      queue = std::make_unique<IoQueue>(std::move(connection), parameters, *self, *queue_slot);
    }
    queue_slot->queue = queue.get();
    if (queue_slot->evicted) queue->close();
    co_await queue->serve();
    if (parameters.id == kAdminQueue) co_await static_cast<Controller&>(*queue).drop_io_queues();
  } catch (const Error& error) {
    if (!worker.stopping()) log::warning("cannot serve {}: {}", peer.to_string(), error.what());
  }
  queue_slot->queue = nullptr;
  queue.reset();
  self->home().submit([self, queue_slot](Worker&) { self->vacate(queue_slot); });
}

void TargetImpl::vacate(const std::shared_ptr<QueueSlot>& queue_slot) {
  if (queue_slot->controller != nullptr) queue_slot->controller->detach(*queue_slot);
  if (!queue_slot->connected) count_unconnected(*queue_slot, -1);
  budget_.leave(queue_slot->host);
  queue_slots_.erase(queue_slot);
  changed.notify_all();
}

void TargetImpl::close() {
  closed_ = true;
  if (listener_ != nullptr) listener_->close();
  for (const std::shared_ptr<QueueSlot>& queue_slot : queue_slots_) queue_slot->evict();
}

Task<> TargetImpl::stop() {
  const std::shared_ptr<TargetImpl> self = shared_from_this();
  co_await wind_up();
  while (!wound_up_) co_await await_change();
  if (last_flush_failure_) std::rethrow_exception(std::exchange(last_flush_failure_, {}));
}

Task<> TargetImpl::wind_up() {
  close();
  if (std::exchange(winds_up_, true)) co_return;
  while (!queue_slots_.empty() || is_reloading()) co_await await_change();
  Subsystems retired = std::exchange(served_, {});
  subsystems_.clear();
  for (const std::shared_ptr<const Subsystem>& subsystem : retired) {
    for (const std::shared_ptr<const Namespace>& volume : subsystem->volumes()) {
      const std::exception_ptr failure = co_await volume->flush(home());
      if (!last_flush_failure_) last_flush_failure_ = failure;
    }
  }
  co_await close_stores(std::move(retired));
  wound_up_ = true;
  changed.notify_all();
}

Task<> TargetImpl::await_change() {
  try {
    co_await changed.wait();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the queues end with their workers
  }
}

std::shared_ptr<const Subsystem> TargetImpl::find_subsystem(const std::string& nqn) const {
  const auto found = subsystems_.find(nqn);
  return found != subsystems_.end() ? found->second : nullptr;
}

Controller* TargetImpl::find_controller(std::uint16_t id) const {
  const auto found = controllers_.find(id);
  return found != controllers_.end() ? found->second : nullptr;
}

std::optional<std::uint16_t> TargetImpl::enrol(Controller& controller) {
  if (controllers_.size() == kLastControllerId) return std::nullopt;
  do {
    last_controller_id_ = static_cast<std::uint16_t>(last_controller_id_ % kLastControllerId + 1);
  } while (!controllers_.emplace(last_controller_id_, &controller).second);
  return last_controller_id_;
}

void TargetImpl::forget(std::uint16_t controller_id) noexcept {
  if (const Controller* controller = find_controller(controller_id))
    controllers_by_host_.erase({controller->host_nqn(), controller_id});
  controllers_.erase(controller_id);
  changed.notify_all();
}

void TargetImpl::note_established(std::uint16_t controller_id) {
  controllers_by_host_.emplace(controllers_.at(controller_id)->host_nqn(), controller_id);
}

std::vector<Controller*> TargetImpl::controllers_of(std::string_view host_nqn) const {
  std::vector<Controller*> found;
  for (auto next = controllers_by_host_.lower_bound({host_nqn, 0});
       next != controllers_by_host_.end() && next->first == host_nqn; ++next)
    found.push_back(controllers_.at(next->second));
  return found;
}

}  // namespace manaq::nvmf::target
