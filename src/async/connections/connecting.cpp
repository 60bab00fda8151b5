// The workers' connections: their queue pairs, and what the connection manager says of them.
#include <algorithm>
#include <type_traits>
#include <utility>
#include <vector>

#include "async/connections/listen_queue.hpp"
#include "base/fail.hpp"
#include "base/log.hpp"
#include "base/scope_exit.hpp"
#include "manaq/worker.hpp"

namespace manaq {
namespace cm {
namespace {

using async::AsyncQp;

// Callers write these inside co_await, where g++ 12.2 destroys an aggregate's members twice.
static_assert(std::is_trivially_destructible_v<ConnectionOptions> &&
              std::is_trivially_destructible_v<Endpoint>);

// A caller's options, with a copy of what they point at.
struct Terms {
  Terms(const ConnectionOptions& given, std::size_t most_bytes)
      : options(given),
        private_data(given.private_data.begin(), given.private_data.end()),
        full_bytes(most_bytes) {
    const bool has_inbox = given.inbox.message_bytes != 0;
    require_fit(given.private_data, most_bytes - (has_inbox ? async::CreditSource::kBytes : 0));
  }

  static void require_fit(std::span<const std::byte> data, std::size_t most_bytes) {
    if (data.size() <= most_bytes) return;
    fail_invalid({.action = fmt::format("send {} bytes of private data", data.size()),
                  .cause = fmt::format("this message holds {}", most_bytes)});
  }

  [[nodiscard]] Offer offer(const AsyncQp& queues, std::uint8_t most_reads_in,
                            std::uint8_t most_reads_out) const {
    Offer made{.qpn = queues.number(),
               .responder_resources =
                   std::min(options.responder_resources.value_or(most_reads_in), most_reads_in),
               .initiator_depth =
                   std::min(options.initiator_depth.value_or(most_reads_out), most_reads_out),
               .retry_count = options.retry_cnt,
               .rnr_retry_count = options.rnr_retry,
               .ece = queues.ece(),
               .private_data = private_data};
    const bool can_be_read =
        made.responder_resources != 0 && (options.access & IBV_ACCESS_REMOTE_READ) != 0;
    if (queues.has_inbox() && can_be_read) queues.inbox().source().put_into(made, full_bytes);
    return made;
  }

