#include "verbs/completion_queue.hpp"

#include <fcntl.h>
#include <sched.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdint>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"

namespace manaq::verbs {
namespace {

constexpr const char* kCreateCq = "create a completion queue";
// What the work queues of a usual program book beyond the size that it asks for.
constexpr std::uint32_t kSpareEntries = 256;
// A program may ask for millions, in case it gets that many peers.
constexpr std::uint32_t kMostExpected = 16'384 - kSpareEntries;
// A poller may share its CPU with the peer that it waits for. This is tens of microseconds.
constexpr unsigned kEmptyPollsBeforeYielding = 2048;
constexpr unsigned kEmptyPollsBeforeOtherShards = 8;

// See CompletionChannel.
constexpr auto kLongestShortWait = std::chrono::microseconds(150);
constexpr auto kLongestPolling = std::chrono::microseconds(30);
constexpr auto kLongestUnarmed = std::chrono::milliseconds(1);
constexpr std::size_t kMostPolledQueues = 16;

// RoCE has no service level. Mellanox's adapters give a datagram's IP version in its place, and UCX
// drops what does not match. MANA does not say, so this is the version that the program sends with.
void tell_ip_version(std::span<ibv_wc> completions, bool ipv4) noexcept {
  for (ibv_wc& completion : completions) {
    if ((completion.wc_flags & IBV_WC_GRH) != 0) completion.sl = ipv4 ? 2 : 1;
  }
}

void check_size(std::uint32_t entries, const char* action) {
  if (entries >= 1 && entries <= kMaxCqe) return;
  fail_invalid({.action = action,
                .cause = fmt::format("cqe is {}, and must be from 1 to {}",
                                     static_cast<int>(entries), kMaxCqe)});
}

constexpr std::uint64_t kStamps =
    IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK;

void check(const ibv_cq_init_attr_ex& wanted) {
  check_size(wanted.cqe, kCreateCq);
  require(wanted.comp_vector == 0, kCreateCq, "there is only completion vector 0");
  require_support((wanted.wc_flags & ~(kStamps | IBV_WC_STANDARD_FLAGS)) == 0, kCreateCq,
                  "VLANs and tags in completions");
  require_support((wanted.comp_mask & ~IBV_CQ_INIT_ATTR_MASK_FLAGS) == 0, kCreateCq,
                  "parent domains");
  require_support(
      wanted.comp_mask == 0 || (wanted.flags & ~IBV_CREATE_CQ_ATTR_SINGLE_THREADED) == 0, kCreateCq,
      "a queue that may overrun");
}

ibv_cq_ex* create_cq(ibv_context* context, ibv_cq_init_attr_ex* wanted) {
  return null_on_error([&] { return Context::of(context, Verb::create_cq).make<Cq>(*wanted); });
}

[[gnu::flatten]] int poll_cq(ibv_cq* cq, int count, ibv_wc* completions) {
  if (count < 0) [[unlikely]]
    return -EINVAL;
  return Cq::of(cq).poll({completions, static_cast<std::size_t>(count)});
}

int notify_cq(ibv_cq* cq, int solicited_only) {
  return number_on_error([&] {
    injection::check(Verb::req_notify_cq);
    own(Cq::of(cq)).request_event(solicited_only != 0);
  });
}

}  // namespace

CompletionChannel::CompletionChannel(Context& owner)
    : ibv_comp_channel{},
      stack_(owner.stack()),
      group_(std::make_shared<QueueGroup>(stack_.shards())) {
  context = &owner.context;
  fd = events.fd();
}

std::optional<Cq*> CompletionChannel::next_event() {
  using Clock = std::chrono::steady_clock;
  const Time start = Clock::now();
  if (waits_are_short_ && !tag().is_inherited() && events.empty())
    poll_briefly(start + kLongestPolling);
  const std::optional<Cq*> fired = events.take();
  waits_are_short_ = fired && Clock::now() - start < kLongestShortWait;
  return fired;
}

void CompletionChannel::poll_briefly(Time until) {
  const Uncancellable uncancellable;
  const bool may_wait = (fcntl(fd, F_GETFL) & O_NONBLOCK) == 0;
  std::unique_lock lock(*group_);
  for (Time now; may_wait && queues_.size() <= kMostPolledQueues && now < until;) {
    for (Cq* cq : queues_) cq->look_for_event();
    now = std::chrono::steady_clock::now();
    if (!events.empty()) {
      polled_until_ = now + kLongestUnarmed;
      if (!std::exchange(is_polled_, true)) group_->shard().wake();
      return;
    }
    lock.unlock();
    stack_.shards().run_others(group_->shard());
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
      channel_(static_cast<CompletionChannel*>(wanted.channel)),
      group_(channel_ != nullptr ? channel_->group()
                                 : std::make_shared<QueueGroup>(owner.stack().shards())),
      share_(owner.stack().count_cq()),
      channel_use_(channel_ != nullptr ? channel_->use() : nullptr),
      has_stamps_((wanted.wc_flags & kStamps) != 0) {
  check(wanted);
  require(channel_ == nullptr || channel_->context == &owner.context, kCreateCq,
          "the channel belongs to another context");
  context = &owner.context;
  channel = wanted.channel;
  cq_context = wanted.cq_context;
  cqe = static_cast<int>(wanted.cqe);
  install_extended_polling(*this);

  const std::scoped_lock lock(*group_);
  natives_.emplace(*group_, owner.device().limits().max_cqe,
                   std::min(wanted.cqe, kMostExpected) + kSpareEntries);
  if (channel_ != nullptr || has_stamps_ || injection::counts_requests) group_->add(*this);
  if (channel_ == nullptr) return;
  channel_->add(*this);
  ++channel_->refcnt;
}

Cq::~Cq() {
  const std::scoped_lock lock(*group_);
  withdraw_events();
  natives_.reset();
  if (channel_ != nullptr) --channel_->refcnt;
}

void Cq::withdraw_events() {
  armed_ = Arming::none;
  group_->remove(*this);
  if (channel_ == nullptr) return;
  channel_->remove(*this);
  channel_->events.withdraw(unacked_);
}

void Cq::end_events() {
  std::unique_lock lock(*group_);
  withdraw_events();
  lock.unlock();
  unacked_.await_all();
}

inline std::size_t Cq::take(std::span<ibv_wc> completions) noexcept {
  const std::size_t count =
      is_watched() ? take_with_care(completions) : natives_->poll(completions);
  if (has_datagrams_) tell_ip_version(completions.first(count), owner_.uses_ipv4());
  return count;
}

// On a device that does not say which messages were solicited, all are.
[[gnu::noinline]] std::size_t Cq::take_with_care(std::span<ibv_wc> completions) noexcept {
  const std::uint64_t solicited = armed_ == Arming::solicited ? natives_->solicited() : 0;
  completions = completions.first(natives_->poll(completions));
  if (injected_ != injection::Failure::none) finish_injected(completions);
  if (completions.empty() || armed_ == Arming::none) return completions.size();
  const bool knows = owner_.device().limits().detailed_events;
  if (armed_ == Arming::any || natives_->solicited() != solicited ||
      std::ranges::any_of(completions, [&](const ibv_wc& one) {
        return one.status != IBV_WC_SUCCESS || (!knows && (one.opcode & IBV_WC_RECV) != 0);
      }))
    fire();
  return completions.size();
}

void Cq::expect(injection::Failure failure, std::uint32_t qp_num) noexcept {
  injected_ = failure;
  injected_qp_ = qp_num;
  arm_device();
}

void Cq::finish_injected(std::span<ibv_wc> completions) noexcept {
  const auto failed = std::ranges::find_if(completions, [&](const ibv_wc& one) {
    // A QP that has failed before flushes the request, and the device must still fail.
    return one.qp_num == injected_qp_ &&
           (one.status == IBV_WC_LOC_PROT_ERR ||
            (injected_ == injection::Failure::device && one.status != IBV_WC_SUCCESS));
  });
  if (failed == completions.end()) return;
  const bool is_of_device = std::exchange(injected_, {}) == injection::Failure::device;
  failed->status = is_of_device ? IBV_WC_WR_FLUSH_ERR : IBV_WC_RETRY_EXC_ERR;
  failed->vendor_err = 0;
  const Uncancellable uncancellable;
  if (is_of_device) return owner_.device().give_up("verbs.fail_device_at asks for that");
  log::warning("QP {} fails, as verbs.fail_qp_at asks", injected_qp_);
}

int Cq::poll(std::span<ibv_wc> completions, Time* stamp) noexcept {
  if (const int number = refusal_of(Verb::poll_cq); number != 0) [[unlikely]]
    return -number;
  const Uncancellable uncancellable(port_may_call_kernel);
  group_->lock();
  Shard& shard = group_->shard();
  shard.note_use();
  const std::size_t count =
      backlog_.empty() && !has_stamps_ ? take(completions) : take_backlog(completions, stamp);
  const unsigned empty_polls = shard.note_poll(count == 0);
  shard.unlock();
  if (count != 0) note_delivery();
  if (count == 0 && empty_polls % kEmptyPollsBeforeOtherShards == 0) [[unlikely]] {
    owner_.stack().shards().run_others(shard);
    if (empty_polls % kEmptyPollsBeforeYielding == 0) sched_yield();
  }
  return static_cast<int>(count);
}

// A short count tells the program that the queue is empty, so the device's entries follow.
[[gnu::noinline]] std::size_t Cq::take_backlog(std::span<ibv_wc> completions,
                                               Time* stamp) noexcept {
  const bool was_full = std::ssize(backlog_) > cqe;
  if (has_stamps_) collect(completions.size());
  if (stamp != nullptr && !backlog_.empty()) *stamp = backlog_.front().stamp;
  std::size_t count = 0;
  for (; count < completions.size() && !backlog_.empty(); backlog_.pop_front())
    completions[count++] = backlog_.front().completion;
  if (has_stamps_ && was_full) arm_device();
  return has_stamps_ || count == completions.size() ? count
                                                    : count + take(completions.subspan(count));
}

void Cq::collect(std::size_t most) noexcept {
  std::array<ibv_wc, 32> batch;  // NOLINT(*-member-init): the poll fills it
  for (std::size_t count = batch.size(); count == batch.size() && backlog_.size() < most;) {
    count = take(batch);
    const Time now = has_stamps_ && count != 0 ? std::chrono::steady_clock::now() : Time();
    for (const ibv_wc& completion : std::span(batch).first(count))
      backlog_.push_back({completion, now});
  }
}

[[gnu::noinline]] void Cq::fire() noexcept {
  armed_ = Arming::none;
  channel_->events.push(this, &unacked_);
}

void Cq::note_qp(ibv_qp_type type) noexcept {
  has_datagrams_ |= type == IBV_QPT_UD;
  arm_device();
}

void Cq::forget(std::uint32_t qp_num) noexcept {
  std::erase_if(backlog_, [&](const Taken& taken) { return taken.completion.qp_num == qp_num; });
  collect(SIZE_MAX);
}

// Past `cqe`, completions stay with the device, so a program that never polls finds its work queues
// full, and loses nothing.
void Cq::request_event(bool solicited_only) {
  if (channel_ == nullptr) return;
  const std::scoped_lock lock(*group_);
  collect(cqe + 1);
  armed_ = std::max(armed_, solicited_only ? Arming::solicited : Arming::any);
  arm_device();
}

void Cq::look_for_event() noexcept {
  if (is_watched()) collect(cqe + 1);
  if (armed_ != Arming::none && std::ssize(backlog_) > cqe) fire();
}

void Cq::arm_device() noexcept {
  if (!is_watched() || (channel_ != nullptr && channel_->is_polled())) return;
  // With a full backlog, what is left with the device would wake it at once, again and again.
  if (armed_ != Arming::none || std::ssize(backlog_) <= cqe) natives_->arm();
}

std::optional<Time> Cq::attend() {
  look_for_event();
  const std::optional<Time> next = channel_ != nullptr ? channel_->check_polling() : std::nullopt;
  arm_device();
  return next;
}

// The work queues have booked their entries, whatever the size.
void Cq::resize(int entries) {
  constexpr const char* kAction = "resize a completion queue";
  check_size(entries, kAction);
  const std::scoped_lock lock(*group_);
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
  return null_on_error(
      [&] { return Context::of(context, Verb::create_comp_channel).make<CompletionChannel>(); });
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
  return number_on_error([&] { own(Cq::of(cq)).resize(cqe); });
}

int ibv_destroy_cq(ibv_cq* cq) {
  constexpr const char* kAction = "destroy a completion queue";
  return number_on_error([&] {
    Context& owner = Context::of(cq->context, Verb::destroy_cq);
    Cq& queue = Cq::of(cq);
    queue.require_unused(kAction);
    queue.end_events();
    owner.destroy(queue, kAction);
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
