// Carries connections on. Both legs are streams: the one with an unmodified program is plain TCP.
#include <fmt/core.h>

#include "smc/commands.hpp"

namespace manaq::smc_app {
namespace {

// A failure of either leg aborts the other, so no program takes it for a clean end.
Task<> carry(smc::Stream& from, smc::Stream& to, std::exception_ptr& failure) {
  try {
    for (;;) {
      const std::span<const std::byte> data = co_await from.peek();
      if (data.empty()) break;
      co_await to.write(data);
      from.consume(data.size());
    }
    to.shutdown();
  } catch (const Error&) {
    if (!failure) failure = std::current_exception();
    from.abort();
    to.abort();
  }
}

// It uses the stack only before its first wait, so it may outlive it.
Task<> relay_one(Station station, smc::Stream caller) {
  try {
    const bool calls_over_smc = station.options.side == Side::client;
    if (!calls_over_smc) station.report(caller);
    smc::Stream called = co_await station.stack.connect(station.options.remote);
    if (calls_over_smc) station.report(called);
    std::exception_ptr failure;
    std::vector<Task<>> directions;
    directions.push_back(carry(caller, called, failure));
    directions.push_back(carry(called, caller, failure));
    co_await all(std::move(directions));
    if (failure) std::rethrow_exception(failure);
    co_await called.close();
    co_await caller.close();
  } catch (const Error& error) {
    if (!station.worker.stopping()) fmt::print(stderr, "{}: {}\n", kProgram, error.what());
  }
}

}  // namespace

Task<> relay(Station station) {
  smc::Listener listener = station.listen();
  for (;;) {
    smc::Stream caller = co_await listener.accept();
    station.worker.spawn(relay_one(station, std::move(caller)));
  }
}

}  // namespace manaq::smc_app
