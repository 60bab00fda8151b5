#include "verbs/queue_pair.hpp"

#include <algorithm>

#include "base/fail.hpp"
#include "verbs/address_handle.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateQp = "create a queue pair";
constexpr std::uint32_t kPsnMask = 0xFF'FFFF;
// The ECE options with which a program asks for out-of-order delivery. No call returns them, so
// passing on a peer's options unread never asks.
constexpr std::uint32_t kAskForOutOfOrder = 0x4D51'1400;

const ibv_qp_init_attr_ex& checked(const ibv_qp_init_attr_ex& wanted, const ibv_context& context) {
  constexpr unsigned kKnown =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  require_support(wanted.qp_type == IBV_QPT_RC || wanted.qp_type == IBV_QPT_UD, kCreateQp,
                  "types other than RC and UD");
  require_support((wanted.comp_mask & ~kKnown) == 0, kCreateQp, "XRC, TSO and RSS");
  require_support(
      (wanted.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) == 0 || wanted.create_flags == 0,
      kCreateQp, "create_flags");
  require_support(wanted.srq == nullptr, kCreateQp, "shared receive queues");
  require((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && wanted.pd != nullptr &&
              wanted.send_cq != nullptr && wanted.recv_cq != nullptr,
          kCreateQp, "it needs a PD and both CQs");
  require(wanted.pd->context == &context && wanted.send_cq->context == &context &&
              wanted.recv_cq->context == &context,
          kCreateQp, "its PD and its CQs belong to different contexts");
  if (wanted.cap.max_inline_data > BounceRing::kMaxBytes) {
    refuse_quietly(std::errc::invalid_argument, kCreateQp,
                   fmt::format("max_inline_data is {}; the limit is {}", wanted.cap.max_inline_data,
                               BounceRing::kMaxBytes));
  }
  return wanted;  // NOLINT(bugprone-return-const-ref-from-parameter): for a member initialiser
}

QueuePairOptions options_for(const ibv_qp_init_attr_ex& wanted, const Limits& limits) {
  const ibv_qp_cap& cap = wanted.cap;
  const Want if_rc = wanted.qp_type == IBV_QPT_RC ? Want::preferred : Want::no;
  return {
      .type = wanted.qp_type,
      .max_send_wr = cap.max_send_wr,
      .max_recv_wr = cap.max_recv_wr,
      .max_send_sge = cap.max_send_sge,
      .max_recv_sge = cap.max_recv_sge,
      .sq_sig_all = wanted.sq_sig_all != 0,
      .max_inline_data = cap.max_inline_data <= limits.max_inline_data ? cap.max_inline_data : 0,
      .memory_queue = limits.max_mw != 0 ? if_rc : Want::no,
      .out_of_order = if_rc};
}

// Every datagram and every request of a memory queue gets an entry, signalled or not.
std::uint32_t send_entries(const QueuePairOptions& options) noexcept {
  constexpr std::uint32_t kPerConnection = 3;  // see `CompletionQueue`
  const std::uint32_t depth = std::max(options.max_send_wr, 1U);
  if (options.type == IBV_QPT_UD) return depth;
  return kPerConnection + (options.memory_queue != Want::no ? depth : 0);
}

void remember(ibv_qp_attr& known, const ibv_qp_attr& set, unsigned mask) noexcept {
  const auto take = [&](ibv_qp_attr_mask bit, auto ibv_qp_attr::* field) {
    if ((mask & bit) != 0) known.*field = set.*field;
  };
  take(IBV_QP_ACCESS_FLAGS, &ibv_qp_attr::qp_access_flags);
  take(IBV_QP_PKEY_INDEX, &ibv_qp_attr::pkey_index);
  take(IBV_QP_PORT, &ibv_qp_attr::port_num);
  take(IBV_QP_QKEY, &ibv_qp_attr::qkey);
  take(IBV_QP_AV, &ibv_qp_attr::ah_attr);
  take(IBV_QP_PATH_MTU, &ibv_qp_attr::path_mtu);
  take(IBV_QP_TIMEOUT, &ibv_qp_attr::timeout);
  take(IBV_QP_RETRY_CNT, &ibv_qp_attr::retry_cnt);
  take(IBV_QP_RNR_RETRY, &ibv_qp_attr::rnr_retry);
  take(IBV_QP_RQ_PSN, &ibv_qp_attr::rq_psn);
  take(IBV_QP_SQ_PSN, &ibv_qp_attr::sq_psn);
  take(IBV_QP_MAX_QP_RD_ATOMIC, &ibv_qp_attr::max_rd_atomic);
  take(IBV_QP_MAX_DEST_RD_ATOMIC, &ibv_qp_attr::max_dest_rd_atomic);
  take(IBV_QP_MIN_RNR_TIMER, &ibv_qp_attr::min_rnr_timer);
  take(IBV_QP_DEST_QPN, &ibv_qp_attr::dest_qp_num);
}

ibv_qp* create_qp(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  return null_on_error([&] {
    Qp* qp = Context::of(context).make<Qp>(checked(*wanted, *context));
    wanted->cap = qp->capacity();
    return &qp->qp_base;
  });
}

}  // namespace

