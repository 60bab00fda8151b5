#include "sim/host.hpp"

#include <algorithm>
#include <chrono>
#include <exception>
#include <utility>

#include "async/reactor_pool.hpp"
#include "base/fail.hpp"
#include "base/scope_exit.hpp"
#include "softnic/device/function.hpp"

namespace manaq::sim {
namespace {

using namespace std::chrono_literals;

// So time passes even for a task that never waits for long.
constexpr Time kTurn = 250ns;
// The adapter does not say when its timers are due. They are looked at after this, and then after
// a part of the time that nothing has happened, so they are late by that part at most.
constexpr Time kFirstLook = 8us;
constexpr unsigned kLookDivisor = 4;

// All that would block happens in a worker's turn.
class VirtualEnvironment final : public async::Environment {
 public:
  explicit VirtualEnvironment(DeviceState& state) noexcept
      : Environment(Clock(state.now)), state_(state) {}

  [[nodiscard]] Instant now() const noexcept override { return Instant(state_.now); }
  // Only a runtime that closes pauses, and by then its host has left the simulation's clock. Its
  // tasks unwind first, so that none of their timers comes due after the crash.
  void pause(Duration /*time*/) noexcept override {
    constexpr unsigned kTurnsToUnwind = 32;
    if (++pauses_ > kTurnsToUnwind) state_.now += 10ms;
  }
  void start(async::Job& job, async::BlockingThread& /*thread*/, async::Reactor& worker) override {
    worker.hand(job);
  }
  void require_descriptors() const override {
    throw Error(std::errc::operation_not_supported,
                {.action = "wait for a descriptor",
                 .cause = "a simulation has no real time, and could not repeat the run"});
  }

 private:
  DeviceState& state_;
  unsigned pauses_ = 0;
};

Task<> run_main(const Simulation::Main& main, Worker& worker) { co_await main(worker); }

}  // namespace

Host::Host(Config config, Simulation::Main main, const Time& now, std::uint64_t seed,
           std::shared_ptr<AddressSpace> memory)
    : config_(std::move(config)),
      main_(std::move(main)),
      now_(now),
      seeds_(seed),
      memory_(std::move(memory)) {}

void Host::restart() {
  if (is_in_turn_) {
    fail_invalid({.action = "restart " + address().to_string(),
                  .cause = "one of its own tasks asks for that"});
  }
  crash();
  config_.faults.seed = seeds_();
  const auto state = std::make_shared<DeviceState>(DeviceState{.now = now_, .memory = memory_});
  SimulatedDevice opened = open_device(config_, state, seeds_());
  runtime_.emplace(std::make_unique<async::ReactorPool>(
      std::move(opened.device), config_.workers, std::make_unique<VirtualEnvironment>(*state)));
  state_ = state;
  function_ = opened.function;
  run_soon();
  for (std::size_t i = 0; main_ && i < runtime_->workers(); ++i)
    runtime_->worker(i).submit([this](Worker& worker) { return run_main(main_, worker); });
}

void Host::crash() noexcept {
  if (is_running()) {
    state_->has_power = false;
    runtime_->stop();
    for (std::size_t i = 0; i < runtime_->workers(); ++i)
      reactor_of(runtime_->worker(i)).cancel_programs_tasks();
  }
  if (is_in_turn_) return;
  is_in_turn_ = true;  // its tasks run as they unwind
  runtime_.reset();
  is_in_turn_ = false;
}

Runtime& Host::runtime() {
  if (is_running()) return *runtime_;
  fail_invalid({.action = "use " + address().to_string(),
                .cause = "it has crashed",
                .remedy = "restart it"});
}

void Host::follow_clock() noexcept {
  if (is_running()) state_->now = now_;
}

Time Host::next_due() const noexcept {
  if (!is_running()) return Time::max();
  Time due = due_;
  for (std::size_t i = 0; i < runtime_->workers(); ++i) {
    async::Reactor& reactor = reactor_of(runtime_->worker(i));
    due = std::min(due, reactor.has_work() ? now_ : reactor.timers().next_due().time_since_epoch());
  }
  return std::max({due, earliest_, now_});
}

void Host::receive(std::span<const std::byte> frame) noexcept {
  if (!is_running()) return;
  function_->deliver(frame);
  due_ = active_at_ = now_;
}

void Host::run() {
  is_in_turn_ = true;
  const ScopeExit end_turn([this, exceptions = std::uncaught_exceptions()] {
    is_in_turn_ = false;
    // A task that has failed ends its program.
    if (!is_running() || std::uncaught_exceptions() != exceptions) crash();
  });
  earliest_ = due_ = now_ + kTurn;
  // The adapter goes first, so that the workers see all that its timers bring about.
  const softnic::Activity activity = function_->serve();
  driver_of(runtime_->device())->monitor().catch_up();
  bool busy = false;
  for (std::size_t i = 0; i < runtime_->workers(); ++i) {
    reactor_of(runtime_->worker(i)).look_soon();
    busy |= runtime_->worker(i).poll();
  }
  if (busy || activity == softnic::Activity::busy || !state_->sent.empty()) {
    active_at_ = now_;
    return;
  }
  due_ = reactor_of(runtime_->worker()).next_due().time_since_epoch();
  if (activity != softnic::Activity::idle)
    due_ = std::min(due_, now_ + std::max(kFirstLook, (now_ - active_at_) / kLookDivisor));
}

std::vector<Frame> Host::take_sent() noexcept {
  return state_ != nullptr ? std::exchange(state_->sent, {}) : std::vector<Frame>();
}

}  // namespace manaq::sim
