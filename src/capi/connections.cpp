// Listeners and connections. This does for a C program's queue pair what docs/cm.md asks of one.
#include <algorithm>
#include <cerrno>
#include <memory>
#include <utility>

#include "base/bytes.hpp"
#include "base/log.hpp"
#include "capi/calls.hpp"
#include "capi/handles.hpp"

struct manaq_listener {
  std::shared_ptr<manaq::capi::SharedContext> context;
  manaq::cm::Id id;
  std::uint16_t port;
};

struct manaq_cm_request {
  std::shared_ptr<manaq::capi::SharedDevice> shared_device;
  manaq::cm::Event event;
};

namespace manaq::capi {
namespace {

using Lock = CmThread::Lock;
using Type = cm::Event::Type;

constexpr std::uint32_t kUsualBacklog = 1024;
constexpr std::size_t kReplyBytes = sizeof manaq_cm_event::private_data;

// The manager knows the lower limits of the other messages.
std::vector<std::byte> private_data_from(const Call& call, const void* data, std::size_t bytes) {
  if (bytes == 0) return {};
  if (bytes > kReplyBytes)
    call.refuse(fmt::format("the private data has {} bytes, and no message holds as many", bytes));
  const std::byte* first = &call.given(static_cast<const std::byte*>(data), "private_data");
  return {first, first + bytes};
}

// `most` has the READ depths that the device or the request allows.
cm::Offer offer_from(const Call& call, const manaq_cm_options& given, const QueuePair& queues,
                     const cm::Offer& most) {
  const auto code = [&](int value, std::string_view name, std::uint8_t usual) {
    return call.option<std::uint8_t>(value, name).value_or(usual);
  };
  if (given.retry_cnt > 7 || given.rnr_retry > 7)
    call.refuse("`retry_cnt` and `rnr_retry` go up to 7");
  const cm::Offer usual;
  return {.qpn = queues.number(),
          .responder_resources =
              std::min(code(given.responder_resources, "responder_resources", UINT8_MAX),
                       most.responder_resources),
          .initiator_depth = std::min(code(given.initiator_depth, "initiator_depth", UINT8_MAX),
                                      most.initiator_depth),
          .retry_count = code(given.retry_cnt, "retry_cnt", usual.retry_count),
          .rnr_retry_count = code(given.rnr_retry, "rnr_retry", usual.rnr_retry_count),
          .ece = queues.ece(),
          .private_data = private_data_from(call, given.private_data, given.private_data_len)};
}

unsigned access_from(const Call& call, const manaq_cm_options& given) {
  return call.option<unsigned>(given.access, "access").value_or(ConnectOptions{}.access);
}

void require_unconnected(const Call& call, const manaq_qp* qp) {
  if (call.given(qp, "qp").queues.options().type != IBV_QPT_RC)
    call.refuse("the connection manager connects only RC queue pairs");
  if (qp->connection) call.refuse("the queue pair has a connection, until its MANAQ_CM_CLOSED");
  if (const ibv_qp_state state = qp->queues.state();
      state != IBV_QPS_RESET && state != IBV_QPS_INIT)
    call.refuse("the queue pair is not in INIT or RESET");
}

// Has the events of `id` come to `owner`. If that fails, the peer hears that it has ended.
template <class Owner>
void adopt(const Lock& manager, cm::Id id, Owner& owner) {
  try {
    owner.context->owners.emplace(id, &owner);
    manager.route(id, owner.context->events);
  } catch (...) {
    owner.context->owners.erase(id);
    manager.release(id);
    throw;
  }
}

cm::Reason reason_for(int error) noexcept {
  return error == -EOPNOTSUPP ? cm::Reason::option_unsupported : cm::Reason::no_resources;
}

CmThread& cm_thread_of(const manaq_qp& qp) { return qp.context->shared_device->cm_thread(); }

void flush(QueuePair& queues) noexcept {
  try {
    ibv_qp_attr attributes{};
    attributes.qp_state = IBV_QPS_ERR;
    if (queues.state() != IBV_QPS_RESET) queues.modify(attributes, IBV_QP_STATE);
  } catch (const std::exception& error) {
    log::debug("{}", error.what());  // a lost device flushes all by itself
  }
}

// The queue pair's commands are sent without the lock, so that other lcores do not wait for them.
void accept_on(const Call& call, const manaq_cm_request& request, manaq_qp* qp,
               const manaq_cm_options& given) {
  require_unconnected(call, qp);
  if (qp->context->shared_device != request.shared_device)
    call.refuse("the queue pair belongs to another device");
  const cm::Event& event = request.event;
  const unsigned access = access_from(call, given);
  cm::Offer offer = offer_from(call, given, qp->queues, event.offer);
  qp->queues.set_ece(event.offer.ece);
  offer.ece = qp->queues.ece();

  ibv_qp_attr attributes = Lock(cm_thread_of(*qp))->attributes(event.id);
  attributes.qp_access_flags &= access;
  attributes.max_dest_rd_atomic = offer.responder_resources;
  attributes.max_rd_atomic = offer.initiator_depth;
  attributes.min_rnr_timer =
      cm::min_rnr_timer_for(std::min(offer.rnr_retry_count, event.offer.rnr_retry_count));
  qp->queues.connect(attributes);

  try {
    const Lock manager(cm_thread_of(*qp));
    manager->accept(event.id, offer);
    adopt(manager, event.id, *qp);
  } catch (...) {
    flush(qp->queues);
    throw;
  }
  qp->connection = {event.id, given.user, access, event.local, event.peer};
}

void take_reply(manaq_qp& qp, const cm::Event& reply) {
  qp.queues.set_ece(reply.offer.ece);
  ibv_qp_attr attributes = Lock(cm_thread_of(qp))->attributes(reply.id);
  attributes.qp_access_flags &= qp.connection->access;
  qp.queues.connect(attributes);
  Lock(cm_thread_of(qp))->establish(reply.id);
}

int error_of(const cm::Event& event, const CmConnection& connection) noexcept {
  switch (event.type) {
    case Type::rejected: return -ECONNREFUSED;
    case Type::no_route: return -EHOSTUNREACH;
    case Type::timed_out: return -ETIMEDOUT;
    case Type::failed: return -ENODEV;
    default: break;
  }
  if (connection.is_established) return 0;
  return connection.is_released ? -ECANCELED : -ECONNRESET;
}

void fill(manaq_endpoint& to, const Endpoint& endpoint) {
  copy_text(endpoint.address.to_string(), to.address);
  to.port = endpoint.port;
}

void fill(manaq_cm_event& to, const cm::Event& event) {
  to = {};
  fill(to.local, event.local);
  fill(to.peer, event.peer);
  to.reject_reason = raw(event.reason);
  const std::span data = event.offer.private_data;
  to.private_data_len = static_cast<std::uint8_t>(std::min(data.size(), kReplyBytes));
  std::ranges::copy(data.first(to.private_data_len), reinterpret_cast<std::byte*>(to.private_data));
  copy_text(event.cause, to.cause);
}

bool report(manaq_listener& listener, cm::Event& event, manaq_cm_event& to) {
  fill(to, event);
  to.listener = &listener;
  if (event.type == Type::request) {
    to.type = MANAQ_CM_REQUEST;
    to.request = new manaq_cm_request{listener.context->shared_device, std::move(event)};
  } else {
    to.type = MANAQ_CM_LISTENER_FAILED;
    to.error = -ENODEV;
  }
  return true;
}

bool report(manaq_qp& qp, const cm::Event& event, manaq_cm_event& to) {
  CmConnection& connection = *qp.connection;
  const bool succeeds = event.type == Type::reply || event.type == Type::established;
  if (succeeds && connection.is_released) return false;
  fill(to, event);
  to.qp = &qp;
  to.user = connection.user;
  if (succeeds) {
    try {
      if (event.type == Type::reply) take_reply(qp, event);
      connection.is_established = true;
      to.type = MANAQ_CM_ESTABLISHED;
      return true;
    } catch (...) {
      const Failure failure = current_failure();
      to.error = failure.error;
      copy_text(failure.text, to.cause);
      Lock(cm_thread_of(qp)).reject_and_release(event.id, reason_for(failure.error));
    }
  } else {
    to.error = error_of(event, connection);
  }
  to.type = MANAQ_CM_CLOSED;
  flush(qp.queues);
  end_connection(qp);
  return true;
}

// Apart, so that a poll which finds nothing saves no registers.
[[gnu::noinline]] bool report_next(SharedContext& context, manaq_cm_event& to) noexcept {
  const Uncancellable uncancellable;
  while (std::optional<cm::Event> event = context.events.take()) {
    const auto found =
        context.owners.find(event->type == Type::request ? event->listener : event->id);
    if (found == context.owners.end()) continue;
    try {
      if (std::visit([&](auto* owner) { return report(*owner, *event, to); }, found->second))
        return true;
    } catch (const std::exception& error) {
      log::warning("a connection's event is lost: {}", error.what());
      if (event->type == Type::request) Lock(context.shared_device->cm_thread()).release(event->id);
    }
  }
  return false;
}

}  // namespace

void end_connection(manaq_qp& qp) noexcept {
  const Uncancellable uncancellable;
  const std::optional<CmConnection> connection = std::exchange(qp.connection, std::nullopt);
  if (!connection) return;
  qp.context->owners.erase(connection->id);
  Lock(cm_thread_of(qp)).release(connection->id);
}

}  // namespace manaq::capi

