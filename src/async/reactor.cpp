// A worker's turn.
#include "async/reactor.hpp"

#include <algorithm>
#include <chrono>

#include "async/async_qp.hpp"
#include "async/reactor_pool.hpp"
#include "async/watcher.hpp"
#include "base/cpu_sharing.hpp"
#include "driver/objects/context.hpp"

namespace manaq::async {
namespace {

// Reading the time costs as much as an idle turn, so timers and the connection manager get a look
// only this often.
constexpr Duration kBetweenLooks = std::chrono::microseconds(10);
// A worker that spins with nothing to do reads even the cheap clock only once in so many turns.
constexpr std::uint32_t kIdleTurnsPerGlance = 16;
// An answer that takes longer may be waiting for this CPU.
constexpr Duration kSpinBeforeYielding = std::chrono::microseconds(10);
// A few times what a sleep costs.
constexpr Duration kSpinBeforeSleeping = std::chrono::microseconds(100);
// While sleeps end sooner than this, as they do for a disk or another host, it spins for as long.
constexpr Duration kLongestSpin = std::chrono::microseconds(500);
constexpr Duration kShortestSleep = std::chrono::microseconds(100);
// Memory that nobody has used for so long goes back to the system.
constexpr Duration kTrimPeriod = std::chrono::seconds(1);

}  // namespace

Reactor::Reactor(ReactorPool& reactor_pool, std::size_t index)
    : reactor_pool_(reactor_pool),
      index_(index),
      clock_(reactor_pool.environment().clock()),
      context_(reactor_pool.device()),
      wakeup_(object_of(context_)->shared_wakeup()),
      pool_(Pool::create(reactor_pool.shared_domain(), reactor_pool.config().buffer_memory)),
      pool_trimmer_(worker_, [this] { trim_pool(); }),
      commands_("manaq-commands", reactor_pool.spare_cpus()),
      offloads_("manaq-offload", reactor_pool.spare_cpus()) {
  request_pool_->reactor = pool_->reactor = this;
  settle(context_);
}

Reactor::~Reactor() {
  request_pool_->reactor = pool_->reactor = nullptr;
  for (const std::weak_ptr<driver::Context>& settled : settled_) {
    if (const std::shared_ptr<driver::Context> context = settled.lock()) context->settle({});
  }
  while (!closables_.alone()) {
    auto& closable = static_cast<Closable&>(closables_.next());
    closable.unlink();
    closable.orphan();
  }
}

Device& Reactor::device() const noexcept { return reactor_pool_.device(); }

const ProtectionDomain& Reactor::domain() const noexcept { return reactor_pool_.domain(); }

Instant Reactor::now() const noexcept { return reactor_pool_.now(); }

[[gnu::flatten]] void Reactor::ring_doorbells() noexcept {
  scheduled_end_ = &first_scheduled_;
  for (AsyncQp* queues = std::exchange(first_scheduled_, nullptr); queues != nullptr;)
    std::exchange(queues, queues->next_scheduled_)->post();
}

[[gnu::flatten]] bool Reactor::turn(bool glance) noexcept {
  require_own_thread();
  in_turn_ = true;
  // What a program's own loop has asked for between turns need not wait for this one.
  const bool asked = first_scheduled_ != nullptr;
  if (asked) ring_doorbells();
  bool busy = completions_.reap() || asked;
  if (!mailbox_.empty()) [[unlikely]] {
    mailbox_.run();
    busy = true;
  }
  if (glance ? clock_.now() >= next_look_ : next_look_ == Time::min()) [[unlikely]]
    busy |= keep_time();
  if (!pollers_.alone()) busy |= run_pollers();
  if (!ready_.alone()) busy |= run_ready();
  const bool has_afterwards = !afterwards_.empty();
  if (has_afterwards) [[unlikely]]
    due_afterwards_.swap(afterwards_);
  if (first_scheduled_ != nullptr) {
    ring_doorbells();
    busy = true;
  }
  if (has_afterwards) [[unlikely]]
    run_afterwards();
  in_turn_ = false;
  return busy || has_afterwards;
}

Service* Reactor::own_service() const noexcept {
  return index_ == 0 ? reactor_pool_.service() : nullptr;
}

bool Reactor::keep_time() noexcept {
  next_look_ = clock_.now() + kBetweenLooks;
  if (asleep_.load(std::memory_order_relaxed)) {
    asleep_ = false;
    context_.wait({});  // so that the descriptor is no longer readable
  }
  const Instant time = now();
  if (reactor_pool_.is_stopping()) wind_down(time);
  while (detail::TimerEntry* due = timers_.take_due(time))
    soon(static_cast<detail::Deferred&>(*due));
  Service* service = own_service();
  try {
    return service != nullptr && service->poll(time);
  } catch (...) {
    fail(std::current_exception());
    return true;
  }
}

void Reactor::run(detail::Deferred& deferred) noexcept {
  deferred.unlink();
  try {
    deferred.run();
  } catch (...) {
    fail(std::current_exception());
  }
}

// Runs those that are in the list now.
void Reactor::run_round(detail::ListNode& list) noexcept {
  round_end_.move_before(list);
  while (&list.next() != &round_end_) run(static_cast<detail::Deferred&>(list.next()));
  round_end_.unlink();
}

bool Reactor::run_pollers() noexcept {
  kept_awake_ = false;
  run_round(pollers_);
  return kept_awake_;
}

// What these make ready runs too, for a few rounds: a task that always is must not hold the turn.
bool Reactor::run_ready() noexcept {
  constexpr int kRounds = 4;
  for (int round = 0; round < kRounds && !ready_.alone(); ++round) run_round(ready_);
  return true;
}

void Reactor::after_doorbells(std::function<void()> step) {
  afterwards_.push_back(std::move(step));
  reactor_pool_.add_work();
}

void Reactor::run_afterwards() noexcept {
  for (const std::function<void()>& step : std::exchange(due_afterwards_, {})) {
    try {
      step();
    } catch (...) {
      fail(std::current_exception());
    }
    reactor_pool_.finish_work();
  }
}

void Reactor::trim_pool_later() { pool_trimmer_.start(kTrimPeriod); }

void Reactor::trim_pool() {
  for (MemoryRegion& arena : pool_->take_unused_arenas()) discard(std::move(arena));
  if (pool_->has_grown()) trim_pool_later();
}

void Reactor::work() noexcept {
  const bool may_sleep = reactor_pool_.config().idle == Idle::sleep;
  CpuSharing sharing;
  Time idle_since = Time::max();
  Duration spin = kSpinBeforeSleeping;
  for (std::uint32_t idle_turns = 0; !reactor_pool_.is_done();) {
    const bool yields = waits_for_commands() || reactor_pool_.is_crowded() || sharing.is_shared();
    // The clock is read between turns, where no answer waits for that. Only a turn that has done
    // nothing is sure to have taken no time.
    const bool spins = idle_turns % kIdleTurnsPerGlance != 0 && pollers_.alone() && !yields;
    if (!spins && clock_.now() >= next_look_) look_soon();
    if (turn(false)) {
      idle_turns = 0;
      idle_since = Time::max();
      continue;
    }
    if (++idle_turns % kIdleTurnsPerGlance != 0 && !yields) continue;
    if (!may_sleep) {
      if (yields) sched_yield();
      continue;
    }
    const Time glance = clock_.now();
    idle_since = std::min(idle_since, glance);
    const Duration idle = glance - idle_since;
    if (idle < kSpinBeforeYielding && !yields) continue;
    const Instant time = now();
    const bool has_rival = sharing.has_busy_rival(time);
    if (idle < (has_rival ? kSpinBeforeYielding : spin)) {
      if (!has_rival) sharing.yield(time);
      continue;
    }
    idle_turns = 0;
    if (const Duration limit = arm(); limit != Duration{} && !reactor_pool_.is_done()) {
      const bool is_woken = object_of(context_)->wait(limit);
      const bool was_short = is_woken && clock_.now() - idle_since < kLongestSpin;
      spin = was_short ? kLongestSpin : kSpinBeforeSleeping;
      if (!is_woken) continue;
    }
    idle_since = Time::max();
  }
}

bool Reactor::has_work() const noexcept {
  return first_scheduled_ != nullptr || !afterwards_.empty() || !ready_.alone() ||
         (kept_awake_ && !pollers_.alone()) || (stopping() && has_tasks()) || !mailbox_.empty() ||
         reactor_pool_.is_stopping() != stopping();
}

Instant Reactor::next_due() {
  Service* service = own_service();
  return std::min(timers_.next_due(), service != nullptr ? service->arm() : Instant::max());
}

Duration Reactor::arm() {
  using namespace std::chrono_literals;
  require_own_thread();
  if (has_work() || timers_.next_due() - kShortestSleep < now()) return 0ms;
  asleep_ = true;
  look_soon();
  completions_.arm();
  const Instant due = next_due();
  return has_work() ? 0ms : std::clamp<Duration>(due - now(), 0ms, 1h);
}

}  // namespace manaq::async
