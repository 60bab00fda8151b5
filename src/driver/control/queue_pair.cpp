#include "driver/control/queue_pair.hpp"

#include <algorithm>
#include <optional>
#include <utility>

#include "base/fail.hpp"
#include "driver/control/attributes.hpp"
#include "driver/control/queue_id.hpp"
#include "driver/control/region.hpp"

namespace manaq::driver {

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
    require_working_cqs(kCreateQp);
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
      watch(qp.device().monitor(), queues, qp.context().wakeup()),
      entry(qp.device().roster(), queues) {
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
  if (&send_cq_->context() != &recv_cq_->context()) {
    fail_invalid(
        {.action = kCreateQp, .cause = "its completion queues belong to different contexts"});
  }
  if (&send_cq_->context().device() != &device()) {
    fail_invalid({.action = kCreateQp,
                  .cause = "its domain and its completion queues belong to different devices"});
  }
  options = granted(options, device().limits());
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
  for (const hw::QueueId id : created.ids)
    require_id_fits(id, hw::doorbell::Queue::kMax, kCreateQp);
  return created;
}

std::uint64_t QueuePair::rc_flags() const noexcept {
  using Request = hw::CreateRcQp;
  std::uint64_t flags = options_.memory_queue == Want::no ? Request::kNoMemoryQueue : 0;
  if (options_.out_of_order != Want::no) flags |= hw::extension::kOutOfOrder;
  if (options_.fixed_wqes == Want::no) return flags;
  if (device().has_feature(hw::kFeatureSequenceInWqe)) flags |= Request::kSequenceInWqe;
  return flags | Request::kFixedWqes;
}

QueuePair::Created QueuePair::create_rc(const hw::QpParents& parents, const hw::QpLimits& limits) {
  Function& function = device().function();
  hw::CreateRcQp request{
      .parents = parents,
      .flags = rc_flags(),
      .doorbell_page = context().page_id(),
      .limits = limits,
      .fixed_wqe_units = static_cast<std::uint8_t>(fixed_wqe_bytes(options_) / hw::kUnitBytes)};
  std::array<std::optional<Region>, hw::rc_queues> regions;
  for (std::size_t queue = 0; queue < regions.size(); ++queue) {
    const std::span<std::byte> memory = rings_.region(static_cast<hw::RcQueue>(queue));
    if (memory.empty()) continue;
    request.regions[queue] =
        regions[queue].emplace(function, rings_.memory(), memory, Region::Use::ring).handle();
  }
  const auto response = device().rnic().call(request);
  for (std::optional<Region>& region : regions) {
    if (region) region->taken_over();
  }
  held_.emplace<Held<hw::DestroyRcQp>>(
      function, hw::DestroyRcQp{.adapter = parents.adapter, .qp = response.qp},
      device().rnic().id());
  Created created{response.qp, response.ids};
  if (options_.memory_queue == Want::no) created.ids[hw::rc_memory] = {};  // it means nothing
  negotiation_ = Negotiation(options_.out_of_order, response.ece_offer);
  options_.out_of_order = negotiation_.want();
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
      .signal_all = options_.sq_sig_all,
      .max_inline_bytes = options_.max_inline_data};
  if (is_rc()) {
    layout.read = ring(hw::rc_read);
    layout.max_read_sge = device().limits().max_recv_sge;
    layout.fixed_wqe_bytes = fixed_wqe_bytes(options_);
    if (layout.fixed_wqe_bytes == 0) {
      layout.rollback = reinterpret_cast<hw::Rollback*>(
          rings_.region(hw::rc_send).last(sizeof(hw::Rollback)).data());
    }
    if (options_.memory_queue != Want::no) layout.memory = ring(hw::rc_memory);
    const Limits& limits = device().limits();
    layout.features = {
        .atomics = limits.atomics,
        .send_with_invalidate = limits.send_with_invalidate || layout.fixed_wqe_bytes != 0,
        .window_binds = limits.max_mw != 0,
        .registration_is_oob = device().has_feature(hw::kFeatureRegistrationIsOob)};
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

void QueuePair::set_ece(const ibv_ece& peer) {
  if (negotiation_.want() == Want::no) return;
  if (const ibv_qp_state state = current_state(); state != IBV_QPS_RESET && state != IBV_QPS_INIT) {
    fail_invalid({.action = fmt::format("set the ECE options of QP {}", number()),
                  .cause = "they are fixed from RTR on"});
  }
  negotiation_.hear(peer);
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
  const std::uint32_t ece_options = to == IBV_QPS_RTR ? negotiation_.outcome() : 0;
  if (ece_options != 0) {
    device().rnic().call(hw::SetQpStateWithEce{.base = command, .ece_options = ece_options});
  } else {
    device().rnic().call(command);
  }
  if (to == IBV_QPS_RTR) options_.out_of_order = ece_options != 0 ? Want::required : Want::no;
  if (to == IBV_QPS_RESET) {
    negotiation_.forget();
    options_.out_of_order = negotiation_.want();
  }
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
