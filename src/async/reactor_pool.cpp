#include "async/reactor_pool.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.hpp"

namespace manaq::async {

ReactorPool::ReactorPool(Device device, const WorkersConfig& config,
                         std::unique_ptr<Environment> environment)
    : device_(std::move(device)),
      config_(config),
      environment_(std::move(environment)),
      domain_(std::make_shared<ProtectionDomain>(device_)),
      lcores_(config) {
  for (std::size_t index = 0; index < lcores_.count(); ++index)
    reactors_.push_back(std::make_unique<Reactor>(*this, index));
  if (object_of(device_)->can_return())
    recovery_.emplace(object_of(device_), [this] { on_device_change(); });
}

void ReactorPool::on_device_change() {
  for (const auto& reactor : reactors_)
    reactor->worker().submit([](Worker& worker) { return reactor_of(worker).on_device_change(); });
}

ReactorPool::~ReactorPool() {
  recovery_.reset();
  close();
  self_.reset();
  service_.reset();
}

void ReactorPool::run(const std::function<Task<>(Worker&)>& main) {
  const auto start = [](const std::function<Task<>(Worker&)>& body, Worker& worker) -> Task<> {
    co_await body(worker);
  };
  unfinished_ += reactors_.size();  // so that none ends before all have begun
  done_ = false;
  for (const auto& reactor : reactors_) reactor->disown();
  try {
    lcores_.run([&](std::size_t index) {
      Reactor& reactor = *reactors_[index];
      reactor.worker().spawn(start(main, reactor.worker()));
      finish_work();
      reactor.work();
      reactor.disown();
    });
  } catch (...) {
    unfinished_ -= reactors_.size();
    throw;
  }

  std::exception_ptr first;
  for (const auto& reactor : reactors_) {
    if (const std::exception_ptr failure = reactor->take_failure()) keep_first(first, failure);
  }
  if (first) std::rethrow_exception(first);
}

void ReactorPool::stop() noexcept {
  stopping_ = true;
  for (const auto& reactor : reactors_) reactor->wake();
}

void ReactorPool::finish_work() noexcept {
  if (--unfinished_ != 0 || done_.exchange(true) || config_.idle != Idle::sleep) return;
  for (const auto& reactor : reactors_) reactor->wake();
}

void ReactorPool::close() noexcept {
  using namespace std::chrono_literals;
  // Long enough for a peer to answer a disconnect, which one that is gone never does.
  constexpr Duration kLinger = 100ms;
  stop();
  for (const auto& reactor : reactors_) reactor->disown();
  const Instant leave_by = now() + kLinger;
  for (bool settled = false; !settled;) {
    bool idle = true;
    for (const auto& reactor : reactors_) {
      reactor->look_soon();
      idle = !reactor->turn() && reactor->stopping() && idle;
    }
    settled = idle && is_idle() && (service_ == nullptr || !service_->busy() || now() > leave_by);
    // What lingers may wait for its peer for long.
    const bool lingers = idle && !settled && now() > leave_by &&
                         std::ranges::none_of(reactors_, &Reactor::has_tasks);
    environment_->pause(lingers ? 1ms : 0ms);
  }
  for (const auto& reactor : reactors_) {
    if (const std::exception_ptr failure = reactor->take_failure())
      log::write(LogLevel::error, "a task has failed: " + what(failure));
  }
}

}  // namespace manaq::async
