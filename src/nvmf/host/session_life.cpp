// How a session connects, notices a lost connection, and connects again.
#include <algorithm>
#include <chrono>
#include <utility>

#include "base/log.hpp"
#include "nvmf/host/session.hpp"

namespace manaq::nvmf::host {
namespace {

bool still_has(const SubsystemInfo& subsystem, const NamespaceInfo& known) {
  const auto found = std::ranges::find(subsystem.namespaces, known.id, &NamespaceInfo::id);
  return found != subsystem.namespaces.end() && found->uuid == known.uuid &&
         found->nguid == known.nguid && found->block_bytes == known.block_bytes &&
         found->bytes >= known.bytes;
}

}  // namespace

Task<> Session::open(std::shared_ptr<Session> self) {
  self->ranges_ = co_await self->worker_.expose(Queue::kMaxDepth * sizeof(Range));
  try {
    co_await self->associate(ConnectionOptions{}.timeout);
  } catch (...) {
    self->failure_ = std::current_exception();
  }
  if (self->failure_) {
    co_await self->dissociate();
    std::rethrow_exception(self->failure_);
  }
  self->worker_.spawn(supervise(self));
}

Task<> Session::associate(Duration connect_limit) {
  association_.emplace(worker_, terms_, changed_);
  co_await association_->open(connect_limit);
  SubsystemInfo now = co_await association_->open_for_io();
  if (info_.queue_depth == 0) {
    info_ = std::move(now);
    for (const NamespaceInfo& one : info_.namespaces) spaces_.push_back({&one});
  } else {
    adopt(std::move(now));
  }
  cache_id_ = association_->cache_id();
  in_flight_.resize(info_.queue_depth);
  io_ = &association_->io();
  io_->listen([this](Tag tag, const Response& response) { on_response(tag, response); });
  issue_waiting();
}

// After a reconnect. The list of namespaces stays, since callers may hold references into it.
void Session::adopt(SubsystemInfo now) {
  ++reconnects_;
  const bool has_all_writes = cache_id_ && cache_id_ == association_->cache_id();
  for (Space& space : spaces_) {
    space.replaced = !still_has(now, *space.info);
    FlushState& state = space.flush_state;
    if (!has_all_writes && std::exchange(state.flushed, state.written) != state.written)
      ++state.doubts;
  }
  now.namespaces = std::move(info_.namespaces);
  info_ = std::move(now);
  // Or the writes that wait would land on another disk.
  fail_waiting([](const Request& request) {
    return request.space.replaced ? std::make_exception_ptr(replacement_error(request.order))
                                  : nullptr;
  });
  recut_parts(info_.max_transfer_bytes);
}

// The target may take less at a time than it did.
void Session::recut_parts(std::uint32_t most) {
  std::deque<Part> parts;
  for (Part part : to_repeat_) {
    while (part.bytes > most && part.request->order.opcode != Opcode::manage_dataset) {
      parts.push_back({part.request, part.start, most, part.setbacks});
      ++part.request->parts;
      part.start += most;
      part.bytes -= most;
    }
    parts.push_back(part);
  }
  to_repeat_ = std::move(parts);
}

Task<> Session::dissociate() {
  io_ = nullptr;
  if (association_) {
    co_await association_->close();
    association_.reset();
  }
  take_back_parts();
}

Task<> Session::supervise(std::shared_ptr<Session> self) {
  std::exception_ptr failure;
  try {
    for (;;) {
      const std::string why_lost = co_await self->watch();
      if (why_lost.empty()) break;
      co_await self->reconnect(why_lost);
    }
    co_await self->association_->shut_down();
  } catch (...) {
    failure = std::current_exception();
  }
  if (self->state_ == State::aborted || self->worker_.stopping()) {
    failure = std::make_exception_ptr(
        Error(std::errc::operation_canceled,
              {.action = "use " + self->terms_.nqn, .cause = "the initiator has been closed"}));
  }
  self->failure_ = failure;
  self->state_ = State::aborted;
  co_await self->dissociate();
  self->fail_waiting([&](const Request&) { return failure; });
  self->state_ = State::ended;
  self->changed_.notify_all();
}

// Returns why the connection is lost, or nothing when it is time to leave.
Task<std::string> Session::watch() {
  const InitiatorOptions& options = terms_.options;
  const Duration round = std::min(options.keep_alive, options.command_timeout) / 4;
  for (Instant due = worker_.now() + round; association_->is_open();) {
    if (state_ == State::leaving) co_return std::string();
    co_await changed_.wait(due);
    if (worker_.now() < due) continue;
    due = worker_.now() + round;
    if (age_parts(round)) co_return std::string("a command has timed out");
    try {
      co_await association_->keep_alive();
    } catch (const Error& error) {
      association_->abort(error.what());
    }
  }
  co_return association_->why_closed();
}

Task<> Session::reconnect(std::string why_lost) {
  using namespace std::chrono_literals;
  const Instant deadline = worker_.now() + terms_.options.reconnect_for;
  const std::string where = fmt::format("{} at {}", terms_.nqn, terms_.target.to_string());
  const auto is_wanted = [&] {
    return worker_.now() < deadline && !worker_.stopping() &&
           (state_ == State::open || (state_ == State::flushing && requests_ != 0));
  };
  if (is_wanted()) log::warning("reconnecting to {}: {}", where, why_lost);
  co_await dissociate();

  std::string last_try;
  for (Duration pause = 20ms; is_wanted(); pause = std::min<Duration>(2 * pause, 2s)) {
    std::exception_ptr failure;
    try {
      co_await associate(std::clamp<Duration>(deadline - worker_.now(), 100ms, 3s));
      log::info("reconnected to {}", where);
      co_return;
    } catch (const Error& error) {
      failure = std::current_exception();
      last_try = fmt::format("; the last try: {}", error.what());
    }
    const bool hopeless = association_->was_refused();
    co_await dissociate();
    if (hopeless) std::rethrow_exception(failure);
    if (is_wanted()) co_await changed_.wait(std::min(worker_.now() + pause, deadline));
  }
  throw Error(
      std::errc::connection_aborted,
      {.action = "use " + where, .cause = "the connection is lost: " + why_lost + last_try});
}

// Gives the first failure, and still flushes the other namespaces.
Task<std::exception_ptr> Session::flush_all() {
  while (requests_ != 0) co_await changed_.wait();
  std::exception_ptr failure;
  for (Space& space : spaces_) {
    try {
      co_await flush_to_leave(space);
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
    failure = co_await self->flush_all();
    if (self->state_ == State::flushing) self->state_ = State::leaving;
    self->changed_.notify_all();
  }
  while (self->state_ != State::ended) co_await self->changed_.wait();
  if (!failure) failure = self->failure_;
  if (failure) std::rethrow_exception(failure);
}

void Session::abort() noexcept {
  if (state_ == State::ended) return;
  state_ = State::aborted;
  if (association_) association_->abort("it was closed at this end");
  changed_.notify_all();
}

}  // namespace manaq::nvmf::host
