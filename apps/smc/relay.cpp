// Carries connections on. Both legs are streams: the one with an unmodified program is plain TCP.
#include <fmt/core.h>

#include "smc/commands.hpp"

namespace manaq::smc_app {
namespace {

// After a failure, for a program that does not read what is left for it.
constexpr Duration kTimeout = std::chrono::seconds(30);

// A failure of one leg resets the other, so no program takes it for a clean end. What had been
// received before it is delivered first.
class Bridge {
 public:
  Bridge(Worker& worker, smc::Stream caller, smc::Stream called)
      : worker_(worker),
        caller_(std::move(caller)),
        called_(std::move(called)),
        give_up_(worker, [this] {
          caller_.abort();
          called_.abort();
        }) {}

  Task<> run() {
    std::vector<Task<>> directions;
    directions.push_back(carry(caller_, called_));
    directions.push_back(carry(called_, caller_));
    co_await all(std::move(directions));
    if (!failure_) co_await try_to(called_.linger());
    if (!failure_) co_await try_to(caller_.linger());
    if (!failure_) co_return;
    co_await reset(caller_);
    co_await reset(called_);
    if (!worker_.stopping()) std::rethrow_exception(failure_);
    if (open_directions_ == 0) co_return;
    app::log_line(kProgram, fmt::format("stopping has cut the stream from {} short",
                                        caller_.transport().peer.to_string()));
  }

 private:
  // If it is `to` that fails, the other direction still reads what that holds.
  Task<> carry(smc::Stream& from, smc::Stream& to) {
    for (;;) {
      std::span<const std::byte> data;
      try {
        data = co_await from.peek();
      } catch (const Error&) {
        note_failure();
        break;
      }
      if (data.empty()) {
        --open_directions_;
        co_return to.shutdown();
      }
      const bool written = co_await try_to(to.write(data));
      if (!written) co_return;
      from.consume(data.size());
    }
    co_await reset(to);
  }

  // When the relay stops, the leg's destructor aborts it only if it has not been given all.
  Task<> reset(smc::Stream& leg) {
    co_await try_to(leg.flush());
    if (!worker_.stopping()) leg.abort();
  }

  Task<bool> try_to(Task<> step) {
    try {
      co_await step;
      co_return true;
    } catch (const Error&) {
      note_failure();
    }
    co_return false;
  }

  void note_failure() {
    if (failure_) return;
    failure_ = std::current_exception();
    give_up_.start(kTimeout);
  }

  Worker& worker_;
  smc::Stream caller_;
  smc::Stream called_;
  unsigned open_directions_ = 2;
  std::exception_ptr failure_;
  Timer give_up_;
};

// The connections under way. Their tasks may outlive the one that accepts.
struct ActiveStreams {
  explicit ActiveStreams(Worker& worker) noexcept : one_ended(worker) {}

  std::uint32_t streams = 0;
  Condition one_ended;
};

// It uses the stack only before its first wait, so it may outlive it.
Task<> relay_one(Environment env, smc::Stream caller, std::shared_ptr<ActiveStreams> active) {
  ++active->streams;
  try {
    const bool calls_over_smc = env.options.side == Side::client;
    if (!calls_over_smc) env.report(caller);
    smc::Stream called = co_await env.stack.connect(env.options.remote);
    if (calls_over_smc) env.report(called);
    Bridge bridge(env.worker, std::move(caller), std::move(called));
    co_await bridge.run();
  } catch (const Error& error) {
    if (!env.worker.stopping()) app::log_line(kProgram, error.what());
  }
  --active->streams;
  active->one_ended.notify_all();
}

}  // namespace

Task<> relay(Environment env) {
  smc::Listener listener = env.listen();
  const auto active = std::make_shared<ActiveStreams>(env.worker);
  for (bool was_full = false;;) {
    smc::Stream caller = co_await listener.accept();
    if (active->streams == env.options.max_streams && !std::exchange(was_full, true)) {
      app::log_line(kProgram,
                    fmt::format("callers wait while {} streams are open; --max-streams allows more",
                                active->streams));
    }
    while (active->streams == env.options.max_streams) co_await active->one_ended.wait();
    env.worker.spawn(relay_one(env, std::move(caller), active));
  }
}

}  // namespace manaq::smc_app
