#include "smcr/acceptor.hpp"

#include <poll.h>

#include "base/log.hpp"
#include "smcr/handshake.hpp"

namespace manaq::smcr {
namespace {

// Streams that nobody has accepted yet. Each holds two rings; further callers wait in the kernel.
constexpr std::size_t kBacklog = 256;
constexpr Duration kPauseAfterFailure = std::chrono::seconds(1);

}  // namespace

std::shared_ptr<Acceptor> Acceptor::start(std::shared_ptr<Node> node, const Endpoint& local) {
  auto acceptor = std::make_shared<Acceptor>(std::move(node), local);
  acceptor->node_->worker.spawn(take_calls(acceptor));
  return acceptor;
}

Acceptor::Acceptor(std::shared_ptr<Node> node, const Endpoint& local)
    : node_(std::move(node)),
      socket_(Socket::bound(node_->worker, local)),
      announcement_(std::in_place, *node_, socket_.local()),
      changed_(node_->worker) {
  socket_.listen();
}

void Acceptor::close() {
  announcement_.reset();
  socket_.finish();
  ready_.clear();
  changed_.notify_all();
}

Task<> Acceptor::take_calls(std::shared_ptr<Acceptor> self) {
  Worker& worker = self->node_->worker;
  while (self->announcement_) {
    if (self->ready_.size() + self->greeting_ >= kBacklog) {
      co_await self->changed_.wait();
      continue;
    }
    try {
      if (std::optional<Socket> socket = self->socket_.accept()) {
        const Prospect prospect = self->announcement_->of_client(*socket);
        // A caller that has given up took its sign along, and its Proposal is no data.
        if (!socket->is_reset()) worker.spawn(greet(self, std::move(*socket), prospect));
      } else {
        co_await self->socket_.ready(POLLIN);
      }
      continue;
    } catch (const Error& error) {
      if (worker.stopping()) throw;
      log::warning("{}", error.what());
    }
    co_await self->changed_.wait(worker.now() + kPauseAfterFailure);
  }
}

Task<> Acceptor::greet(std::shared_ptr<Acceptor> self, Socket socket, Prospect prospect) {
  const Endpoint peer = socket.peer();
  Handshake handshake(self->node_, std::move(socket));
  ++self->greeting_;
  try {
    std::shared_ptr<Channel> channel = co_await handshake.run(Role::server, prospect);
    smc::Stream stream(std::move(channel));
    if (self->announcement_) self->ready_.push_back(std::move(stream));
  } catch (const Error& error) {
    if (error.code() != std::errc::operation_canceled)
      log::warning("the handshake with {} has failed: {}", peer.to_string(), error.what());
  }
  --self->greeting_;
  self->changed_.notify_all();
}

Task<smc::Stream> Acceptor::accept(std::shared_ptr<Acceptor> self, Instant deadline) {
  for (bool in_time = true; self->ready_.empty();
       in_time = co_await self->changed_.wait(deadline)) {
    if (in_time && self->announcement_) continue;
    throw Error(in_time ? std::errc::operation_canceled : std::errc::timed_out,
                {.action = "accept on " + self->local().to_string(),
                 .cause = in_time ? "the listener has closed" : "the deadline has passed"});
  }
  smc::Stream stream = std::move(self->ready_.front());
  self->ready_.pop_front();
  self->changed_.notify_all();
  co_return stream;
}

}  // namespace manaq::smcr