using manaq::capi::attempt;
using manaq::capi::Call;
using manaq::capi::CmThread;

int manaq_listen(manaq_context* context, const char* address, uint16_t port, uint32_t backlog,
                 manaq_listener** listener) {
  return attempt("listen", [&](const Call& call) {
    call.given(listener, "listener") = nullptr;
    auto made = std::make_unique<manaq_listener>(call.given(context, "context").shared);
    const manaq::Endpoint local{
        address != nullptr ? manaq::IpAddress::parse(address) : manaq::IpAddress{}, port};
    const CmThread::Lock manager(made->context->shared_device->cm_thread());
    made->id = manager->listen(local, manaq::cm::PortSpace::tcp,
                               backlog != 0 ? backlog : manaq::capi::kUsualBacklog);
    made->port = manager->local(made->id).port;
    manaq::capi::adopt(manager, made->id, *made);
    *listener = made.release();
  });
}

void manaq_listener_destroy(manaq_listener* listener) {
  const manaq::Uncancellable uncancellable;
  if (listener == nullptr) return;
  const std::unique_ptr<manaq_listener> owned(listener);
  manaq::capi::SharedContext& context = *listener->context;
  context.owners.erase(listener->id);
  const CmThread::Lock manager(context.shared_device->cm_thread());
  manager.release(listener->id);
  while (const std::optional<manaq::cm::Id> request = context.events.take_request_of(listener->id))
    manager.reject_and_release(*request, manaq::cm::Reason::no_listener);
}

