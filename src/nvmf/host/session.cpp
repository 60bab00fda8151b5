// How a request is cut into commands, and comes back.
#include "nvmf/host/session.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"

namespace manaq::nvmf::host {
namespace {

constexpr std::uint32_t kLargestDeallocation = 1 << 30;

std::uint32_t largest_part(const Order& order, const ControllerInfo& controller) noexcept {
  return order.opcode == Opcode::manage_dataset ? kLargestDeallocation
                                                : controller.subsystem.max_transfer_bytes;
}

}  // namespace

std::string Order::action() const {
  const char* verb = "deallocate";
  switch (opcode) {
    case Opcode::flush: return fmt::format("flush namespace {}", namespace_id);
    case Opcode::read: verb = "read"; break;
    case Opcode::write: verb = "write"; break;
    case Opcode::write_zeroes: verb = "zero"; break;
    default: break;
  }
  return fmt::format("{} {} bytes at offset {} of namespace {}", verb, bytes, offset, namespace_id);
}

Error Session::replacement_error(const Order& order) {
  return {std::errc::no_such_device,
          {.action = order.action(),
           .cause = fmt::format("namespace {} is not the one that it was: the target has changed "
                                "it, or did while the connection was lost",
                                order.namespace_id)}};
}

void Session::check_range(const Order& order, const Space& space) {
  const NamespaceInfo& info = space.info;
  if (((order.offset | order.bytes) & (info.block_bytes - 1)) != 0) [[unlikely]] {
    fail_invalid({.action = order.action(),
                  .cause = fmt::format("those are no whole blocks of {} bytes", info.block_bytes)});
  }
  if (order.offset > info.bytes || order.bytes > info.bytes - order.offset) [[unlikely]]
    fail_invalid({.action = order.action(), .cause = fmt::format("it has {} bytes", info.bytes)});
}

void Session::check_state(const Order& order, const Space& space) const {
  if (state_ != State::open) [[unlikely]]
    refuse(order.action());
  if (space.is_replaced()) [[unlikely]]
    throw replacement_error(order);
}

Task<> Session::perform(Order order, Segment one, std::span<const Segment> list) {
  if (list.empty()) list = {&one, 1};
  const bool may_stage = order.has_data() && (list.size() > 1 || !list.front().is_lent());
  for (const Segment& segment : list) order.bytes += segment.size();
  Request request{order, namespaces_.space_of(order.namespace_id), Cursor(list.data()), may_stage};
  check_range(order, request.space);
  if (may_stage && order.opcode == Opcode::read &&
      std::ranges::any_of(list, &Segment::is_read_only)) [[unlikely]]
    fail_invalid({.action = order.action(), .cause = "a segment is read-only"});
  check_state(order, request.space);
  if (order.bytes == 0) co_return;
  Completion completion(*this, request);
  co_await completion;
  if (request.failure) std::rethrow_exception(request.failure);
}

Task<> Session::flush(std::uint32_t namespace_id) {
  Space& space = namespaces_.space_of(namespace_id);
  check_state({.namespace_id = namespace_id}, space);
  co_await flush(space, false);
}

// One that `leaves` sends a command only if there is something to flush.
Task<> Session::flush(Space& space, bool leaves) {
  const Order order{.opcode = Opcode::flush, .namespace_id = space.info.id};
  const std::uint64_t told = space.losses_told;
  const Group::Flush plan = group_->begin_flush(*space.ledger);
  if (!leaves || !plan.caches.empty()) {
    Request request{.order = order, .space = space, .caches = plan.caches};
    Completion completion(*this, request);
    co_await completion;
    if (request.failure) std::rethrow_exception(request.failure);
    group_->end_flush(*space.ledger, plan);
  }
  space.losses_told = space.ledger->losses();
  if (space.losses_told == told) co_return;
  throw Error(std::errc::state_not_recoverable,
              {.action = order.action(),
               .cause = "the connection was lost after writes that had not been flushed, and the "
                        "target's machine may have lost them",
               .remedy = "write them again, and flush"});
}

void Session::enqueue(Request& request) {
  ++requests_;
  if (request.caches.empty()) {
    *std::exchange(waiting_end_, &request.next) = &request;
    if (request.may_stage && !std::exchange(wants_staging_, true)) [[unlikely]]
      changed_.notify_all();
    return issue_waiting();
  }
  request.parts = static_cast<std::uint32_t>(request.caches.size());
  for (const Cache cache : request.caches) held_.push_back({{.request = &request, .cache = cache}});
  reviewer_.start({});
}

void Session::issue_waiting() {
  for (Channel& channel : channels_) {
    if (!channel.bound.empty()) [[unlikely]]
      issue_bound(channel);
  }
  for (;;) {
    const bool repeats = !to_repeat_.empty();
    const Request* request = repeats ? to_repeat_.front().request : first_waiting_;
    if (request == nullptr || (request->may_stage && !staging_.has_room())) return;
    Channel* channel = least_busy(request->space);
    if (channel == nullptr) return;
    if (!repeats) [[likely]] {
      issue(*channel, cut_part(*channel));
      continue;
    }
    Part part = to_repeat_.front();
    to_repeat_.pop_front();
    if (const std::optional<Part> rest = split(part, *channel)) to_repeat_.push_front(*rest);
    issue(*channel, part);
  }
}

void Session::issue_bound(Channel& channel) {
  while (!channel.bound.empty() && channel.has_room()) {
    HeldPart held = channel.bound.front();
    if (held.part.is_staged && !staging_.has_room()) return;
    channel.bound.pop_front();
    if (const std::optional<Part> rest = split(held.part, channel))
      channel.bound.push_front({*rest, held.fence});
    channel.inherited = std::max(channel.inherited, held.fence.until);
    issue(channel, held.part);
  }
}

// So a slow path gets less, and one that has silently failed soon gets nothing. Equals take turns.
Session::Channel* Session::least_busy(const Space& space) noexcept {
  Channel* best = nullptr;
  const auto load = [](const Channel& one) {
    return std::pair(one.queue->in_flight(), one.last_turn);
  };
  for (Channel& channel : channels_) {
    if (!channel.has_room() || !space.paths[channel.path]) continue;
    if (best == nullptr || load(channel) < load(*best)) best = &channel;
  }
  return best;
}

Part Session::cut_part(const Channel& channel) {
  Request& request = *first_waiting_;
  const Order& order = request.order;
  Cursor::Run run{static_cast<std::uint32_t>(std::min<std::uint64_t>(
      largest_part(order, *channel.controller), order.bytes - request.bytes_cut))};
  if (request.may_stage) run = request.uncut.next_run(run.bytes, request.space.info.block_bytes);
  const Part part{.request = &request,
                  .start = request.bytes_cut,
                  .data = request.uncut,
                  .bytes = run.bytes,
                  .is_staged = run.is_staged};
  request.bytes_cut += run.bytes;
  request.uncut.advance(run.bytes);
  if (request.bytes_cut < order.bytes && !request.failure) {
    ++request.parts;
  } else {
    first_waiting_ = request.next;
    if (first_waiting_ == nullptr) waiting_end_ = &first_waiting_;
  }
  return part;
}

// A controller may take less at a time than the one that the part was cut for. Returns the rest.
std::optional<Part> Session::split(Part& part, const Channel& channel) {
  const std::uint32_t most = largest_part(part.request->order, *channel.controller);
  if (part.bytes <= most) return std::nullopt;
  Part rest = part;
  part.bytes = most;
  rest.start += most;
  rest.data.advance(most);
  rest.bytes -= most;
  ++part.request->parts;
  return rest;
}

void Session::issue(Channel& channel, const Part& given) {
  Queue& queue = *channel.queue;
  const std::uint16_t tag = raw(queue.next_tag());
  Part& part = channel.in_flight[tag] = given;
  ++channel.commands;
  channel.last_turn = ++turns_;
  const Order& order = part.request->order;
  const int block_shift = std::countr_zero(part.request->space.info.block_bytes);
  const std::uint64_t first_block = (order.offset + part.start) >> block_shift;
  const std::uint32_t blocks = part.bytes >> block_shift;

  Command command{.opcode = order.opcode, .namespace_id = order.namespace_id};
  if (order.opcode == Opcode::flush) return queue.send(command, {});
  if (order.opcode == Opcode::manage_dataset) {
    const Range range{.blocks = blocks, .first_block = first_block};
    command.dword11 = kDeallocate;
    const Buffer place = channel.scratch.part(tag * sizeof range, sizeof range);
    return queue.send(command, place.assign(bytes_of(range)));
  }
  command.dword10 = static_cast<std::uint32_t>(first_block);
  command.dword11 = static_cast<std::uint32_t>(first_block >> 32);
  command.dword12 = (blocks - 1) | (order.fua ? kForceUnitAccess : 0);
  if (order.opcode == Opcode::write_zeroes) return queue.send(command, {});
  if (!part.is_staged) return part.data.send(queue, command, part.bytes);
  part.slot = staging_.take();
  const Buffer staged = staging_.buffer(part.slot, part.bytes);
  if (order.opcode == Opcode::write) part.data.gather(staged.bytes());
  queue.send(command, staged);
}

void Session::on_response(Channel& channel, Tag tag, const Response& response) {
  Part& part = channel.in_flight[raw(tag)];
  Request& request = *std::exchange(part.request, nullptr);
  const Order& order = request.order;
  const bool succeeded = response.code() == Code::success;
  if (order.opcode == Opcode::write || order.opcode == Opcode::write_zeroes) {
    request.space.is_written = true;
    if (!order.fua && channel.controller->subsystem.write_cache)
      request.space.ledger->note_write(channel.cache);
  }
  if (part.is_staged) {
    if (order.opcode == Opcode::read && succeeded)
      part.data.scatter(staging_.buffer(part.slot, part.bytes).bytes());
    staging_.give_back(part.slot);
  }
  if (!succeeded) [[unlikely]] {
    if (response.may_retry() && ++part.setbacks < kMaxSetbacks) {
      // An earlier try may still be held back by this controller alone.
      held_.push_back({part, channel.fence(channel.inherited)});
      held_.back().part.request = &request;
      return reviewer_.start({});
    }
    if (!request.failure) {
      request.failure = std::make_exception_ptr(CommandError(order.action(), raw(response.code())));
    }
  }
  issue_waiting();
  settle(request);
}

// One of its parts is done.
void Session::settle(Request& request) {
  if (--request.parts != 0) return;
  if (--requests_ == 0 && state_ != State::open) changed_.notify_all();
  request.task.resume();
}

}  // namespace manaq::nvmf::host
