#include "verbs/completion_queue.hpp"

#include <fcntl.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

#include "base/fail.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateCq = "create a completion queue";
// What the work queues of a usual program book beyond the size that it asks for.
constexpr std::uint32_t kSpareEntries = 256;
// A poller may share its CPU with the peer that it waits for. This is tens of microseconds.
constexpr unsigned kEmptyPollsBeforeYielding = 2048;

// See CompletionChannel.
constexpr auto kLongestShortWait = std::chrono::microseconds(150);
constexpr auto kLongestPolling = std::chrono::microseconds(30);
constexpr auto kLongestUnarmed = std::chrono::milliseconds(1);
constexpr std::size_t kMostPolledQueues = 16;

unsigned empty_polls = 0;  // guarded by the stack's lock

// RoCE has no service level. Mellanox's adapters give a datagram's IP version in its place, and UCX
// drops what does not match. MANA does not say, so this is the version that the program sends with.
void tell_ip_version(std::span<ibv_wc> completions, bool ipv4) noexcept {
  for (ibv_wc& completion : completions) {
    if ((completion.wc_flags & IBV_WC_GRH) != 0) completion.sl = ipv4 ? 2 : 1;
  }
}

void check_size(std::uint32_t entries, const Limits& limits, const char* action) {
  if (entries >= 1 && entries <= limits.max_cqe) return;
  fail_invalid({.action = action,
                .cause = fmt::format("cqe is {}, and must be from 1 to {}",
                                     static_cast<int>(entries), limits.max_cqe)});
}

void check(const ibv_cq_init_attr_ex& wanted, const Limits& limits) {
  check_size(wanted.cqe, limits, kCreateCq);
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

CompletionChannel::CompletionChannel(Context& owner) : ibv_comp_channel{}, stack_(owner.stack()) {
  context = &owner.context;
  fd = events.fd();
}

std::optional<Cq*> CompletionChannel::next_event() {
  using Clock = std::chrono::steady_clock;
  const Time start = Clock::now();
  if (waits_are_short_ && !forked && events.empty()) poll_briefly(start + kLongestPolling);
  const std::optional<Cq*> fired = events.take();
  waits_are_short_ = fired && Clock::now() - start < kLongestShortWait;
  return fired;
}

void CompletionChannel::poll_briefly(Time until) {
  const Uncancellable uncancellable;
  const bool may_wait = (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
  std::unique_lock lock(stack_.lock());
  for (Time now; may_wait && queues_.size() <= kMostPolledQueues && now < until;) {
    for (Cq* cq : queues_) cq->look_for_event();
    now = std::chrono::steady_clock::now();
    if (!events.empty()) {
      polled_until_ = now + kLongestUnarmed;
      if (!std::exchange(is_polled_, true)) stack_.wake();
      return;
    }
    lock.unlock();
    sched_yield();
    lock.lock();
  }
  if (!std::exchange(is_polled_, false)) return;
  for (Cq* cq : queues_) cq->arm_device();
}

void CompletionChannel::remove(Cq& cq) noexcept {
  std::erase(queues_, &cq);
  if (queues_.empty()) is_polled_ = false;  // nothing would call `check_polling`
}

std::optional<Time> CompletionChannel::check_polling() noexcept {
  if (is_polled_ && std::chrono::steady_clock::now() >= polled_until_) {
    is_polled_ = false;
    for (Cq* cq : queues_) cq->arm_device();
  }
  return is_polled_ ? std::optional(polled_until_) : std::nullopt;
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
  natives_.emplace(owner.stack().context(), limits.max_cqe, wanted.cqe + kSpareEntries);
  if (channel_ == nullptr) return;
  owner.stack().add(*this);
  channel_->add(*this);
  ++channel_->refcnt;
}

Cq::~Cq() {
  const std::scoped_lock lock(lock_);
  withdraw_events();
  natives_.reset();
  if (channel_ != nullptr) --channel_->refcnt;
}

void Cq::withdraw_events() {
  armed_ = false;
  owner_.stack().remove(*this);
  if (channel_ == nullptr) return;
  channel_->remove(*this);
  channel_->events.withdraw(unacked_);
}

void Cq::end_events() {
  std::unique_lock lock(lock_);
  withdraw_events();
  lock.unlock();
  unacked_.await_all();
}

inline std::size_t Cq::take(std::span<ibv_wc> completions) noexcept {
  const std::size_t count = natives_->poll(completions);
  if (count == 0) return 0;
  if (has_datagrams_) tell_ip_version(completions.first(count), owner_.uses_ipv4());
  if (armed_) [[unlikely]]
    fire();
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
  if (count != 0) note_delivery();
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

void Cq::collect(std::size_t most) noexcept {
  std::array<ibv_wc, 32> batch;  // NOLINT(*-member-init): the poll fills it
  for (std::size_t count = batch.size(); count == batch.size() && backlog_.size() < most;) {
    count = take(batch);
    backlog_.insert(backlog_.end(), batch.begin(), batch.begin() + count);
  }
}

[[gnu::noinline]] void Cq::fire() noexcept {
  armed_ = false;
  channel_->events.push(this, &unacked_);
}

void Cq::note_qp(ibv_qp_type type) noexcept {
  has_datagrams_ |= type == IBV_QPT_UD;
  arm_device();
}

void Cq::forget(std::uint32_t qp_num) noexcept {
  std::erase_if(backlog_, [&](const ibv_wc& completion) { return completion.qp_num == qp_num; });
  collect(SIZE_MAX);
}

// Past `cqe`, completions stay with the device, so a program that never polls finds its work queues
// full, and loses nothing.
void Cq::request_event() {
  if (channel_ == nullptr) return;
  const std::scoped_lock lock(lock_);
  collect(cqe + 1);
  armed_ = true;
  arm_device();
}

void Cq::look_for_event() noexcept {
  if (armed_) collect(cqe + 1);
  if (armed_ && std::ssize(backlog_) > cqe) fire();
}

void Cq::arm_device() noexcept {
  if (armed_ && !channel_->is_polled()) natives_->arm();
}

std::optional<Time> Cq::attend() {
  look_for_event();
  const std::optional<Time> next = channel_->check_polling();
  arm_device();
  return next;
}

// The work queues have booked their entries, whatever the size.
void Cq::resize(int entries) {
  constexpr const char* kAction = "resize a completion queue";
  check_size(entries, owner_.device().limits(), kAction);
  const std::scoped_lock lock(lock_);
  collect(entries + 1);
  require(std::ssize(backlog_) <= entries, kAction, "it holds more completions than that");
  cqe = entries;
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

int ibv_resize_cq(ibv_cq* cq, int cqe) {
  return number_on_error([&] { Cq::of(cq).resize(cqe); });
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
  const std::optional<Cq*> fired = static_cast<CompletionChannel*>(channel)->next_event();
  if (!fired) return -1;
  *cq = ibv_cq_ex_to_cq(*fired);
  *cq_context = (*fired)->cq_context;
  return 0;
}

void ibv_ack_cq_events(ibv_cq* cq, unsigned nevents) { Cq::of(cq).unacked().acknowledge(nevents); }

}  // extern "C"
}  // namespace manaq::verbs