uint16_t manaq_listener_port(const manaq_listener* listener) { return listener->port; }

int manaq_connect(manaq_qp* qp, const char* address, uint16_t port,
                  const manaq_cm_options* options) {
  return attempt("connect", [&](const Call& call) {
    manaq::capi::require_unconnected(call, qp);
    const manaq_cm_options given = manaq::capi::or_defaults(options);
    manaq::cm::Path path{.peer = {manaq::IpAddress::parse(call.text(address, "address")), port},
                         .mtu = call.path_mtu(given.path_mtu),
                         .pkey_index = given.pkey_index};
    path.ack_timeout = call.option<uint8_t>(given.timeout, "timeout").value_or(path.ack_timeout);
    const unsigned access = manaq::capi::access_from(call, given);
    const manaq::Limits& limits = qp->context->shared_device->device.limits();
    const manaq::cm::Offer offer =
        manaq::capi::offer_from(call, given, qp->queues,
                                {.responder_resources = limits.max_qp_rd_atom,
                                 .initiator_depth = limits.max_qp_init_rd_atom});

    const CmThread::Lock manager(manaq::capi::cm_thread_of(*qp));
    const manaq::cm::Id id = manager->connect(path, offer);
    const manaq::Endpoint local = manager->local(id);
    manaq::capi::adopt(manager, id, *qp);
    qp->connection = {id, given.user, access, local, path.peer};
  });
}

int manaq_accept(manaq_cm_request* request, manaq_qp* qp, const manaq_cm_options* options) {
  const manaq::Uncancellable uncancellable;
  const std::unique_ptr<manaq_cm_request> owned(request);
  const int error = attempt("accept a request", [&](const Call& call) {
    manaq::capi::accept_on(call, call.given(request, "request"), qp,
                           manaq::capi::or_defaults(options));
  });
  if (error != 0 && request != nullptr) {
    CmThread::Lock(request->shared_device->cm_thread())
        .reject_and_release(request->event.id, manaq::capi::reason_for(error));
  }
  return error;
}

int manaq_reject(manaq_cm_request* request, const void* private_data, size_t bytes) {
  const manaq::Uncancellable uncancellable;
  const std::unique_ptr<manaq_cm_request> owned(request);
  const int error = attempt("reject a request", [&](const Call& call) {
    CmThread::Lock(call.given(request, "request").shared_device->cm_thread())
        ->reject(request->event.id, manaq::capi::private_data_from(call, private_data, bytes));
  });
  if (request != nullptr)
    CmThread::Lock(request->shared_device->cm_thread()).release(request->event.id);
  return error;
}

void manaq_disconnect(manaq_qp* qp) {
  const manaq::Uncancellable uncancellable;
  if (qp == nullptr || !qp->connection || std::exchange(qp->connection->is_released, true)) return;
  const manaq::capi::CmConnection& connection = *qp->connection;
  manaq::capi::flush(qp->queues);
  CmThread::Lock(manaq::capi::cm_thread_of(*qp)).release(connection.id);
  try {
    qp->context->events.push({.type = manaq::cm::Event::Type::disconnected,
                              .id = connection.id,
                              .local = connection.local,
                              .peer = connection.peer,
                              .cause = "this end has disconnected"});
  } catch (const std::exception& error) {
    manaq::log::warning("a connection's event is lost: {}", error.what());
  }
}

bool manaq_cm_poll(manaq_context* context, manaq_cm_event* event) {
  return context->shared->events.any() && manaq::capi::report_next(*context->shared, *event);
}
