#include "driver/objects/queue_pair.hpp"

#include <unistd.h>

#include <utility>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "driver/objects/attributes.hpp"

namespace manaq::driver {

QueuePair::QueuePair(std::shared_ptr<ProtectionDomain> domain,
                     std::shared_ptr<CompletionQueue> send_cq,
                     std::shared_ptr<CompletionQueue> recv_cq, const QueuePairOptions& options,
                     Role role, std::shared_ptr<SharedReceiveQueue> shared)
    : domain_(std::move(domain)),
      send_cq_(std::move(send_cq)),
      recv_cq_(std::move(recv_cq)),
      shared_(std::move(shared)),
      role_(role),
      options_(checked(options)),
      share_(device().quotas().qps),
      rings_(device().control().dma(), options_, device().limits()),
      created_(device().control().create_qp(
          {context().page(), domain_->created(), send_cq_->created(), recv_cq_->created(), options_,
           role, rings_, shared_ != nullptr ? shared_->created() : nullptr})) {
  if (is_rc()) {
    negotiation_ = Negotiation(options_.out_of_order, created_->ece_offer);
    options_.out_of_order = negotiation_.want();
  }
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
    : member(qp.context(), qp.number(), *qp.created_),
      queues(qp.layout(), qp.send_cq_->queue(), qp.recv_cq_->queue()),
      watch(qp.device().monitor(), queues, qp.context().wakeup()),
      entry(qp.device().qp_registry(), queues,
            {.options = qp.options_,
             .is_gsi = qp.role_ != Role::ordinary,
             .creator = gettid(),
             .worker = qp.context().worker()}) {
  queues.set_mtu(qp.device().limits().active_mtu);
}

// The device goes first: only then are its CQEs and events all written, and can be dropped.
QueuePair::~QueuePair() {
  if (!attached_) return;
  context().at_home([this] { attached_->member.leave(); });
  created_.reset();
  device().monitor().catch_up();
  context().at_home([this] { attached_.reset(); });
}

hw::QpKind QueuePair::kind() const noexcept {
  if (role_ == Role::gsi || role_ == Role::gsi_receiver) return hw::QpKind::gsi;
  if (options_.type == IBV_QPT_UC) return hw::QpKind::uc;
  return is_rc() ? hw::QpKind::rc : hw::QpKind::ud;
}

QueuePairOptions QueuePair::checked(QueuePairOptions options) const {
  for (const Device* either : {&context().device(), &device()})
    either->health().require_alive(kCreateQp);
  if (&send_cq_->context() != &recv_cq_->context()) {
    fail_invalid(
        {.action = kCreateQp, .cause = "its completion queues belong to different contexts"});
  }
  if (&send_cq_->context().device() != &device()) {
    fail_invalid({.action = kCreateQp,
                  .cause = "its domain and its completion queues belong to different devices"});
  }
  if (options.type == IBV_QPT_UD) device().require_datagrams(kCreateQp);
  if (shared_ != nullptr) options = shared_->for_member(options, *domain_, context());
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

queues::QueuePairLayout QueuePair::layout() const {
  const auto ring = [&](hw::RcQueue queue) {
    return queues::Ring{rings_.ring(queue), created_->ids[queue]};
  };
  queues::QueuePairLayout layout{
      .transport = is_rc() ? queues::Transport::rc : queues::Transport::ud,
      .page = context().page().doorbells(),
      .send = ring(hw::rc_send),
      .receive = ring(hw::rc_receive),
      .max_send_wr = options_.max_send_wr,
      .max_recv_wr = options_.max_recv_wr,
      .max_send_sge = options_.max_send_sge,
      .max_recv_sge = options_.max_recv_sge,
      .signal_all = options_.sq_sig_all,
      .max_inline_bytes = options_.max_inline_data,
      .shared = shared_ != nullptr ? &shared_->queue() : nullptr,
      .error_cqes = device().control().facts().error_cqes};
  if (is_rc()) {
    layout.read = ring(hw::rc_read);
    if (const auto bytes = created_->read_ring_bytes)
      layout.read.memory = layout.read.memory.first(*bytes);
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
        .registration_is_oob = device().control().facts().registration_is_oob};
  } else if (options_.type == IBV_QPT_UC) {
    layout.transport = queues::Transport::uc;
  } else {
    if (role_ != Role::ordinary) layout.transport = queues::Transport::gsi;
    layout.vector_key = domain_->bus_address_key();
    layout.pkey_indexes = device().limits().max_pkeys > 1;
  }
  return layout;
}

ibv_qp_state QueuePair::current_state() {
  ibv_qp_state state = IBV_QPS_UNKNOWN;
  context().at_home([&] { state = queues().state(); });
  return state;
}

void QueuePair::modify(const ibv_qp_attr& attributes, unsigned mask) {
  apply(checked_change({number(), kind(), current_state(), attributes, mask}, device()));
}

void QueuePair::set_ece(const ibv_ece& peer) {
  if (negotiation_.want() == Want::no) return;
  if (const ibv_qp_state state = current_state(); state != IBV_QPS_RESET && state != IBV_QPS_INIT) {
    fail_invalid({.action = fmt::format("set the ECE options of QP {}", number()),
                  .cause = "they are fixed from RTR on"});
  }
  negotiation_.hear(peer);
}

void QueuePair::set_membership(const IpAddress& group, bool is_member) {
  const std::string action = fmt::format(
      "{} the multicast group {}", is_member ? "attach to" : "detach from", group.to_string());
  if (device().limits().max_mcast_grp == 0) {
    throw Error(std::errc::operation_not_supported,
                {action, "only the software adapter's full profile has groups, and not on UDP"});
  }
  if (kind() != hw::QpKind::ud) fail_invalid({action, "the queue pair is not of UD"});
  if (!is_multicast(group)) fail_invalid({action, "that is no multicast address"});
  try {
    device().control().set_membership(*created_, group, is_member);
  } catch (const Error& error) {
    if (error.code() != std::errc::protocol_error || device().health().lost()) throw;
    if (!is_member) fail_invalid({action, "the queue pair is not attached to it"});
    throw Error(std::errc::not_enough_memory,
                {action, "the device has max_mcast_grp groups, or this one is full"});
  }
}

void QueuePair::bring_up(const ibv_qp_attr& attributes) {
  const ibv_qp_state from = attached_ ? current_state() : IBV_QPS_RESET;
  for (const ControlPlane::QpChange& change :
       changes_up_to_rts(number(), kind(), from, attributes, device())) {
    apply(change);
  }
}

void QueuePair::apply(ControlPlane::QpChange change) {
  const ibv_qp_state to = change.attributes.qp_state;
  if (attached_ && to == IBV_QPS_INIT)
    context().at_home([this] { require_working_cqs("change the state of a queue pair"); });
  if (to == IBV_QPS_RTR) change.ece_options = negotiation_.outcome();
  created_->modify(change);
  if (to == IBV_QPS_RTR)
    options_.out_of_order = change.ece_options != 0 ? Want::required : Want::no;
  if (to == IBV_QPS_RESET) {
    negotiation_.forget();
    options_.out_of_order = negotiation_.want();
  }
  if (!attached_) return;
  attached_->entry.note(change);

  // A failure from before the RESET must not be taken for one after it.
  if (to == IBV_QPS_RESET) device().monitor().catch_up();
  context().at_home([&] {
    const bool leaves_use = to == IBV_QPS_RESET || to == IBV_QPS_ERR;
    if (!leaves_use && queues().state() == IBV_QPS_ERR) return;  // it has failed meanwhile
    if ((change.mask & IBV_QP_PATH_MTU) != 0) queues().set_mtu(change.attributes.path_mtu);
    queues().moved_to(to, Psn(change.attributes.sq_psn));
  });
}

}  // namespace manaq::driver
