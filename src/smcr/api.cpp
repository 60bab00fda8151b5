// The public handles.
#include "base/addresses.hpp"
#include "manaq/smc.hpp"
#include "smcr/acceptor.hpp"
#include "smcr/channel.hpp"
#include "smcr/handshake.hpp"

namespace manaq::smc {
namespace {

Task<Stream> call(std::shared_ptr<smcr::Node> node, Endpoint peer, Instant deadline) {
  // The kernel would call loopback for "any", and both ends must name the same address.
  if (is_any(peer.address))
    peer.address = IpAddress::parse(peer.address.is_ipv4() ? "127.0.0.1" : "::1");
  // Bound first, because its port must be announced before the SYN leaves.
  const Endpoint any{peer.address.is_ipv4() ? IpAddress::from_ipv4({}) : IpAddress{}};
  smcr::Socket socket = smcr::Socket::bound(node->worker, any);
  const smcr::Announcement announcement(*node, socket.local(), peer);
  co_await socket.connect(peer, deadline);
  const smcr::Prospect prospect = announcement.of_server(socket);
  // Declared last, so that a failure resets the socket before the announcement goes.
  smcr::Handshake handshake(node, std::move(socket), deadline);
  std::shared_ptr<smcr::Channel> channel = co_await handshake.run(smcr::Role::client, prospect);
  co_return Stream(std::move(channel));
}

}  // namespace

Stream::~Stream() {
  if (channel_ != nullptr) channel_->release();
}

Task<std::size_t> Stream::read(std::span<std::byte> into, Instant deadline) {
  return channel_->read(into, deadline);
}

Task<std::span<const std::byte>> Stream::peek(std::size_t least, Instant deadline) {
  return channel_->peek(least, deadline);
}

void Stream::consume(std::size_t bytes) { channel_->consume(bytes); }

Task<> Stream::write(std::span<const std::byte> data, Instant deadline) {
  return channel_->write(data, deadline);
}

Task<std::span<std::byte>> Stream::reserve(Instant deadline) { return channel_->reserve(deadline); }

void Stream::commit(std::size_t bytes) { channel_->commit(bytes); }

Task<> Stream::flush(Instant deadline) { return channel_->flush(deadline); }

std::uint64_t Stream::written() const noexcept { return channel_->written(); }

void Stream::shutdown() { channel_->shutdown(); }

Task<> Stream::close(Instant deadline) { return channel_->close(deadline); }

Task<> Stream::linger(Instant deadline) { return channel_->linger(deadline); }

void Stream::abort() { channel_->abort(); }

const Transport& Stream::transport() const noexcept { return channel_->transport(); }

Listener::~Listener() {
  if (acceptor_ != nullptr) acceptor_->close();
}

Task<Stream> Listener::accept(Instant deadline) {
  return smcr::Acceptor::accept(acceptor_, deadline);
}

const Endpoint& Listener::local() const noexcept { return acceptor_->local(); }

Stack::Stack(Worker& worker, Options options)
    : node_(std::make_shared<smcr::Node>(worker, std::move(options))) {}

Stack::~Stack() { node_->close(); }

Listener Stack::listen(const Endpoint& local) {
  return Listener(smcr::Acceptor::start(node_, local));
}

Task<Stream> Stack::connect(Endpoint peer, Instant deadline) { return call(node_, peer, deadline); }

Counters Stack::counters() const { return node_->counters(); }

}  // namespace manaq::smc
