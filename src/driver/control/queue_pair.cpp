#include "driver/control/queue_pair.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "driver/control/attributes.hpp"
#include "driver/control/queue_id.hpp"
#include "driver/control/region.hpp"

namespace manaq::driver {
namespace {

constexpr const char* kCreate = "create a queue pair";

// Returns the true size: a queue holds at least one request, of at least one SGE.
std::uint32_t within(std::string_view name, std::uint32_t asked, std::uint32_t limit) {
  if (asked > limit) {
    fail_invalid({.action = kCreate,
                  .cause = fmt::format("{} is {}; the device's limit is {}", name, asked, limit),
                  .remedy = "size it by Device::limits()"});
  }
  return std::max(asked, 1U);
}

}  // namespace

QueuePair::QueuePair(std::shared_ptr<ProtectionDomain> domain,
                     std::shared_ptr<CompletionQueue> send_cq,
                     std::shared_ptr<CompletionQueue> recv_cq, const QueuePairOptions& options,
                     Role role)
    : domain_(std::move(domain)),
      send_cq_(std::move(send_cq)),
      recv_cq_(std::move(recv_cq)),
      role_(role),
      options_(checked(options)),
      share_(device().quotas().qps),
      rings_(device(), options_),
      created_(create()) {
  if (role == Role::gsi_sender) return;
  context().at_home([this] {
    require_working_cqs(kCreate);
    attached_.emplace(*this);
  });
}

void QueuePair::adopt() {
  attached_.emplace(*this);
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
    queues().moved_to(state);
}

QueuePair::Attached::Attached(const QueuePair& qp)
    : member(qp.context(), qp.number(), qp.created_.handle),
      queues(qp.layout(), qp.send_cq_->queue(), qp.recv_cq_->queue()),
      watch(qp.device().monitor(), queues, qp.context().wakeup()) {
  queues.set_mtu(qp.device().limits().active_mtu);
}

// The device goes first: only then are its CQEs and events all written, and can be dropped.
QueuePair::~QueuePair() {
  if (!attached_) return;
  context().at_home([this] { attached_->member.leave(); });
  held_.emplace<std::monostate>();
  device().monitor().catch_up();
  context().at_home([this] { attached_.reset(); });
}

hw::QpKind QueuePair::kind() const noexcept {
  if (role_ == Role::gsi || role_ == Role::gsi_receiver) return hw::QpKind::gsi;
  return is_rc() ? hw::QpKind::rc : hw::QpKind::ud;
}

QueuePairOptions QueuePair::checked(QueuePairOptions options) const {
  if (options.type != IBV_QPT_RC && options.type != IBV_QPT_UD) {
    throw Error(std::errc::operation_not_supported,
                {.action = kCreate,
                 .cause = fmt::format("its type is {}, and there are only RC and UD",
                                      static_cast<int>(options.type))});
  }
  if (&send_cq_->context() != &recv_cq_->context()) {
    fail_invalid(
        {.action = kCreate, .cause = "its completion queues belong to different contexts"});
  }
  if (&send_cq_->context().device() != &device()) {
    fail_invalid({.action = kCreate,
                  .cause = "its domain and its completion queues belong to different devices"});
  }
  const Limits& limits = device().limits();
  options.max_send_wr = within("max_send_wr", options.max_send_wr, limits.max_qp_wr);
  options.max_recv_wr = within("max_recv_wr", options.max_recv_wr, limits.max_qp_wr);
  options.max_send_sge = within("max_send_sge", options.max_send_sge, limits.max_send_sge);
  options.max_recv_sge = within("max_recv_sge", options.max_recv_sge, limits.max_recv_sge);
  if (role_ == Role::gsi_receiver) options.max_send_wr = 0;
  return options;
}

void QueuePair::require_working_cqs(std::string_view action) const {
  if (!send_cq_->queue().overflowed() && !recv_cq_->queue().overflowed()) return;
  throw Error(std::errc::value_too_large, {.action = std::string(action),
                                           .cause = "its completion queue has overflowed",
                                           .remedy = "use a new, larger completion queue"});
}

QueuePair::Created QueuePair::create() {
  const hw::QpParents parents{device().adapter(), domain_->handle(), send_cq_->handle(),
                              recv_cq_->handle()};
  const hw::QpLimits limits{options_.max_send_wr, options_.max_recv_wr, options_.max_send_sge,
                            options_.max_recv_sge};
  const Created created = is_rc() ? create_rc(parents, limits) : create_ud(parents, limits);
  for (const hw::QueueId id : created.ids) require_id_fits(id, hw::doorbell::Queue::kMax, kCreate);
  return created;
}

QueuePair::Created QueuePair::create_rc(const hw::QpParents& parents, const hw::QpLimits& limits) {
  constexpr std::array kQueues{hw::rc_send, hw::rc_respond, hw::rc_read, hw::rc_receive};
  Function& function = device().function();
  hw::CreateRcQp request{
      .parents = parents, .doorbell_page = context().page_id(), .limits = limits};
  std::array<std::optional<Region>, hw::rc_queues> regions;
  for (const hw::RcQueue queue : kQueues) {
    request.regions[queue] =
        regions[queue]
            .emplace(function, rings_.memory(), rings_.region(queue), Region::Use::ring)
            .handle();
  }
  const auto response = device().rnic().call(request);
  for (std::optional<Region>& region : regions) {
    if (region) region->taken_over();
  }
  held_.emplace<Held<hw::DestroyRcQp>>(
      function, hw::DestroyRcQp{.adapter = parents.adapter, .qp = response.qp},
      device().rnic().id());
  Created created{response.qp, response.ids};
  created.ids[hw::rc_memory] = {};  // meaningless without that queue
  return created;
}

QueuePair::Created QueuePair::create_ud(const hw::QpParents& parents, const hw::QpLimits& limits) {
  Function& function = device().function();
  hw::CreateUdQp request{
      .parents = parents, .doorbell_page = context().page_id(), .limits = limits};
  if (kind() == hw::QpKind::gsi) request.type = hw::DatagramType::gsi;
  if (role_ == Role::gsi_sender) request.type = hw::extension::kGsiSender;
  std::optional<Region> sends;
  if (role_ != Role::gsi_receiver) {
    request.send_region =
        sends.emplace(function, rings_.memory(), rings_.region(hw::rc_send), Region::Use::ring)
            .handle();
  }
  Region receives(function, rings_.memory(), rings_.region(hw::rc_receive), Region::Use::ring);
  request.receive_region = receives.handle();
  const auto response = device().rnic().call(request);
  if (sends) sends->taken_over();
  receives.taken_over();
  held_.emplace<Held<hw::DestroyUdQp>>(
      function, hw::DestroyUdQp{.adapter = parents.adapter, .qp = response.qp},
      device().rnic().id());
  Created created{response.qp, {}};
  created.ids[hw::rc_send] = response.send_id;
  created.ids[hw::rc_receive] = response.receive_id;
  return created;
}

queues::QueuePairLayout QueuePair::layout() const {
  const auto ring = [&](hw::RcQueue queue) {
    return queues::Ring{rings_.ring(queue), created_.ids[queue]};
  };
  queues::QueuePairLayout layout{
      .transport = is_rc() ? queues::Transport::rc : queues::Transport::ud,
      .page = context().page(),
      .send = ring(hw::rc_send),
      .receive = ring(hw::rc_receive),
      .max_send_wr = options_.max_send_wr,
      .max_recv_wr = options_.max_recv_wr,
      .max_send_sge = options_.max_send_sge,
      .max_recv_sge = options_.max_recv_sge,
      .signal_all = options_.sq_sig_all};
  if (is_rc()) {
    layout.read = ring(hw::rc_read);
    layout.max_read_sge = device().limits().max_recv_sge;
    layout.rollback = reinterpret_cast<hw::Rollback*>(
        rings_.region(hw::rc_send).last(sizeof(hw::Rollback)).data());
    layout.error_cqes = device().has_error_cqes();
  } else {
    if (role_ != Role::ordinary) layout.transport = queues::Transport::gsi;
    layout.vector_key = domain_->bus_address_key();
    layout.pkey_indexes = device().has_extension(hw::extension::kPkeys);
  }
  return layout;
}

ibv_qp_state QueuePair::current_state() {
  ibv_qp_state state = IBV_QPS_UNKNOWN;
  context().at_home([&] { state = queues().state(); });
  return state;
}

void QueuePair::modify(const ibv_qp_attr& attributes, unsigned mask) {
  send(command_for({number(), kind(), current_state(), attributes, mask}, device()));
}

void QueuePair::bring_up(const ibv_qp_attr& attributes) {
  const ibv_qp_state from = attached_ ? current_state() : IBV_QPS_RESET;
  for (const hw::SetQpState& command :
       commands_up_to_rts(number(), kind(), from, attributes, device())) {
    send(command);
  }
}

void QueuePair::send(hw::SetQpState command) {
  const auto to = static_cast<ibv_qp_state>(command.state);
  command.qp = created_.handle;
  if (attached_ && to == IBV_QPS_INIT)
    context().at_home([this] { require_working_cqs(hw::SetQpState::kCommand.action); });
  device().rnic().call(command);
  if (!attached_) return;

  // A failure from before the RESET must not be taken for one after it.
  if (to == IBV_QPS_RESET) device().monitor().catch_up();
  context().at_home([&] {
    const bool leaves_use = to == IBV_QPS_RESET || to == IBV_QPS_ERR;
    if (!leaves_use && queues().state() == IBV_QPS_ERR) return;  // it has failed meanwhile
    if ((command.mask & IBV_QP_PATH_MTU) != 0)
      queues().set_mtu(static_cast<ibv_mtu>(command.path_mtu));
    queues().moved_to(to, Psn(command.sq_psn));
  });
}

}  // namespace manaq::driver
