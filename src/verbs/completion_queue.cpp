#include "verbs/completion_queue.hpp"

#include <sched.h>

#include <algorithm>
#include <array>
#include <tuple>

#include "base/fail.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateCq = "create a completion queue";
// For entries that the device needs beside the program's: see `CompletionQueue`, and datagrams.
constexpr std::uint32_t kSpareEntries = 256;
// A poller may share its CPU with the peer that it waits for. This is tens of microseconds.
constexpr unsigned kEmptyPollsBeforeYielding = 2048;

unsigned empty_polls = 0;  // guarded by the stack's lock

// RoCE has no service level. Mellanox's adapters give a datagram's IP version in its place, and UCX
// drops what does not match. MANA does not say, so this is the version that the program sends with.
void tell_ip_version(std::span<ibv_wc> completions, bool ipv4) noexcept {
  for (ibv_wc& completion : completions) {
    if ((completion.wc_flags & IBV_WC_GRH) != 0) completion.sl = ipv4 ? 2 : 1;
  }
}

void check(const ibv_cq_init_attr_ex& wanted, const Limits& limits) {
  if (wanted.cqe < 1 || wanted.cqe > limits.max_cqe) {
    fail_invalid({.action = kCreateCq,
                  .cause = fmt::format("cqe is {}, and must be from 1 to {}",
                                       static_cast<int>(wanted.cqe), limits.max_cqe)});
  }
  require(wanted.comp_vector == 0, kCreateCq, "there is only completion vector 0");
  require_support((wanted.wc_flags & ~std::uint64_t{IBV_WC_STANDARD_FLAGS}) == 0, kCreateCq,
                  "time stamps, VLANs and tags in completions");
  require_support((wanted.comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) == 0, kCreateCq,
                  "parent domains");
  require_support(
      wanted.comp_mask == 0 || (wanted.flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0, kCreateCq,
      "a queue that may overrun");
}

ibv_cq_ex* create_cq(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  return null_on_error([&] { return Context::of(context).make<Cq>(*wanted); });
}

[[gnu::flatten]] int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
  if (count < 0) [[unlikely]]
    return -EINVAL;
  return Cq::of(cq).poll({completions, static_cast<std::size_t>(count)});
}

// MANA's completions do not say which were solicited, so every one counts.
int notify_cq(ibv_cq* cq, int /*solicited_only*/) {
  return number_on_error([&] { Cq::of(cq).request_event(); });
}

}  // namespace

CompletionChannel::CompletionChannel(Context& owner) : ibv_comp_channel{} {
  context = &owner.context;
  fd = events.fd();
}

Cq::Cq(Context& owner, const ibv_cq_init_attr_ex& wanted)
    : ibv_cq_ex{},
      owner_(owner),
      lock_(owner.stack().lock()),
      channel_(static_cast<CompletionChannel*>(wanted.channel)),
      channel_use_(channel_ != nullptr ? channel_->use() : nullptr) {
  const Limits& limits = owner.device().limits();
  check(wanted, limits);
  require(channel_ == nullptr || channel_->context == &owner.context, kCreateCq,
          "the channel belongs to another context");
  context = &owner.context;
  channel = wanted.channel;
  cq_context = wanted.cq_context;
  cqe = static_cast<int>(wanted.cqe);
  install_extended_polling(*this);

  const std::scoped_lock lock(lock_);
  queue_.emplace(owner.stack().context(), std::min(wanted.cqe + kSpareEntries, limits.max_cqe));
  if (channel_ == nullptr) return;
  owner.stack().add(*this);
  ++channel_->refcnt;
}

Cq::~Cq() {
  const std::scoped_lock lock(lock_);
  withdraw_events();
  queue_.reset();
  if (channel_ != nullptr) --channel_->refcnt;
}

void Cq::withdraw_events() {
  armed_ = false;
  owner_.stack().remove(*this);
  owner_.events().withdraw(receipts_);
  if (channel_ != nullptr) channel_->events.withdraw(receipts_);
}

void Cq::end_events() {
  std::unique_lock lock(lock_);
  withdraw_events();
  lock.unlock();
  receipts_.await_all();
}

inline std::size_t Cq::take(std::span<ibv_wc> completions) noexcept {
  const std::size_t count = queue_->poll(completions);
  if (count < completions.size()) unpolled_datagrams_ = 0;
  if (count == 0) return 0;
  if (has_datagrams_) tell_ip_version(completions.first(count), owner_.uses_ipv4());
  if (armed_) [[unlikely]]
    fire();
  if (completions[count - 1].status != IBV_WC_SUCCESS) [[unlikely]]
    report_overflow();
  return count;
}

