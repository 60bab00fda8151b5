#include "nvmf/nbd/stream.hpp"

#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/uio.h>

#include <cerrno>
#include <utility>

namespace manaq::nbd {
namespace {

// Room for a deep queue of small writes.
constexpr std::size_t kBufferBytes = 160 << 10;
constexpr std::size_t kMessagesAtOnce = 128;

}  // namespace

Stream::Stream(Worker& worker, app::Descriptor socket)
    : socket_(std::move(socket)), changed_(worker), buffer_(kBufferBytes) {}

Task<> Stream::receive(std::span<std::byte> into) {
  const std::size_t some = std::min(into.size(), buffered_.size());
  std::ranges::copy(buffered_.first(some), into.begin());
  buffered_ = buffered_.subspan(some);
  wanted_ = into.subspan(some);
  try {
    while (!wanted_.empty() && can_receive_) co_await changed_.wait();
  } catch (const Error&) {
    close();  // the worker stops
  }
  if (!std::exchange(wanted_, {}).empty()) throw Ended();
}

Task<> Stream::skip(std::uint64_t bytes) {
  std::vector<std::byte> unused;
  for (; bytes != 0; bytes -= unused.size()) {
    unused.resize(std::min<std::uint64_t>(bytes, kBufferBytes));
    co_await receive(unused);
  }
}

void Stream::send(Bytes data) { queue({.data = std::move(data)}); }

void Stream::send(const Message& message) {
  const Bytes copy(message.bytes().size());
  std::ranges::copy(message.bytes(), copy.view().begin());
  send(copy);
}

void Stream::reply(std::uint64_t cookie, Errno error, Bytes data) {
  Outgoing outgoing{.header_bytes = kReplyBytes, .data = std::move(data)};
  put(put(put(outgoing.header.data(), kSimpleReplyMagic), error), cookie);
  queue(std::move(outgoing));
}

void Stream::queue(Outgoing outgoing) {
  if (!can_send_) return;
  unsent_cost_ += outgoing.cost();
  unsent_.push_back(std::move(outgoing));
}

void Stream::notice(std::uint32_t events) noexcept {
  has_hung_up_ |= (events & (EPOLLRDHUP | EPOLLHUP | EPOLLERR)) != 0;
  is_readable_ |= (events & EPOLLIN) != 0 || has_hung_up_;
  is_writable_ |= (events & (EPOLLOUT | EPOLLHUP | EPOLLERR)) != 0;
}

bool Stream::pump() {
  const bool has_sent = !unsent_.empty() && is_writable_ && pump_out();
  const bool has_received = !wanted_.empty() && is_readable_ && can_receive_ && pump_in();
  if (has_sent || has_received) changed_.notify_all();
  return has_sent || has_received;
}

// A long payload goes straight to its place, and what follows it into the buffer.
bool Stream::pump_in() {
  const std::array<iovec, 2> pieces{
      {{wanted_.data(), wanted_.size()}, {buffer_.data(), buffer_.size()}}};
  const ssize_t got = readv(socket_.get(), pieces.data(), pieces.size());
  if (got < 0 && errno == EAGAIN) return is_readable_ = false;
  if (got <= 0) {
    can_receive_ = false;
    return true;
  }
  const auto bytes = static_cast<std::size_t>(got);
  const std::size_t placed = std::min(bytes, wanted_.size());
  // A short read has emptied the socket, and saves the call that would say so.
  is_readable_ = has_hung_up_ || bytes == wanted_.size() + buffer_.size();
  wanted_ = wanted_.subspan(placed);
  buffered_ = std::span(buffer_).first(bytes - placed);
  return true;
}

bool Stream::pump_out() {
  std::array<iovec, 2 * kMessagesAtOnce> pieces;  // NOLINT(*-member-init): filled as far as used
  msghdr message{};
  message.msg_iov = pieces.data();
  std::size_t skipped = first_sent_;
  for (std::size_t i = 0; i < std::min(unsent_.size(), kMessagesAtOnce); ++i) {
    Outgoing& one = unsent_[i];
    for (std::span piece : {std::span(one.header).first(one.header_bytes), one.data.view()}) {
      const std::size_t sent = std::min(skipped, piece.size());
      skipped -= sent;
      piece = piece.subspan(sent);
      if (!piece.empty()) pieces[message.msg_iovlen++] = {piece.data(), piece.size()};
    }
  }
  const ssize_t sent = sendmsg(socket_.get(), &message, MSG_NOSIGNAL);
  if (sent < 0 && errno == EAGAIN) return is_writable_ = false;
  if (sent < 0) {
    stop_sending();  // what it has sent before is still carried out
    return true;
  }
  first_sent_ += static_cast<std::size_t>(sent);
  for (; !unsent_.empty(); unsent_.pop_front()) {
    const std::size_t bytes = unsent_.front().header_bytes + unsent_.front().data.size();
    if (first_sent_ < bytes) break;
    first_sent_ -= bytes;
    unsent_cost_ -= unsent_.front().cost();
  }
  return true;
}

void Stream::stop_sending() noexcept {
  can_send_ = false;
  unsent_.clear();
  unsent_cost_ = 0;
}

void Stream::close() noexcept {
  stop_sending();
  can_receive_ = false;
  buffered_ = {};
  shutdown(socket_.get(), SHUT_RDWR);
  changed_.notify_all();
}

}  // namespace manaq::nbd
