// How a request is cut into commands, and comes back.
#include "nvmf/host/session.hpp"

#include <algorithm>
#include <bit>
#include <utility>

#include "base/fail.hpp"

namespace manaq::nvmf::host {
namespace {

// Time-outs, and errors that the target calls passing.
constexpr std::uint8_t kMaxSetbacks = 3;
// A command may itself be what breaks the connection.
constexpr std::uint8_t kMaxLosses = 16;
constexpr std::uint32_t kLargestDeallocation = 1 << 30;

}  // namespace

const NamespaceInfo& Session::find(std::uint32_t namespace_id) const {
  const auto found =
      std::ranges::lower_bound(info_.namespaces, namespace_id, {}, &NamespaceInfo::id);
  if (found != info_.namespaces.end() && found->id == namespace_id) return *found;
  fail_invalid({.action = fmt::format("use namespace {}", namespace_id),
                .cause = info_.nqn + " has no such namespace"});
}

Session::Space& Session::space_of(std::uint32_t namespace_id) {
  return spaces_[static_cast<std::size_t>(&find(namespace_id) - info_.namespaces.data())];
}

std::string Session::action_of(const Order& order) {
  const char* verb = "deallocate";
  switch (order.opcode) {
    case Opcode::flush: return fmt::format("flush namespace {}", order.namespace_id);
    case Opcode::read: verb = "read"; break;
    case Opcode::write: verb = "write"; break;
    case Opcode::write_zeroes: verb = "zero"; break;
    default: break;
  }
  return fmt::format("{} {} bytes at offset {} of namespace {}", verb, order.bytes, order.offset,
                     order.namespace_id);
}

Error Session::replacement_error(const Order& order) {
  return {std::errc::no_such_device,
          {.action = action_of(order),
           .cause = fmt::format("since the connection was lost, namespace {} is not the one that "
                                "it was",
                                order.namespace_id)}};
}

void Session::check(const Order& order, const Buffer& data, const Space& space) const {
  const NamespaceInfo& info = *space.info;
  if (((order.offset | order.bytes) & (info.block_bytes - 1)) != 0) [[unlikely]] {
    fail_invalid({.action = action_of(order),
                  .cause = fmt::format("those are no whole blocks of {} bytes", info.block_bytes)});
  }
  if (order.offset > info.bytes || order.bytes > info.bytes - order.offset) [[unlikely]]
    fail_invalid({.action = action_of(order), .cause = fmt::format("it has {} bytes", info.bytes)});
  if (data.size() != 0 && data.remote().rkey == 0) [[unlikely]] {
    fail_invalid({.action = action_of(order),
                  .cause = "the target cannot reach the buffer",
                  .remedy = "take it from Worker::expose"});
  }
  if (state_ != State::open) [[unlikely]] {
    if (failure_) std::rethrow_exception(failure_);
    throw Error(std::errc::not_connected,
                {.action = action_of(order), .cause = "the initiator has disconnected"});
  }
  if (space.replaced) [[unlikely]]
    throw replacement_error(order);
}

Task<> Session::perform(Order order, Buffer data) {
  Request request{{}, *this, order, data, space_of(order.namespace_id)};
  check(order, data, request.space);
  if (order.bytes == 0 && order.opcode != Opcode::flush) co_return;
  co_await request;
  if (request.failure) std::rethrow_exception(request.failure);
}

Task<> Session::flush(std::uint32_t namespace_id) {
  const Order order{.opcode = Opcode::flush, .namespace_id = namespace_id};
  FlushState& flush_state = space_of(namespace_id).flush_state;
  const FlushState before = flush_state;
  co_await perform(order, {});
  flush_state.flushed = std::max(flush_state.flushed, before.written);
  tell_doubts(order, flush_state, before);
}

// Linux's target does not flush when a controller shuts down.
Task<> Session::flush_to_leave(Space& space) {
  const Order order{.opcode = Opcode::flush, .namespace_id = space.info->id};
  if (space.replaced && space.changed) throw replacement_error(order);
  FlushState& flush_state = space.flush_state;
  if (flush_state.flushed != flush_state.written && state_ == State::flushing) {
    const Buffer none;
    Request request{{}, *this, order, none, space};
    co_await request;
    if (request.failure) std::rethrow_exception(request.failure);
    flush_state.flushed = flush_state.written;
  }
  tell_doubts(order, flush_state, flush_state);
}

void Session::tell_doubts(const Order& order, FlushState& flush_state, const FlushState& before) {
  if (flush_state.doubts == before.doubts_told) return;
  flush_state.doubts_told = flush_state.doubts;
  throw Error(std::errc::state_not_recoverable,
              {.action = action_of(order),
               .cause = "the connection was lost after writes that had not been flushed, and the "
                        "target's machine may have lost them",
               .remedy = "write them again, and flush"});
}

void Session::enqueue(Request& request) {
  ++requests_;
  *std::exchange(waiting_end_, &request.next) = &request;
  issue_waiting();
}

void Session::issue_waiting() {
  while (io_ != nullptr && (first_waiting_ != nullptr || !to_repeat_.empty()) && io_->has_room()) {
    if (to_repeat_.empty()) {
      issue(cut_part());
    } else {
      issue(to_repeat_.front());
      to_repeat_.pop_front();
    }
  }
}

Session::Part Session::cut_part() {
  Request& request = *first_waiting_;
  const std::uint32_t most = request.order.opcode == Opcode::manage_dataset
                                 ? kLargestDeallocation
                                 : info_.max_transfer_bytes;
  const std::uint64_t bytes =
      std::min<std::uint64_t>(most, request.order.bytes - request.bytes_cut);
  const Part part{&request, request.bytes_cut, static_cast<std::uint32_t>(bytes)};
  request.bytes_cut += bytes;
  if (request.bytes_cut < request.order.bytes && !request.failure) {
    ++request.parts;
  } else {
    first_waiting_ = request.next;
    if (first_waiting_ == nullptr) waiting_end_ = &first_waiting_;
  }
  return part;
}

void Session::issue(const Part& part) {
  const Request& request = *part.request;
  const Order& order = request.order;
  const int block_shift = std::countr_zero(request.space.info->block_bytes);
  const std::uint64_t first_block = (order.offset + part.start) >> block_shift;
  const std::uint32_t blocks = part.bytes >> block_shift;
  const std::uint16_t tag = raw(io_->next_tag());
  in_flight_[tag] = part;

  Command command{.opcode = order.opcode, .namespace_id = order.namespace_id};
  if (order.opcode == Opcode::flush) return io_->send(command, {});
  if (order.opcode == Opcode::manage_dataset) {
    const Range range{.blocks = blocks, .first_block = first_block};
    command.dword11 = kDeallocate;
    return io_->send(command,
                     ranges_.part(tag * sizeof range, sizeof range).assign(bytes_of(range)));
  }
  command.dword10 = static_cast<std::uint32_t>(first_block);
  command.dword11 = static_cast<std::uint32_t>(first_block >> 32);
  command.dword12 = (blocks - 1) | (order.fua ? kForceUnitAccess : 0);
  if (order.opcode == Opcode::write_zeroes) return io_->send(command, {});
  io_->send(command, request.data.part(part.start, part.bytes));
}

void Session::on_response(Tag tag, const Response& response) {
  Part part = std::exchange(in_flight_[raw(tag)], {});
  Request& request = *part.request;
  const Order& order = request.order;
  const bool writes = order.opcode == Opcode::write || order.opcode == Opcode::write_zeroes;
  if (writes) {
    request.space.changed = true;
    if (!order.fua && info_.write_cache) ++request.space.flush_state.written;
  }
  if (response.code() != Code::success) [[unlikely]] {
    if (response.may_retry() && ++part.setbacks < kMaxSetbacks) {
      to_repeat_.push_back(part);
      return issue_waiting();
    }
    if (!request.failure) {
      request.failure =
          std::make_exception_ptr(CommandError(action_of(request.order), raw(response.code())));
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

// Returns whether one has timed out.
bool Session::age_parts(Duration round) {
  bool timed_out = false;
  for (Part& part : in_flight_) {
    if (part.request == nullptr || part.age++ * round < terms_.options.command_timeout) continue;
    ++part.setbacks;
    timed_out = true;
  }
  return timed_out;
}

// Only once the queue has closed, for until then the target may use the buffers.
void Session::take_back_parts() {
  for (Part part : std::exchange(in_flight_, {})) {
    if (part.request == nullptr) continue;
    part.age = 0;
    if (part.setbacks < kMaxSetbacks && ++part.losses < kMaxLosses) {
      to_repeat_.push_back(part);
      continue;
    }
    part.request->failure = std::make_exception_ptr(Error(
        std::errc::timed_out, {.action = action_of(part.request->order),
                               .cause = "each try has timed out, or has broken the connection"}));
    settle(*part.request);
  }
}

// All leave the lists before any is resumed, since its task may ask for more.
void Session::fail_waiting(const std::function<std::exception_ptr(const Request&)>& failure_of) {
  std::vector<Request*> failed;
  const auto fails = [&](Request& request) {
    const std::exception_ptr failure = failure_of(request);
    if (!failure) return false;
    if (!request.failure) request.failure = failure;
    failed.push_back(&request);
    return true;
  };
  std::erase_if(to_repeat_, [&](const Part& part) { return fails(*part.request); });
  for (waiting_end_ = &first_waiting_; *waiting_end_ != nullptr;) {
    Request& request = **waiting_end_;
    if (fails(request)) {
      *waiting_end_ = request.next;
    } else {
      waiting_end_ = &request.next;
    }
  }
  for (Request* request : failed) settle(*request);
}

}  // namespace manaq::nvmf::host
