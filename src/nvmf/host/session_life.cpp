// How a session enters its group, hears of changes, and leaves.
#include <algorithm>
#include <chrono>
#include <utility>

#include "nvmf/host/session.hpp"

namespace manaq::nvmf::host {
namespace {

// How long a new session that has one path waits for the others.
constexpr Duration kWaitForOtherPaths = std::chrono::seconds(1);

}  // namespace

Session::Session(Worker& worker, std::shared_ptr<Group> group)
    : worker_(worker),
      group_(std::move(group)),
      changed_(worker),
      reviewer_(worker, [this] { review_waiting(); }),
      namespaces_(*group_),
      channels_(group_->terms().paths.size()) {
  for (std::size_t path = 0; path < channels_.size(); ++path) channels_[path].path = path;
}

void Session::start(const std::shared_ptr<Session>& self) {
  self->group_->enter();
  self->group_->observe(self->worker_, self);
  self->refresh();
  self->worker_.spawn(supervise(self));
}

Task<> Session::await_paths() {
  const auto is_settled = [this](const Channel& channel) {
    const PathState& path = group_state_.paths[channel.path];
    return channel.is_ready || (path.has_failed && !path.controller);
  };
  while (is_connected() && std::ranges::none_of(channels_, &Channel::was_ready))
    co_await changed_.wait();
  const Instant deadline = worker_.now() + kWaitForOtherPaths;
  while (is_connected() && !std::ranges::all_of(channels_, is_settled) && worker_.now() < deadline)
    co_await changed_.wait(deadline);
  if (!is_connected()) refuse("connect");
  namespaces_.require_one_subsystem();
}

void Session::refresh() {
  group_state_ = group_->state();
  if (group_state_.failure) fail(group_state_.failure);
  namespaces_.compare(group_state_);
  for (Channel& channel : channels_) {
    if (channel.queue && !(is_connected() && group_state_.paths[channel.path].controller))
      channel.queue->abort(kClosedHere);
  }
  changed_.notify_all();
}

void Session::on_change() {
  if (state_ == State::ended) return;
  refresh();
  review_waiting();
}

Task<> Session::supervise(std::shared_ptr<Session> self) {
  std::vector<Task<>> tasks;
  for (Channel& channel : self->channels_) tasks.push_back(self->follow(channel));
  tasks.push_back(self->do_chores());
  co_await all(std::move(tasks));
  self->review_waiting();
  co_await self->leave();
  self->state_ = State::ended;
  self->changed_.notify_all();
}

// What no request waits for itself: time-outs, and the staging buffer.
Task<> Session::do_chores() {
  const InitiatorOptions& options = group_->terms().options;
  const Duration round = std::min(options.keep_alive, options.command_timeout) / 4;
  try {
    for (Instant due = worker_.now() + round; is_connected();) {
      if (wants_staging_ && !staging_.is_open()) {
        co_await staging_.open(worker_, std::min(options.queue_depth, Staging::kMaxSlots));
        issue_waiting();
      } else if (worker_.now() < due) {
        co_await changed_.wait(due);
      } else {
        due = worker_.now() + round;
        age_parts(round);
        if (requests_ == 0 && state_ == State::open) namespaces_.forget_dropped();
      }
    }
  } catch (...) {
    fail(std::current_exception());
  }
}

Task<> Session::leave() {
  const bool shuts_down = state_ == State::leaving;
  if (!group_->leave(shuts_down) || !shuts_down) co_return;
  try {
    for (refresh(); group_state_.has_controller();) co_await changed_.wait();
    failure_ = group_state_.shutdown_failure;
  } catch (...) {
    fail(std::current_exception());
  }
}

Task<std::vector<NamespaceChange>> Session::next_changes(std::shared_ptr<Session> self) {
  for (;;) {
    if (!self->is_connected()) self->refuse("wait for a change of the namespaces");
    std::vector<NamespaceChange> changes = self->namespaces_.take_changes();
    if (!changes.empty()) co_return changes;
    co_await self->changed_.wait();
  }
}

void Session::adopt(const NamespaceChange& change) {
  if (state_ != State::open) refuse("adopt a change of a namespace");
  namespaces_.adopt(change);
  reviewer_.start({});
}

// Gives the first failure, and still flushes the other namespaces. Linux's target does not flush
// when a controller shuts down.
Task<std::exception_ptr> Session::flush_all() {
  while (requests_ != 0) co_await changed_.wait();
  std::exception_ptr failure;
  for (const std::unique_ptr<Space>& space : namespaces_.all()) {
    try {
      if (state_ != State::flushing) break;
      if (!space->is_replaced()) {
        co_await flush(*space, true);
      } else if (space->is_written && (space->ledger->losses() != space->losses_told ||
                                       !group_->begin_flush(*space->ledger).caches.empty())) {
        throw replacement_error({.namespace_id = space->info.id});
      }
    } catch (const Error&) {
      if (!failure) failure = std::current_exception();
    }
  }
  co_return failure;
}

Task<> Session::disconnect(std::shared_ptr<Session> self) {
  std::exception_ptr failure;
  if (self->state_ == State::open) {
    self->state_ = State::flushing;
    try {
      failure = co_await self->flush_all();
    } catch (...) {
      self->abort();  // it has been cancelled, or its worker stops
      throw;
    }
    if (self->state_ == State::flushing) self->state_ = State::leaving;
    self->changed_.notify_all();
  }
  while (self->state_ != State::ended) co_await self->changed_.wait();
  if (!failure) failure = self->failure_;
  if (failure) std::rethrow_exception(failure);
}

void Session::abort() noexcept { fail(nullptr); }

void Session::fail(const std::exception_ptr& failure) noexcept {
  if (state_ >= State::aborted) return;
  state_ = State::aborted;
  failure_ = failure;
  if (!failure || worker_.stopping()) {
    failure_ = std::make_exception_ptr(
        Error(std::errc::operation_canceled,
              {.action = "use " + group_->terms().nqn, .cause = "the initiator has been closed"}));
  }
  for (Channel& channel : channels_) {
    if (channel.queue) channel.queue->abort(kClosedHere);
  }
  changed_.notify_all();
}

void Session::refuse(const std::string& action) const {
  if (failure_) std::rethrow_exception(failure_);
  throw Error(std::errc::not_connected,
              {.action = action, .cause = "the initiator has disconnected"});
}

}  // namespace manaq::nvmf::host