int Cq::poll(std::span<ibv_wc> completions) noexcept {
  if (forked.load(std::memory_order_relaxed)) [[unlikely]]
    return -EIO;
  const Uncancellable uncancellable(port_may_call_kernel);
  lock_.lock();
  const std::size_t count = backlog_.empty() ? take(completions) : take_backlog(completions);
  empty_polls = count == 0 ? empty_polls + 1 : 0;
  const bool waited_long = empty_polls % kEmptyPollsBeforeYielding == kEmptyPollsBeforeYielding - 1;
  lock_.unlock();
  if (waited_long) [[unlikely]]
    sched_yield();
  return static_cast<int>(count);
}

// A short count tells the program that the queue is empty, so the device's entries follow.
[[gnu::noinline]] std::size_t Cq::take_backlog(std::span<ibv_wc> completions) noexcept {
  const std::size_t count = std::min(completions.size(), backlog_.size());
  std::copy_n(backlog_.begin(), count, completions.begin());
  backlog_.erase(backlog_.begin(), backlog_.begin() + static_cast<std::ptrdiff_t>(count));
  return count == completions.size() ? count : count + take(completions.subspan(count));
}

// A program that never polls gets its overflow from the device.
void Cq::collect() noexcept {
  std::array<ibv_wc, 32> batch;  // NOLINT(*-member-init): the poll fills it
  for (std::size_t count = batch.size();
       count == batch.size() && backlog_.size() < queue_->entries();) {
    count = take(batch);
    backlog_.insert(backlog_.end(), batch.begin(), batch.begin() + count);
  }
}

[[gnu::noinline]] void Cq::fire() noexcept {
  armed_ = false;
  channel_->events.push(this, &receipts_);
}

[[gnu::noinline]] void Cq::report_overflow() noexcept {
  if (!queue_->overflowed() || std::exchange(overflow_reported_, true)) return;
  owner_.events().push({.element = {.cq = ibv_cq_ex_to_cq(this)}, .event_type = IBV_EVENT_CQ_ERR},
                       &receipts_);
}

void Cq::request_event() {
  if (channel_ == nullptr) return;
  const std::scoped_lock lock(lock_);
  collect();
  armed_ = true;
  queue_->arm();
}

std::optional<Time> Cq::attend() {
  if (armed_) collect();
  if (armed_ && backlog_.size() >= queue_->entries()) fire();
  if (armed_) queue_->arm();
  return std::nullopt;
}

void install_completions(verbs_context& table) noexcept {
  table.create_cq_ex = create_cq;
  table.context.ops.poll_cq = poll_cq;
  table.context.ops.req_notify_cq = notify_cq;
}

extern "C" {

ibv_comp_channel* ibv_create_comp_channel(ibv_context* context) {
  return null_on_error([&] { return Context::of(context).make<CompletionChannel>(); });
}

int ibv_destroy_comp_channel(ibv_comp_channel* channel) {
  return number_on_error([&] {
    Context::of(channel->context)
        .destroy(*static_cast<CompletionChannel*>(channel), "destroy a channel");
  });
}

ibv_cq* ibv_create_cq(ibv_context* context, int cqe, void* cq_context, ibv_comp_channel* channel,
                      int comp_vector) {
  ibv_cq_init_attr_ex wanted{};
  wanted.cqe = cqe;
  wanted.cq_context = cq_context;
  wanted.channel = channel;
  wanted.comp_vector = comp_vector;
  return ibv_cq_ex_to_cq(create_cq(context, &wanted));
}

int ibv_destroy_cq(ibv_cq* cq) {
  constexpr const char* kAction = "destroy a completion queue";
  return number_on_error([&] {
    Cq& queue = Cq::of(cq);
    queue.require_unused(kAction);
    queue.end_events();
    Context::of(queue.context).destroy(queue, kAction);
  });
}

int ibv_get_cq_event(ibv_comp_channel* channel, ibv_cq** cq, void** cq_context) {
  const std::optional<Cq*> fired = static_cast<CompletionChannel*>(channel)->events.take();
  if (!fired) return -1;
  *cq = ibv_cq_ex_to_cq(*fired);
  *cq_context = (*fired)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { Cq::of(cq).receipts().acknowledge(nevents); }

}  // extern "C"
}  // namespace manaq::verbs
