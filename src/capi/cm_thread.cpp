#include "capi/cm_thread.hpp"

#include <algorithm>
#include <array>
#include <chrono>
#include <tuple>
#include <utility>

#include "base/log.hpp"

namespace manaq::capi {
namespace {

// So that a flood of requests does not keep the program's threads from the lock.
constexpr int kEventsPerTurn = 32;
constexpr Duration kLongestClose = std::chrono::seconds(1);
constexpr Duration kPauseWhileClosing = std::chrono::milliseconds(1);
constexpr Duration kPauseAfterFailure = std::chrono::milliseconds(10);

Instant steady_now() noexcept { return std::chrono::steady_clock::now(); }

}  // namespace

void CmEvents::push(cm::Event event) {
  const std::scoped_lock lock(mutex_);
  events_.push_back(std::move(event));
  if (!any_.exchange(true, std::memory_order_relaxed)) readable_.signal();
}

std::optional<cm::Event> CmEvents::take() noexcept {
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) return std::nullopt;
  cm::Event event = std::move(events_.front());
  events_.pop_front();
  note_if_empty();
  return event;
}

std::optional<cm::Id> CmEvents::take_request_of(cm::Id listener) noexcept {
  const std::scoped_lock lock(mutex_);
  const auto found = std::ranges::find_if(events_, [&](const cm::Event& event) {
    return event.type == cm::Event::Type::request && event.listener == listener;
  });
  if (found == events_.end()) return std::nullopt;
  const cm::Id id = found->id;
  events_.erase(found);
  note_if_empty();
  return id;
}

void CmEvents::note_if_empty() noexcept {
  if (!events_.empty()) return;
  any_.store(false, std::memory_order_relaxed);
  readable_.clear();
}

void CmThread::Lock::route(cm::Id id, CmEvents& events) const {
  Route& route = thread_.routes_[id];
  route.events = &events;
  if (auto held = std::exchange(route.held, std::nullopt)) events.push(std::move(*held));
}

void CmThread::Lock::release(cm::Id id) const noexcept {
  thread_.routes_.erase(id);
  thread_.manager_.release(id);
}

void CmThread::Lock::reject_and_release(cm::Id id, cm::Reason reason) const noexcept {
  try {
    thread_.manager_.reject(id, {}, reason);
  } catch (const std::exception& error) {
    log::debug("{}", error.what());
  }
  release(id);
}

CmThread::CmThread(const Device& device)
    : context_(device),
      manager_(device, context_),
      thread_("manaq-connect", [this](const EventFd& stop) { run(stop); }) {}

void CmThread::run(const EventFd& stop) noexcept {
  std::array<pollfd, 3> watched{
      {{context_.event_fd(), POLLIN, 0}, {wakeup_.get(), POLLIN, 0}, {stop.get(), POLLIN, 0}}};
  while (watched.back().revents == 0) wait_for_any(watched, attend());

  // Peers must still hear of the end of their connections. No other thread is left to lock out.
  for (const Instant limit = steady_now() + kLongestClose; steady_now() < limit;) {
    const Duration pause = std::min(attend(), kPauseWhileClosing);
    if (!manager_.busy()) return;
    wait_for_any(std::span(watched).first(1), pause);
  }
}

Duration CmThread::attend() noexcept {
  const std::scoped_lock lock(mutex_);
  wakeup_.clear();
  std::ignore = context_.wait({});
  const Instant now = steady_now();
  try {
    for (int count = 0; count < kEventsPerTurn; ++count) {
      std::optional<cm::Event> event = manager_.poll(now);
      if (!event) break;
      deliver(std::move(*event));
    }
  } catch (const std::exception& error) {
    log::warning("a connection may miss an event: {}", error.what());
    return kPauseAfterFailure;
  }
  const std::optional<Instant> due = manager_.arm();
  return due ? std::max<Duration>(*due - steady_now(), {}) : Duration::max();
}

void CmThread::deliver(cm::Event event) {
  const bool is_request = event.type == cm::Event::Type::request;
  const auto route = routes_.find(is_request ? event.listener : event.id);
  if (route == routes_.end()) return manager_.release(event.id);
  CmEvents* const events = route->second.events;
  if (events == nullptr) {
    route->second.held = std::move(event);
    return;
  }
  if (is_request) routes_.try_emplace(event.id);
  events->push(std::move(event));
}

}  // namespace manaq::capi
