#include "smcr/channel.hpp"

#include <cstring>

#include "base/fail.hpp"

namespace manaq::smcr {

Channel::Channel(Worker& worker, Buffer in, Buffer out, smc::Transport transport)
    : worker_(worker),
      in_{std::move(in)},
      out_{std::move(out)},
      readable_(worker),
      writable_(worker),
      transport_(std::move(transport)),
      pump_(worker, [this] { pump(); }) {}

// Whether there is data or a clean end. Throws if neither will come.
inline bool Channel::can_read() const {
  if (!closing_ && (!in_.empty() || ended_)) return true;
  if (failure_) throw Error(*failure_);
  if (closing_) fail_misuse("read from", "the stream is closed");
  return false;
}

Task<std::span<const std::byte>> Channel::peek(Instant deadline) {
  for (bool in_time = true; !can_read(); in_time = co_await readable_.wait(deadline)) {
    if (!in_time) fail_late("read from");
  }
  co_return in_.data();
}

void Channel::consume(std::size_t bytes) {
  if (bytes > in_.filled - in_.freed) [[unlikely]]
    fail_misuse("read from", fmt::format("{} bytes are consumed, but fewer were lent", bytes));
  in_.freed += bytes;
  if (in_.freed >= pump_at_) schedule();
}

Task<std::size_t> Channel::read(std::span<std::byte> into, Instant deadline) {
  if (into.empty()) fail_misuse("read from", "there is no room to read into");
  for (bool in_time = true; !can_read(); in_time = co_await readable_.wait(deadline)) {
    if (!in_time) fail_late("read from");
  }
  std::size_t done = 0;
  while (done < into.size() && !in_.empty()) {
    const std::span<const std::byte> data = in_.data();
    const std::size_t bytes = std::min(data.size(), into.size() - done);
    std::memcpy(&into[done], data.data(), bytes);
    consume(bytes);
    done += bytes;
  }
  co_return done;
}

inline void Channel::require_writable() {
  if (!shut_ && !peer_closed_ && !failure_) [[likely]]
    return;
  if (failure_) throw Error(*failure_);
  if (shut_) fail_misuse("write to", "the stream is shut down");
  throw Error(std::errc::broken_pipe, {.action = "write to " + transport_.peer.to_string(),
                                       .cause = "it has closed the stream"});
}

Task<std::span<std::byte>> Channel::reserve(Instant deadline) {
  for (bool in_time = true;; in_time = co_await writable_.wait(deadline)) {
    require_writable();
    if (!out_.room().empty()) co_return out_.room();
    if (!in_time) fail_late("write to");
  }
}

void Channel::commit(std::size_t bytes) {
  if (bytes == 0) return;
  require_writable();
  if (bytes > out_.room().size()) [[unlikely]]
    fail_misuse("write to", fmt::format("{} bytes are committed, but fewer were lent", bytes));
  out_.filled += bytes;
  schedule();
}

Task<> Channel::write(std::span<const std::byte> data, Instant deadline) {
  while (!data.empty()) {
    std::span<std::byte> room = out_.room();
    if (room.empty()) room = co_await reserve(deadline);
    const std::size_t bytes = std::min(room.size(), data.size());
    std::memcpy(room.data(), data.data(), bytes);
    commit(bytes);
    data = data.subspan(bytes);
  }
}

void Channel::shutdown() {
  shut_ = true;
  writable_.notify_all();
  schedule();
}

void Channel::refuse_unread() {
  if (!closing_ || in_.empty()) return;
  fail(std::errc::connection_aborted,
       fmt::format("it was closed with {} bytes unread", in_.filled - in_.freed));
}

void Channel::begin_closing() {
  closing_ = true;
  refuse_unread();
  readable_.notify_all();
  shutdown();
}

Task<> Channel::close(Instant deadline) {
  begin_closing();
  for (bool in_time = true; !delivered_ && !failure_; in_time = co_await writable_.wait(deadline)) {
    if (!in_time) fail_late("close the stream to");
  }
  if (failure_) throw Error(*failure_);
}

void Channel::abort() {
  if (!closing_ || !delivered_) fail(std::errc::connection_aborted, "it was aborted at this end");
  closing_ = true;
}

void Channel::release() { shut_ ? begin_closing() : abort(); }

void Channel::fail(std::errc code, const std::string& cause) {
  if (failure_) return;
  failure_.emplace(
      worker_.stopping() ? std::errc::operation_canceled : code,
      Error::Text{.action = "use the stream with " + transport_.peer.to_string(), .cause = cause});
  readable_.notify_all();
  writable_.notify_all();
  schedule();
}

void Channel::fail_late(const char* verb) const {
  throw Error(std::errc::timed_out,
              {.action = fmt::format("{} {}", verb, transport_.peer.to_string()),
               .cause = "the deadline has passed"});
}

void Channel::fail_misuse(const char* verb, const std::string& cause) const {
  fail_invalid({.action = fmt::format("{} {}", verb, transport_.peer.to_string()), .cause = cause});
}

}  // namespace manaq::smcr
