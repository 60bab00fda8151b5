#include "verbs/queue_pair.hpp"

#include <algorithm>

#include "base/ece_vendor.hpp"
#include "base/fail.hpp"
#include "verbs/address_handle.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateQp = "create a queue pair";
constexpr std::uint32_t kPsnMask = 0xFF'FFFF;
// The ECE options with which a program asks for out-of-order delivery. No call returns them, so
// passing on a peer's options unread never asks.
constexpr std::uint32_t kAskForOutOfOrder = 0x4D51'1400;

const ibv_qp_init_attr_ex& checked(const ibv_qp_init_attr_ex& wanted, const Context& owner) {
  const ibv_context& context = owner.context;
  constexpr unsigned kKnown =
      IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS;
  require_support(
      wanted.qp_type == IBV_QPT_RC || wanted.qp_type == IBV_QPT_UC || wanted.qp_type == IBV_QPT_UD,
      kCreateQp, "types other than RC, UC and UD");
  require_support((wanted.comp_mask & ~kKnown) == 0, kCreateQp, "XRC, TSO and RSS");
  require_support(
      (wanted.comp_mask & IBV_QP_INIT_ATTR_CREATE_FLAGS) == 0 || wanted.create_flags == 0,
      kCreateQp, "create_flags");
  require((wanted.comp_mask & IBV_QP_INIT_ATTR_PD) != 0 && wanted.pd != nullptr &&
              wanted.send_cq != nullptr && wanted.recv_cq != nullptr,
          kCreateQp, "it needs a PD and both CQs");
  require(wanted.pd->context == &context && wanted.send_cq->context == &context &&
              wanted.recv_cq->context == &context,
          kCreateQp, "its PD and its CQs belong to different contexts");
  require_support(wanted.srq == nullptr || wanted.srq->pd == wanted.pd, kCreateQp,
                  "shared receive queues that serve another PD");
  if (const std::uint32_t most = max_sge(owner.device().limits()); wanted.cap.max_send_sge > most) {
    fail_invalid({kCreateQp, fmt::format("max_send_sge is {}; the device's max_sge is {}",
                                         wanted.cap.max_send_sge, most)});
  }
  if (wanted.cap.max_inline_data > BounceRing::kMaxBytes) {
    refuse_quietly(std::errc::invalid_argument, kCreateQp,
                   fmt::format("max_inline_data is {}; the limit is {}", wanted.cap.max_inline_data,
                               BounceRing::kMaxBytes));
  }
  return wanted;  // NOLINT(bugprone-return-const-ref-from-parameter): for a member initialiser
}

// Adapters grant more than is asked, and UCX counts on it: it asks for 64 bytes, and may use the
// buffer of a 68-byte connection request again before that has been sent.
std::uint32_t inline_bytes_for(const ibv_qp_init_attr_ex& wanted) noexcept {
  constexpr std::uint32_t kLeastForDatagrams = 96;
  const std::uint32_t asked = wanted.cap.max_inline_data;
  return wanted.qp_type == IBV_QPT_UD && asked != 0 ? std::max(asked, kLeastForDatagrams) : asked;
}

QueuePairOptions options_for(const ibv_qp_init_attr_ex& wanted, const Limits& limits) {
  const ibv_qp_cap& cap = wanted.cap;
  const std::uint32_t inline_bytes = inline_bytes_for(wanted);
  const Want if_rc = wanted.qp_type == IBV_QPT_RC ? Want::preferred : Want::no;
  return {.type = wanted.qp_type,
          .max_send_wr = cap.max_send_wr,
          .max_recv_wr = cap.max_recv_wr,
          .max_send_sge = cap.max_send_sge,
          .max_recv_sge = cap.max_recv_sge,
          .sq_sig_all = wanted.sq_sig_all != 0,
          .max_inline_data = inline_bytes <= limits.max_inline_data ? inline_bytes : 0,
          .memory_queue = limits.max_mw != 0 ? if_rc : Want::no,
          .out_of_order = if_rc,
          .detailed_events = true};
}

