#include "nvmf/host/path.hpp"

#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.hpp"

namespace manaq::nvmf::host {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstPause = 20ms;

std::string text_of_failure(const std::exception_ptr& failure) {
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& error) {
    return error.what();
  }
}

}  // namespace

Path::Path(Worker& worker, std::shared_ptr<Group> group, std::size_t index)
    : worker_(worker),
      group_(std::move(group)),
      index_(index),
      name_(group_->terms().name(group_->terms().paths[index])),
      changed_(worker),
      state_(group_->state()) {}

Task<> Path::run(std::shared_ptr<Path> self) {
  self->group_->observe(self->worker_, self);
  try {
    co_await self->keep_connected();
  } catch (...) {
    self->group_->fail(std::current_exception());
  }
}

void Path::on_change() {
  state_ = group_->state();
  if (own().is_up && std::exchange(has_warned_, false)) log::info("reconnected to {}", name_);
  const bool shuts_down = state_.shuts_down && own().controller;
  if (association_ && (own().loss || (state_.has_ended() && !shuts_down)))
    association_->abort(kClosedHere);
  changed_.notify_all();
}

Task<> Path::keep_connected() {
  Duration limit = ConnectionOptions{}.timeout;
  for (Duration pause = kFirstPause; !state_.has_ended();) {
    const std::exception_ptr failure = co_await associate(limit);
    if (state_.has_ended()) break;
    judge(failure);
    // Whether there is a group at all is up to the other paths.
    while (!state_.was_up && !state_.has_ended()) co_await changed_.wait();
    if (own().is_refused) break;
    const Instant due = std::min(worker_.now() + (was_up_ ? 0ms : pause), state_.deadline);
    pause = was_up_ ? kFirstPause : std::min<Duration>(2 * pause, 2s);
    while (worker_.now() < due && !state_.has_ended()) co_await changed_.wait(due);
    limit = std::clamp<Duration>(state_.deadline - worker_.now(), 100ms, 3s);
  }
}

void Path::judge(const std::exception_ptr& failure) {
  const bool is_hopeless = state_.was_up
                               ? std::ranges::all_of(state_.paths, &PathState::is_refused)
                               : std::ranges::all_of(state_.paths, &PathState::has_failed);
  if (is_hopeless || worker_.stopping()) std::rethrow_exception(failure);
  const std::string text = text_of_failure(failure);
  if (was_up_ || why_lost_.empty()) why_lost_ = text;
  if (worker_.now() >= state_.deadline) {
    throw Error(std::errc::connection_aborted,
                {.action = "use " + name_,
                 .cause = "the connection is lost: " + why_lost_ +
                          (was_up_ ? "" : "; the last try: " + text)});
  }
  if (own().is_refused) {
    log::warning("giving up on {}: {}", name_, text);
  } else if (!std::exchange(has_warned_, true)) {
    log::warning("{} {}: {}", was_up_ ? "reconnecting to" : "no path yet to", name_, text);
  }
}

Task<std::exception_ptr> Path::associate(Duration connect_limit) {
  const Terms& terms = group_->terms();
  std::exception_ptr failure;
  association_.emplace(worker_, terms, terms.paths[index_], changed_);
  try {
    co_await association_->open(connect_limit);
    ControllerInfo controller = co_await association_->prepare_for_io();
    co_await check_other_caches(controller.cache_id);
    group_->publish(index_, controller);
    co_await watch(controller);
    if (state_.shuts_down) co_await shut_down();
  } catch (...) {
    failure = std::current_exception();
  }
  state_ = group_->state();
  if (own().loss) failure = own().loss;
  co_await dissociate();
  co_return failure;
}

// This controller may be the first of a restarted target, whose old ones the other paths have not
// yet missed. No I/O may come here before their cache is known to be lost, or to be there.
Task<> Path::check_other_caches(std::optional<Uuid> cache_id) {
  const std::uint64_t check = group_->check_controllers();
  const auto is_in_doubt = [&](const PathState& other) {
    return other.cache && other.checks_passed < check &&
           !(cache_id && state_.caches[other.cache->slot].id == cache_id);
  };
  const Duration round = group_->terms().options.keep_alive / 4;
  state_ = group_->state();
  for (Instant due = worker_.now() + round; std::ranges::any_of(state_.paths, is_in_doubt);) {
    co_await changed_.wait(due);
    if (worker_.now() < due) continue;
    due = worker_.now() + round;
    co_await association_->keep_alive();
  }
}

// Returns when the group has ended, and throws if the controller is lost first.
Task<> Path::watch(ControllerInfo& controller) {
  const Duration round = group_->terms().options.keep_alive / 4;
  state_ = group_->state();
  for (Instant due = worker_.now() + round; !state_.has_ended();) {
    if (!association_->is_open()) {
      throw Error(std::errc::connection_reset,
                  {.action = "keep the admin queue", .cause = association_->why_closed()});
    }
    if (const std::uint64_t check = state_.checks; own().checks_passed < check) {
      co_await association_->keep_alive();
      group_->pass_check(index_, check);
      state_ = group_->state();
    } else if (worker_.now() >= due) {
      due = worker_.now() + round;
      co_await association_->keep_alive();
    } else if (association_->has_event()) {
      auto namespaces = co_await association_->take_event();
      if (!namespaces) continue;
      controller.subsystem.namespaces = std::move(*namespaces);
      group_->publish(index_, controller);
    } else {
      co_await changed_.wait(due);
    }
  }
}

Task<> Path::shut_down() {
  std::exception_ptr failure;
  try {
    co_await association_->shut_down();
  } catch (const Error&) {
    failure = std::current_exception();
  }
  group_->report_shutdown(failure);
}

// The admin queue closes before the sessions hear of it, so that no Keep Alive follows the start of
// their fences. The next controller waits for their queues, so that the target cannot take this one
// for alive.
Task<> Path::dissociate() {
  const bool is_refused = association_->was_refused();
  co_await association_->close();
  association_.reset();
  was_up_ = group_->state().paths[index_].is_up;
  group_->withdraw(index_, worker_.now());
  for (state_ = group_->state(); own().queues_taken != 0;) co_await changed_.wait();
  group_->retire(index_, is_refused);
  state_ = group_->state();
}

}  // namespace manaq::nvmf::host