ibv_qp_init_attr_ex extended(const ibv_qp_init_attr& wanted, ibv_pd* pd) noexcept {
  ibv_qp_init_attr_ex all{};
  all.qp_context = wanted.qp_context;
  all.send_cq = wanted.send_cq;
  all.recv_cq = wanted.recv_cq;
  all.srq = wanted.srq;
  all.cap = wanted.cap;
  all.qp_type = wanted.qp_type;
  all.sq_sig_all = wanted.sq_sig_all;
  all.comp_mask = IBV_QP_INIT_ATTR_PD;
  all.pd = pd;
  return all;
}

Qp::Qp(Context& owner, const ibv_qp_init_attr_ex& wanted)
    : ibv_qp_ex{},
      owner_(owner),
      lock_(owner.stack().lock()),
      send_cq_(Cq::of(wanted.send_cq)),
      uses_{Pd::of(wanted.pd).use(), send_cq_.use(), Cq::of(wanted.recv_cq).use()} {
  qp_base.context = &owner.context;
  qp_base.qp_context = wanted.qp_context;
  qp_base.pd = wanted.pd;
  qp_base.send_cq = wanted.send_cq;
  qp_base.recv_cq = wanted.recv_cq;
  qp_base.qp_type = wanted.qp_type;

  const std::scoped_lock lock(lock_);
  try {
    create(wanted);
  } catch (...) {
    release_queues();
    throw;
  }
}

void Qp::create(const ibv_qp_init_attr_ex& wanted) {
  const ProtectionDomain& domain = Pd::of(wanted.pd).native;
  Cq& recv_cq = Cq::of(wanted.recv_cq);
  const QueuePairOptions options = options_for(wanted, owner_.device().limits());
  const std::uint32_t receive_depth = std::max(options.max_recv_wr, 1U);
  send_entries_.emplace(send_cq_.natives(), send_entries(options),
                        &recv_cq == &send_cq_ ? receive_depth : 0);
  receive_entries_.emplace(recv_cq.natives(), receive_depth);
  for (Cq* cq : {&send_cq_, &recv_cq}) cq->note_qp(wanted.qp_type);
  const QueuePair& made =
      native_.emplace(domain, send_entries_->cq(), receive_entries_->cq(), options);
  device_takes_inline_ = made.options().max_inline_data != 0;
  ece_vendor_ = made.ece().vendor_id;
  const QueuePairOptions& sizes = made.options();
  attributes_.cap = {sizes.max_send_wr, sizes.max_recv_wr, sizes.max_send_sge, sizes.max_recv_sge,
                     std::max(sizes.max_inline_data, wanted.cap.max_inline_data)};
  // A batch is copied before the driver says how much of it fits.
  if (wanted.cap.max_inline_data > sizes.max_inline_data)
    bounce_.emplace(domain, sizes.max_send_wr + kBatch, wanted.cap.max_inline_data);
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0)
    pending_ = install_extended_posting(*this, wanted.send_ops_flags);
  qp_base.qp_num = made.number();
  owner_.qps()[made.number()] = {&qp_base, &unacked_};
}

Qp::~Qp() {
  const std::scoped_lock lock(lock_);
  withdraw_events();
  release_queues();
}

void Qp::release_queues() noexcept {
  native_.reset();
  forget_completions();
  receive_entries_.reset();
  send_entries_.reset();
}

