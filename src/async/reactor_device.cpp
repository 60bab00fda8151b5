// How a worker moves to a device that has come back. Its old queues drain as they close.
#include <chrono>
#include <utility>

#include "async/reactor.hpp"
#include "async/reactor_pool.hpp"
#include "base/backoff.hpp"
#include "base/log.hpp"
#include "base/scope_exit.hpp"
#include "driver/objects/context.hpp"

namespace manaq::async {

void Reactor::settle(const Context& context) {
  std::erase_if(settled_, [](const auto& earlier) { return earlier.expired(); });
  settled_.push_back(object_of(context));
  object_of(context)->set_worker(index_);
  object_of(context)->settle([this](const std::function<void()>& step) { run_at_home(step); });
}

bool Reactor::lacks_device() const noexcept {
  return object_of(context_)->device().health().lost();
}

Task<> Reactor::on_device_change() {
  for (detail::ListNode* link = &closables_.next(); link != &closables_; link = &link->next())
    static_cast<Closable*>(link)->close_if_device_is_lost();
  // A shortage may pass, and the first worker's context carries every listener.
  using namespace std::chrono_literals;
  log::DistinctWarnings shortages;
  for (const Backoff backoff({.spin = {}, .shortest = 50ms, .longest = 1s});
       !stopping() && lacks_device() && !driver_of(device())->health().lost();) {
    try {
      co_await follow_device();
    } catch (const Error& error) {
      shortages.write(fmt::format("trying again: {}", error.what()));
    }
    if (lacks_device()) co_await worker_.sleep(backoff.pause(Backoff::Clock::now()));
  }
}

Task<> Reactor::follow_device() {
  while (is_following_) co_await has_followed_.wait();
  const std::shared_ptr<driver::Device> current = driver_of(device());
  if (&object_of(context_)->device() == current.get()) co_return;
  is_following_ = true;
  const ScopeExit let_others_on([this] {
    is_following_ = false;
    has_followed_.notify_all();
  });
  // Where the program's own calls run, since they may be using `Worker::context`.
  const std::function<void()> renew = [&] {
    Context context(std::make_shared<driver::Context>(current, wakeup_));
    CompletionQueue cq(context, completions_.first_entries());
    run_at_home([&] {
      settle(context);
      std::swap(context_, context);
      completions_.start_over(std::move(cq));
      look_soon();
    });
  };
  rethrow_if_any(co_await try_offload(renew));
}

}  // namespace manaq::async
