// How a session's queues come and go, and what becomes of the parts that they had.
#include <algorithm>
#include <utility>

#include "nvmf/host/session.hpp"

namespace manaq::nvmf::host {
namespace {

// A command may itself be what breaks the connection.
constexpr std::uint8_t kMaxLosses = 16;
constexpr std::size_t kJoinsPerPath = 3;

}  // namespace

// Gives each of the path's controllers a queue, until the session ends.
Task<> Session::follow(Channel& channel) {
  try {
    channel.scratch = co_await worker_.expose(Queue::kMaxDepth * sizeof(Range));
    while (is_connected()) {
      if (const std::optional<std::uint16_t> id = group_->take_queue(channel.path)) {
        co_await use_queue(channel, *id);
      } else {
        co_await changed_.wait();
      }
    }
  } catch (...) {
    fail(std::current_exception());
  }
}

Task<> Session::use_queue(Channel& channel, std::uint16_t id) {
  const auto has_controller = [&] {
    return is_connected() && group_state_.paths[channel.path].controller;
  };
  refresh();
  std::exception_ptr loss;
  try {
    if (has_controller()) co_await connect_queue(channel, id);
    while (has_controller() && channel.queue->is_open()) co_await changed_.wait();
    if (has_controller()) {
      throw Error(std::errc::connection_reset,
                  {.action = "keep the I/O queue", .cause = channel.queue->why_closed()});
    }
  } catch (...) {
    loss = std::current_exception();
  }
  channel.is_ready = false;
  // Each try costs the whole group that controller.
  if (loss && group_state_.was_up && std::ranges::none_of(channels_, &Channel::was_ready) &&
      ++failed_joins_ >= kJoinsPerPath * channels_.size())
    fail(loss);
  if (loss && is_connected()) group_->report_loss(channel.path, loss);
  if (channel.queue) co_await channel.queue->close();
  channel.queue.reset();
  try {
    while (has_controller()) co_await changed_.wait();
  } catch (...) {
    fail(std::current_exception());
  }
  take_back_parts(channel);
  group_->return_queue(channel.path, id);
  review_waiting();
}

Task<> Session::connect_queue(Channel& channel, std::uint16_t id) {
  const Terms& terms = group_->terms();
  const PathState state = group_state_.paths[channel.path];
  const SubsystemInfo& subsystem = state.controller->subsystem;
  const QueuePlan plan{terms, terms.paths[channel.path], id, state.controller->id,
                       subsystem.queue_depth};
  Connection connection = co_await plan.open(worker_, ConnectionOptions{}.timeout);
  Queue& queue = channel.queue.emplace(std::move(connection), plan.depth,
                                       subsystem.in_capsule_bytes, changed_);
  queue.listen(
      [this, &channel](Tag tag, const Response& response) { on_response(channel, tag, response); });
  refresh();                // which closes it, if it is too late
  bool is_refused = false;  // the next admin queue finds out whether that lasts
  co_await plan.establish(queue, channel.scratch, is_refused);

  SubsystemInfo description = subsystem;
  description.out_of_order = queue.out_of_order();
  namespaces_.describe(std::move(description));
  channel.controller = state.controller;
  channel.cache = *state.cache;
  channel.in_flight.resize(plan.depth);
  channel.is_ready = true;
  if (std::exchange(channel.was_ready, true)) ++reconnects_;
  group_->report_up(channel.path);
  changed_.notify_all();
  review_waiting();
}

void Session::age_parts(Duration round) {
  const Duration limit = group_->terms().options.command_timeout;
  for (Channel& channel : channels_) {
    if (!channel.is_ready) continue;
    for (Part& part : channel.in_flight) {
      if (part.request == nullptr || part.age++ * round < limit) continue;
      ++part.setbacks;
      channel.queue->abort("a command has timed out");
    }
  }
}

// Only once the queue has closed, for until then the target may use the buffers. A write that the
// target has may land at any time until its controller ends, and would then undo later ones.
void Session::take_back_parts(Channel& channel) {
  for (Part part : std::exchange(channel.in_flight, {})) {
    if (part.request == nullptr) continue;
    if (part.is_staged) staging_.give_back(part.slot);
    ++part.losses;
    const Instant until = worker_.now() + channel.controller->fence_time;
    held_.push_back({part, channel.fence(std::max(until, channel.inherited))});
  }
}

// Decides anew where each part that is not in flight may go. All leave the lists before any task is
// resumed, since that may ask for more.
void Session::review_waiting() {
  std::vector<HeldPart> parts = std::exchange(held_, {});
  for (Channel& channel : channels_) {
    parts.insert(parts.end(), channel.bound.begin(), channel.bound.end());
    channel.bound.clear();
  }
  for (const Part& part : to_repeat_) parts.push_back({part});
  to_repeat_.clear();

  std::vector<Request*> ended;
  const Instant now = worker_.now();
  for (HeldPart& held : parts) {
    held.part.age = 0;
    if (!held.part.request->order.changes_blocks() || held.fence.until <= now) held.fence = {};
    if (!place(held)) ended.push_back(held.part.request);
  }
  Instant next = Instant::max();
  for (const HeldPart& held : held_) {
    if (held.fence.stands()) next = std::min(next, held.fence.until);
  }
  next == Instant::max() ? reviewer_.stop() : reviewer_.start(next - now);
  for (waiting_end_ = &first_waiting_; *waiting_end_ != nullptr;) {
    Request& request = **waiting_end_;
    if (gives_up(request)) {
      *waiting_end_ = request.next;
      ended.push_back(&request);
    } else {
      waiting_end_ = &request.next;
    }
  }
  issue_waiting();
  for (Request* request : ended) settle(*request);
}

bool Session::gives_up(Request& request) const {
  if (is_connected() && !request.space.is_replaced() && !request.is_cancelled) return false;
  if (!request.failure && request.is_cancelled) {
    request.failure = std::make_exception_ptr(
        Error(std::errc::operation_canceled,
              {.action = request.order.action(), .cause = "its task has been cancelled"}));
  }
  if (!request.failure) {
    request.failure =
        is_connected() ? std::make_exception_ptr(replacement_error(request.order)) : failure_;
  }
  return true;
}

bool Session::place(const HeldPart& held) {
  const Part& part = held.part;
  Request& request = *part.request;
  const bool is_spent = part.setbacks >= kMaxSetbacks || part.losses >= kMaxLosses;
  const auto wait_for = [&](Channel* channel) {
    channel != nullptr ? channel->bound.push_back(held) : held_.push_back(held);
    return true;
  };
  if (!is_connected()) return !gives_up(request);

  // It may not fail before then either, since the caller would write those blocks again.
  if (held.fence.stands()) {
    Channel& channel = channels_[held.fence.path];
    const bool is_upheld = channel.is_ready && held.fence.is_upheld_by(*channel.controller);
    if (is_upheld && gives_up(request)) return false;
    return wait_for(is_upheld && !is_spent && request.space.paths[channel.path] ? &channel
                                                                                : nullptr);
  }
  if (gives_up(request)) return false;
  if (is_spent) {
    request.failure = std::make_exception_ptr(Error(
        std::errc::timed_out, {.action = request.order.action(),
                               .cause = "each try has timed out, or has broken the connection"}));
    return false;
  }
  if (!part.cache) {
    to_repeat_.push_back(part);
    return true;
  }
  if (group_state_.has_lost(*part.cache)) return false;  // the ledger has counted that
  Channel* best = nullptr;
  for (Channel& channel : channels_) {
    if (!channel.is_ready || channel.cache != *part.cache) continue;
    if (best == nullptr || request.space.paths[channel.path]) best = &channel;
  }
  if (best == nullptr || request.space.paths[best->path]) return wait_for(best);
  request.failure = std::make_exception_ptr(replacement_error(request.order));
  return false;
}

std::vector<PathInfo> Session::paths() const {
  std::vector<PathInfo> paths;
  paths.reserve(channels_.size());
  for (const Channel& channel : channels_)
    paths.push_back({group_->terms().paths[channel.path], channel.is_ready, channel.commands});
  return paths;
}

}  // namespace manaq::nvmf::host