void Qp::forget_completions() const noexcept {
  send_cq_.forget(qp_base.qp_num);
  Cq::of(qp_base.recv_cq).forget(qp_base.qp_num);
}

void Qp::withdraw_events() {
  owner_.qps().erase(qp_base.qp_num);
  owner_.events().withdraw(unacked_);
}

void Qp::end_events() {
  std::unique_lock lock(lock_);
  withdraw_events();
  lock.unlock();
  unacked_.await_all();
}

void Qp::modify(ibv_qp_attr attributes, unsigned mask) {
  // As in Linux, since programs pick PSNs with `rand`.
  attributes.rq_psn &= kPsnMask;
  attributes.sq_psn &= kPsnMask;
  // Finding the peer can take seconds, so it is done before other threads are locked out.
  if ((mask & IBV_QP_AV) != 0) {
    attributes.ah_attr = native_address(owner_, attributes.ah_attr);
    if (owner_.device().limits().datagrams) AddressHandle(owner_.device(), attributes.ah_attr);
  }

  const std::scoped_lock lock(lock_);
  native_->modify(attributes, mask);
  remember(attributes_, attributes, mask);
  if ((mask & IBV_QP_STATE) != 0) qp_base.state = attributes.qp_state;
  if (qp_base.state == IBV_QPS_RESET) forget_completions();
}

void Qp::query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) {
  const std::scoped_lock lock(lock_);
  attributes = attributes_;
  attributes.qp_state = attributes.cur_qp_state = qp_base.state = native_->state();
  if (qp_base.qp_type == IBV_QPT_UD) attributes.path_mtu = owner_.device().limits().active_mtu;
  initial = {.qp_context = qp_base.qp_context,
             .send_cq = qp_base.send_cq,
             .recv_cq = qp_base.recv_cq,
             .srq = nullptr,
             .cap = capacity(),
             .qp_type = qp_base.qp_type,
             .sq_sig_all = native_->options().sq_sig_all};
}

ibv_ece Qp::ece() {
  require_support(ece_vendor_ != 0, "query a QP's ECE", "options to agree on");
  const std::scoped_lock lock(lock_);
  return {.vendor_id = ece_vendor_,
          .options = asks_out_of_order_ ? native_->ece().options : 0,
          .comp_mask = 0};
}

std::uint32_t Qp::set_ece(const ibv_ece& given) {
  constexpr const char* kAction = "set a QP's ECE";
  require_support(ece_vendor_ != 0, kAction, "options to agree on");
  const std::scoped_lock lock(lock_);
  require(native_->state() <= IBV_QPS_INIT, kAction, "they are fixed from RTR on");
  if (given.vendor_id == ece_vendor_ && given.options == kAskForOutOfOrder) {
    asks_out_of_order_ = true;
  } else if (asks_out_of_order_) {
    native_->set_ece(given);
  }
  return asks_out_of_order_ ? native_->ece().options : 0;
}

void install_queue_pairs(verbs_context& table) noexcept {
  table.create_qp_ex = create_qp;
  install_posting(table.context.ops);
}

extern "C" {

ibv_qp* ibv_create_qp(ibv_pd* pd, ibv_qp_init_attr* qp_init_attr) {
  ibv_qp_init_attr_ex wanted = extended(*qp_init_attr, pd);
  ibv_qp* qp = create_qp(pd->context, &wanted);
  qp_init_attr->cap = wanted.cap;
  return qp;
}

int ibv_destroy_qp(ibv_qp* qp) {
  return number_on_error([&] {
    Qp::of(qp).end_events();
    Context::of(qp->context).destroy(Qp::of(qp), "destroy a queue pair");
  });
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return number_on_error([&] { Qp::of(qp).modify(*attr, attr_mask); });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* init_attr) {
  return number_on_error([&] { Qp::of(qp).query(*attr, *init_attr); });
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return Qp::of(qp).pending() != nullptr ? &Qp::of(qp) : nullptr;
}

// Only a message's last byte is ordered, and this asks about all of them.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, std::uint32_t /*flags*/) {
  return 0;
}

int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
  return number_on_error([&] { *ece = Qp::of(qp).ece(); });
}

int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
  return number_on_error([&] { ece->options = Qp::of(qp).set_ece(*ece); });
}

}  // extern "C"
}  // namespace manaq::verbs
