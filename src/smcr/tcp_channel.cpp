#include "smcr/tcp_channel.hpp"

#include <poll.h>

#include "base/log.hpp"

namespace manaq::smcr {
namespace {

// From an end that lists this one, and is not listed here. It waits, so nothing follows it.
bool is_proposal(std::span<const std::byte> bytes) {
  if (bytes.empty() || bytes[0] != std::byte{clc::kEyecatcher[0]}) return false;
  try {
    return std::holds_alternative<clc::Proposal>(clc::decode(bytes));
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

std::shared_ptr<Channel> TcpChannel::start(Node& node, Socket socket, const std::string& why) {
  log::info("the stream with {} uses plain TCP: {}", socket.peer().to_string(), why);
  ++node.tally.fallbacks;
  socket.keep_alive(node.options.keepalive);
  const auto channel = std::make_shared<TcpChannel>(node, std::move(socket), why);
  node.worker.spawn(guard(channel, channel->receive()));
  node.worker.spawn(guard(channel, channel->send()));
  return channel;
}

TcpChannel::TcpChannel(Node& node, Socket socket, const std::string& why)
    : Channel(node.worker, node.worker.buffer(node.options.ring_bytes),
              node.worker.buffer(node.options.ring_bytes),
              {.fallback = why, .local = socket.local(), .peer = socket.peer()}),
      socket_(std::move(socket)),
      changed_(node.worker) {}

void TcpChannel::pump() {
  if (failure_) socket_.reset();
  changed_.notify_all();
}

Task<> TcpChannel::guard(std::shared_ptr<TcpChannel> self, Task<> direction) {
  try {
    co_await direction;
  } catch (const Error& error) {
    self->fail(error.code(), "TCP has failed: " + std::make_error_code(error.code()).message());
  }
}

// The kernel reports a reset once, and a clean end from then on. So nothing is read after a
// failure, whichever direction met it.
Task<> TcpChannel::receive() {
  while (!failure_ && !delivered_ && !ended_) {
    if (in_.room().empty()) {
      co_await changed_.wait();
    } else if (const std::optional<std::size_t> got = socket_.receive(in_.room())) {
      if (in_.filled == 0 && is_proposal(in_.room().first(*got))) {
        co_return fail(std::errc::protocol_error,
                       "the peer expects SMC-R, and is not among this end's peers");
      }
      in_.filled += *got;
      ended_ = *got == 0;
      readable_.notify_all();
      refuse_unread();
    } else {
      co_await socket_.ready(POLLIN);
    }
  }
}

Task<> TcpChannel::send() {
  while (!failure_ && !(shut_ && out_.empty())) {
    if (out_.empty()) {
      co_await changed_.wait();
    } else if (const std::optional<std::size_t> sent = socket_.send(out_.data())) {
      out_.freed += *sent;
      writable_.notify_all();
    } else {
      co_await socket_.ready(POLLOUT);
    }
  }
  if (failure_) co_return;
  socket_.shutdown_writing();
  while (!failure_ && !closing_) co_await changed_.wait();
  // No event says that the peer has acknowledged everything.
  while (!failure_ && !socket_.all_acknowledged())
    co_await worker_.sleep(std::chrono::milliseconds(1));
  if (failure_) co_return;
  delivered_ = true;
  socket_.finish();
  writable_.notify_all();
}

}  // namespace manaq::smcr