  ConnectionOptions options;
  std::vector<std::byte> private_data;
  std::size_t full_bytes;
};

constexpr std::size_t kRequestBytes = 56;
constexpr std::size_t kReplyBytes = 196;
constexpr std::size_t kRejectionBytes = 148;

// Throws Error, and tells the peer, if this end requires what the peer lacks.
void negotiate(AsyncQp& queues, CmConnection& cm_connection, const Offer& theirs) {
  try {
    queues.set_ece(theirs.ece);
  } catch (const Error&) {
    cm_connection.disconnect(Reason::option_unsupported);
    throw;
  }
}

Task<> join(AsyncQp& queues, CmEvent& news, const Terms& terms) {
  news.attributes.qp_access_flags &= terms.options.access;
  news.attributes.min_rnr_timer =
      min_rnr_timer_for(std::min(terms.options.rnr_retry, news.event.offer.rnr_retry_count));
  // Only a peer that keeps to no credits finds an inbox full, and must not storm it.
  constexpr std::uint8_t kRnrTimerOfInbox = 12;  // 0.64 ms
  if (queues.has_inbox() && news.attributes.min_rnr_timer == min_rnr_timer_for(7))
    news.attributes.min_rnr_timer = kRnrTimerOfInbox;
  queues.ends = {news.event.local, news.event.peer, std::move(news.event.offer.private_data)};
  const std::function<void(QueuePair&)> commands = [&](QueuePair& qp) {
    qp.connect(news.attributes);
  };
  co_await queues.configure(commands);
  if (news.credits && news.attributes.max_rd_atomic != 0) queues.keep_to(*news.credits);
  queues.keep_alive(terms.options.keep_alive);
}

Task<Connection> connect_once(async::Reactor& reactor, const Endpoint& peer, const Terms& terms,
                              Instant deadline) {
  const ConnectionOptions& options = terms.options;
  const std::shared_ptr<AsyncQp> queues =
      co_await AsyncQp::create(reactor, options.queues, options.inbox);
  Connection connection(queues);
  const auto cm_connection = std::make_shared<CmConnection>(reactor.reactor_pool(), &reactor);
  cm_connection->tie(queues);

  const Limits& limits = reactor.device().limits();
  const Offer offer = terms.offer(*queues, limits.max_qp_rd_atom, limits.max_qp_init_rd_atom);
  const Path path{.peer = peer,
                  .mtu = options.path_mtu,
                  .ack_timeout = options.ack_timeout,
                  .pkey_index = options.pkey_index};
  CmEvent reply = co_await cm_connection->connect(reactor, path, offer, deadline);
  negotiate(*queues, *cm_connection, reply.event.offer);
  co_await join(*queues, reply, terms);
  queues->allow_sends();
  reactor.after_doorbells([cm_connection] { cm_connection->establish(); });
  co_return connection;
}

// Linux does not end a stale connection that never got its RTU, so the manager's own repeats can
// all fail. The next QP has another number.
Task<Connection> connect(async::Reactor& reactor, Endpoint peer, Terms terms) {
  constexpr int kAttempts = 4;
  const Instant deadline = later(reactor.now(), terms.options.timeout);
  for (int attempt = 1;; ++attempt) {
    try {
      co_return co_await connect_once(reactor, peer, terms, deadline);
    } catch (const Rejection& rejection) {
      if (rejection.reason() != Reason::stale_connection || attempt == kAttempts) throw;
    }
  }
}

Task<Connection> accept(async::Reactor& reactor, std::unique_ptr<Incoming> request, Terms terms) {
  const std::shared_ptr<CmConnection> cm_connection = std::move(request->cm_connection);
  std::shared_ptr<AsyncQp> queues;
  try {
    queues = co_await AsyncQp::create(reactor, terms.options.queues, terms.options.inbox);
  } catch (...) {
    cm_connection->disconnect(Reason::no_resources);
    throw;
  }
  Connection connection(queues);
  cm_connection->tie(queues);

  CmEvent& news = request->news;
  negotiate(*queues, *cm_connection, news.event.offer);
  const Offer offer =
      terms.offer(*queues, news.event.offer.responder_resources, news.event.offer.initiator_depth);
  news.attributes.max_dest_rd_atomic = offer.responder_resources;
  news.attributes.max_rd_atomic = offer.initiator_depth;
  co_await join(*queues, news, terms);
  queues->on_early_message = [cm_connection] { cm_connection->establish(); };
  reactor.after_doorbells(
      [cm_connection, &reactor, offer] { cm_connection->answer(reactor, offer); });
  co_return connection;
}

// Whether the next peer would fare no better.
bool is_own_fault(const Error& error, const Worker& worker, const QueuePairOptions& queues) {
  if (error.code() == std::errc::operation_not_supported)
    return queues.out_of_order != Want::required || !worker.device().limits().out_of_order;
  return error.code() == std::errc::operation_canceled ||
         error.code() == std::errc::invalid_argument;
}

// A peer that cannot be served has been told so, and is no reason to stop serving the others.
Task<Connection> accept_next(std::shared_ptr<ListenQueue> listen_queue, Terms terms) {
  terms.options.private_data = terms.private_data;
  for (;;) {
    ConnectionRequest request = co_await ListenQueue::next_request(listen_queue);
    Worker& worker = listen_queue->reactor().worker();
    const Endpoint peer = request.peer();
    try {
      co_return co_await request.accept(worker, terms.options);
    } catch (const Error& error) {
      if (is_own_fault(error, worker, terms.options.queues)) throw;
      log::warning("refused {}: {}", peer.to_string(), error.what());
    }
  }
}

Task<std::uint16_t> publish(std::shared_ptr<AsyncQp> queues, std::uint16_t port) {
  if (!queues->is_open()) {
    throw Error(std::errc::connection_reset, {.action = "publish a datagram socket",
                                              .cause = "it has closed: " + queues->why_closed()});
  }
  const std::shared_ptr<ListenQueue> listen_queue = ListenQueue::open(
      queues->reactor(), {.local = {.port = port},
                          .published = Offer{.qpn = queues->number(), .qkey = queues->qkey()}});
  queues->on_stopped = [listen_queue, earlier = std::move(queues->on_stopped)] {
    listen_queue->close("its socket has closed");
    if (earlier) earlier();
  };
  const Endpoint local = co_await ListenQueue::local(listen_queue);
  co_return local.port;
}

const Incoming& unanswered(const std::unique_ptr<Incoming>& incoming) {
  if (incoming != nullptr) return *incoming;
  fail_invalid({.action = "use a connection request", .cause = "it has been answered"});
}

}  // namespace
}  // namespace cm

Task<Connection> Worker::connect(const Endpoint& peer, const ConnectionOptions& options) {
  return cm::connect(reactor_, peer, {options, cm::kRequestBytes});
}

Listener Worker::listen(const Endpoint& local, std::uint32_t backlog) {
  return Listener(cm::ListenQueue::open(reactor_, {.local = local, .backlog = backlog}));
}

Task<Recipient> Worker::look_up(Endpoint peer, Duration timeout) {
  const auto cm_connection = std::make_shared<cm::CmConnection>(reactor_.reactor_pool(), &reactor_);
  const ScopeExit asking([&] { cm_connection->disconnect(); });
  const cm::Path path{.peer = peer, .space = cm::PortSpace::udp};
  const cm::Offer question;
  const cm::CmEvent answer =
      co_await cm_connection->connect(reactor_, path, question, later(now(), timeout));
  co_return co_await recipient(peer.address, answer.event.offer.qpn, answer.event.offer.qkey);
}

Task<std::uint16_t> DatagramSocket::publish(std::uint16_t port) {
  return cm::publish(object_of(*this), port);
}

ConnectionRequest::ConnectionRequest(std::unique_ptr<cm::Incoming> incoming) noexcept
    : incoming_(std::move(incoming)) {}
ConnectionRequest::ConnectionRequest(ConnectionRequest&&) noexcept = default;
ConnectionRequest& ConnectionRequest::operator=(ConnectionRequest&&) noexcept = default;
ConnectionRequest::~ConnectionRequest() = default;

const Endpoint& ConnectionRequest::local() const {
  return cm::unanswered(incoming_).news.event.local;
}

const Endpoint& ConnectionRequest::peer() const {
  return cm::unanswered(incoming_).news.event.peer;
}

ibv_mtu ConnectionRequest::path_mtu() const {
  return cm::unanswered(incoming_).news.attributes.path_mtu;
}

std::span<const std::byte> ConnectionRequest::private_data() const {
  return cm::unanswered(incoming_).news.event.offer.private_data;
}

Task<Connection> ConnectionRequest::accept(Worker& worker, const ConnectionOptions& options) {
  cm::unanswered(incoming_);
  cm::Terms terms(options, cm::kReplyBytes);
  return cm::accept(reactor_of(worker), std::move(incoming_), std::move(terms));
}

void ConnectionRequest::reject(std::span<const std::byte> private_data) {
  cm::Terms::require_fit(private_data, cm::kRejectionBytes);
  cm::unanswered(incoming_).cm_connection->disconnect(cm::Reason::consumer,
                                                      {private_data.begin(), private_data.end()});
  incoming_->cm_connection.reset();
  incoming_.reset();
}

Listener& Listener::operator=(Listener&& other) noexcept {
  if (this != &other) close();
  listen_queue_ = std::move(other.listen_queue_);
  return *this;
}

Task<Connection> Listener::accept(const ConnectionOptions& options) {
  return cm::accept_next(listen_queue_, {options, cm::kReplyBytes});
}

Task<ConnectionRequest> Listener::next_request() {
  return cm::ListenQueue::next_request(listen_queue_);
}

Task<Endpoint> Listener::local() { return cm::ListenQueue::local(listen_queue_); }

void Listener::close() noexcept {
  if (listen_queue_ != nullptr) listen_queue_->close("the listener has been closed");
}

}  // namespace manaq