// Every datagram and every request of a memory queue gets an entry, signalled or not, and a UC
// request may. One more is for an error.
std::uint32_t send_entries(const QueuePairOptions& options) noexcept {
  constexpr std::uint32_t kPerConnection = 3;  // see `CompletionQueue`
  const std::uint32_t depth = std::max(options.max_send_wr, 1U);
  if (options.type != IBV_QPT_RC) return depth + (options.type == IBV_QPT_UC ? 1 : 0);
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

Shard& shard_for(Stack& stack, const ibv_qp_init_attr_ex& wanted) {
  QueueGroup& sends = Cq::of(wanted.send_cq).group();
  return stack.shards().join(
      std::array{wanted.srq != nullptr ? &Srq::of(wanted.srq).group() : &sends, &sends,
                 &Cq::of(wanted.recv_cq).group()});
}

ibv_qp* create_qp(ibv_context* context, ibv_qp_init_attr_ex* wanted) {
  return null_on_error([&] {
    Context& owner = Context::of(context, Verb::create_qp);
    Qp* qp = owner.make<Qp>(checked(*wanted, owner));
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
      shard_(shard_for(owner.stack(), wanted)),
      send_cq_(Cq::of(wanted.send_cq)),
      uses_{Pd::of(wanted.pd).use(), send_cq_.use(), Cq::of(wanted.recv_cq).use(),
            wanted.srq != nullptr ? Srq::of(wanted.srq).use() : nullptr} {
  qp_base.context = &owner.context;
  qp_base.qp_context = wanted.qp_context;
  qp_base.pd = wanted.pd;
  qp_base.send_cq = wanted.send_cq;
  qp_base.recv_cq = wanted.recv_cq;
  qp_base.srq = wanted.srq;
  qp_base.qp_type = wanted.qp_type;

  const std::scoped_lock lock(shard_);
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
  const SharedReceiveQueue* shared =
      wanted.srq != nullptr ? &Srq::of(wanted.srq).native() : nullptr;
  const std::uint32_t receive_depth = shared != nullptr ? 0 : std::max(options.max_recv_wr, 1U);
  const manaq::Context& context = shard_.context();
  send_entries_.emplace(send_cq_.natives(), context, send_entries(options),
                        &recv_cq == &send_cq_ ? receive_depth : 0);
  receive_entries_ = shared != nullptr ? recv_cq.natives().book_for(*shared, context)
                                       : std::make_shared<NativeCqs::Booking>(
                                             recv_cq.natives(), context, receive_depth);
  for (Cq* cq : {&send_cq_, &recv_cq}) cq->note_qp(wanted.qp_type);
  const CompletionQueue& sends = send_entries_->cq();
  const CompletionQueue& receives = receive_entries_->cq();
  const QueuePair& made = shared != nullptr
                              ? native_.emplace(domain, sends, receives, *shared, options)
                              : native_.emplace(domain, sends, receives, options);
  shard_.note_use();
  device_takes_inline_ = made.options().max_inline_data != 0;
  const QueuePairOptions& sizes = made.options();
  attributes_.cap = {sizes.max_send_wr, sizes.max_recv_wr, sizes.max_send_sge, sizes.max_recv_sge,
                     std::max(sizes.max_inline_data, inline_bytes_for(wanted))};
  if (shared != nullptr) attributes_.cap.max_recv_wr = attributes_.cap.max_recv_sge = 0;
  // A batch is copied before the driver says how much of it fits.
  if (attributes_.cap.max_inline_data > sizes.max_inline_data)
    bounce_.emplace(domain, sizes.max_send_wr + Shard::kBatch, attributes_.cap.max_inline_data);
  if ((wanted.comp_mask & IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) != 0)
    pending_ = install_extended_posting(*this, wanted.send_ops_flags);
  qp_base.qp_num = made.number();
  owner_.watch({Context::EventSource::Kind::qp, made.number()}, {.qp = &qp_base}, unacked_);
}

Qp::~Qp() {
  const std::scoped_lock lock(shard_);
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
  owner_.unwatch({Context::EventSource::Kind::qp, qp_base.qp_num}, unacked_);
}

void Qp::end_events() {
  withdraw_events();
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

  const std::scoped_lock lock(shard_);
  native_->modify(attributes, mask);
  remember(attributes_, attributes, mask);
  if ((mask & IBV_QP_STATE) != 0) qp_base.state = attributes.qp_state;
  if (qp_base.state == IBV_QPS_RESET) forget_completions();
}

void Qp::query(ibv_qp_attr& attributes, ibv_qp_init_attr& initial) {
  const std::scoped_lock lock(shard_);
  attributes = attributes_;
  attributes.qp_state = attributes.cur_qp_state = qp_base.state = native_->state();
  if (qp_base.qp_type == IBV_QPT_UD) attributes.path_mtu = owner_.device().limits().active_mtu;
  initial = {.qp_context = qp_base.qp_context,
             .send_cq = qp_base.send_cq,
             .recv_cq = qp_base.recv_cq,
             .srq = qp_base.srq,
             .cap = capacity(),
             .qp_type = qp_base.qp_type,
             .sq_sig_all = native_->options().sq_sig_all};
}

void Qp::set_membership(const IpAddress& group, bool is_member) {
  const std::scoped_lock lock(shard_);
  is_member ? native_->attach_to_group(group) : native_->detach_from_group(group);
  if (is_member) groups_.insert(group);
  if (!is_member) groups_.erase(group);
}

bool Qp::is_in(const IpAddress& group) {
  const std::scoped_lock lock(shard_);
  return groups_.contains(group);
}

void Qp::require_no_groups(const char* action) {
  const std::scoped_lock lock(shard_);
  if (!groups_.empty())
    refuse(std::errc::device_or_resource_busy, action, "it is attached to a multicast group");
}

// UCX asks one QP, and then expects all to answer: also those that have no options.
ibv_ece Qp::ece() {
  require_support(owner_.device().limits().out_of_order, "query a QP's ECE", "options to agree on");
  const std::scoped_lock lock(shard_);
  return {.vendor_id = kEceVendor,
          .options = asks_out_of_order_ ? native_->ece().options : 0,
          .comp_mask = 0};
}

std::uint32_t Qp::set_ece(const ibv_ece& given) {
  constexpr const char* kAction = "set a QP's ECE";
  require_support(owner_.device().limits().out_of_order, kAction, "options to agree on");
  const std::scoped_lock lock(shard_);
  require(native_->state() <= IBV_QPS_INIT, kAction, "they are fixed from RTR on");
  if (given.vendor_id == kEceVendor && given.options == kAskForOutOfOrder) {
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
  constexpr const char* kAction = "destroy a queue pair";
  return number_on_error([&] {
    Context& owner = Context::of(qp->context, Verb::destroy_qp);
    Qp::of(qp).require_no_groups(kAction);
    Qp::of(qp).end_events();
    owner.destroy(Qp::of(qp), kAction);
  });
}

int ibv_modify_qp(ibv_qp* qp, ibv_qp_attr* attr, int attr_mask) {
  return number_on_error([&] {
    injection::check(Verb::modify_qp);
    own(Qp::of(qp)).modify(*attr, attr_mask);
  });
}

int ibv_query_qp(ibv_qp* qp, ibv_qp_attr* attr, int /*attr_mask*/, ibv_qp_init_attr* init_attr) {
  return number_on_error([&] { own(Qp::of(qp)).query(*attr, *init_attr); });
}

int ibv_attach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return number_on_error([&] {
    injection::check(Verb::attach_mcast);
    own(Qp::of(qp)).set_membership(IpAddress::from_gid(*gid), true);
  });
}

int ibv_detach_mcast(ibv_qp* qp, const ibv_gid* gid, std::uint16_t /*lid*/) {
  return number_on_error([&] { own(Qp::of(qp)).set_membership(IpAddress::from_gid(*gid), false); });
}

ibv_qp_ex* ibv_qp_to_qp_ex(ibv_qp* qp) {
  return Qp::of(qp).pending() != nullptr ? &Qp::of(qp) : nullptr;
}

// Only a message's last byte is ordered, and this asks about all of them.
int ibv_query_qp_data_in_order(ibv_qp* /*qp*/, ibv_wr_opcode /*op*/, std::uint32_t /*flags*/) {
  return 0;
}

int ibv_query_ece(ibv_qp* qp, ibv_ece* ece) {
  return number_on_error([&] { *ece = own(Qp::of(qp)).ece(); });
}

int ibv_set_ece(ibv_qp* qp, ibv_ece* ece) {
  return number_on_error([&] { ece->options = own(Qp::of(qp)).set_ece(*ece); });
}

}  // extern "C"
}  // namespace manaq::verbs
