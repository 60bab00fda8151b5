#include "verbs/cm/ucma_bridge.hpp"

#include <algorithm>
#include <memory>
#include <mutex>
#include <random>
#include <tuple>
#include <vector>

#include "base/log.hpp"
#include "verbs/memory.hpp"

namespace manaq::verbs {
namespace {

// Linux's CMA_CM_RESPONSE_TIMEOUT and CMA_MAX_CM_RETRIES.
constexpr cm::Options kLinuxTimeouts{.response_timeout = 20, .retries = 15};

std::unique_ptr<CmEvent> with_offer(std::unique_ptr<CmEvent> notice, const cm::Offer& offer) {
  notice->data = offer.private_data;
  const void* data = notice->data.empty() ? nullptr : notice->data.data();
  const auto bytes = static_cast<std::uint8_t>(notice->data.size());
  if (Id::of(notice->id).is_datagram()) {
    notice->param.ud = {data, bytes, {}, offer.qpn, offer.qkey};
  } else {
    notice->param.conn = {.private_data = data,
                          .private_data_len = bytes,
                          .responder_resources = offer.responder_resources,
                          .initiator_depth = offer.initiator_depth,
                          .flow_control = 0,
                          .retry_count = offer.retry_count,
                          .rnr_retry_count = offer.rnr_retry_count,
                          .srq = 0,
                          .qp_num = offer.qpn};
  }
  return notice;
}

}  // namespace

// One whose device is lost stays: a program may keep its context for ever, as with librdmacm.
UcmaBridge& UcmaBridge::open() {
  static std::mutex mutex;
  static auto* const kAll = new std::vector<UcmaBridge*>;
  const std::scoped_lock opening(mutex);
  if (!kAll->empty() && !kAll->back()->stack_.is_lost() &&
      !kAll->back()->stack_.tag().is_inherited())
    return *kAll->back();
  auto context = std::make_unique<Context>();
  ibv_pd* domain = context->make<Pd>();
  const std::scoped_lock lock(context->stack().shards().first());
  kAll->push_back(new UcmaBridge(context->stack(), &context->context, domain));
  std::ignore = context.release();
  return *kAll->back();
}

UcmaBridge::UcmaBridge(Stack& stack, ibv_context* verbs, ibv_pd* default_pd)
    : stack_(stack),
      verbs_(verbs),
      default_pd_(default_pd),
      manager_(stack.device(), shard_.context(), kLinuxTimeouts),
      last_port_(static_cast<std::uint16_t>(std::random_device{}())) {
  shard_.add(*this);
  shard_.wake();
}

void UcmaBridge::attach(Id& id, cm::Id handle) {
  id.handle = handle;
  ids_.emplace(handle, &id);
}

void UcmaBridge::release(Id& id) {
  const std::optional<cm::Id> handle = std::exchange(id.handle, std::nullopt);
  if (!handle) return;
  ids_.erase(*handle);
  if (id.step == Id::Step::listening) {
    if (const std::vector<Id*> heirs = listeners_beside(id); !heirs.empty())
      return attach(*heirs.front(), *handle);
  }
  manager_.release(*handle);
}

void UcmaBridge::detach(Id& id) {
  release(id);
  id.disarm();
  if (!std::exchange(id.holds_port, false)) return;
  const auto [first, end] = ports_.equal_range({id.ps, id.path.local.port});
  ports_.erase(std::find_if(first, end, [&](const auto& port) { return port.second == &id; }));
}

void UcmaBridge::request(Id& id) {
  // Its server may have started to listen since the address was resolved.
  if (id.is_for_this_machine) {
    aim(id);
    id.show_route();
  }
  attach(id, manager_.connect(id.path, id.own_offer));
}

// A client that is told to connect just before its server listens, as perftest's is, counts on the
// kernel being slow to send the request.
bool UcmaBridge::will_request_again(Id& id, const cm::Event& refusal) {
  using namespace std::chrono_literals;
  constexpr unsigned kMostRefusals = 6;  // 630 ms in all
  if (id.step != Id::Step::requesting || id.peer_offer) return false;
  if (refusal.reason != cm::Reason::no_listener || id.refusals == kMostRefusals ||
      (id.path.peer.address == id.path.local.address && !id.is_for_this_machine))
    return false;
  postponed_.set(id, std::chrono::steady_clock::now() + 10ms * (1U << id.refusals++));
  release(id);
  return true;
}

void UcmaBridge::note_hang_up(Id& id) {
  if (!std::exchange(id.has_hung_up, true) && id.is_disconnected) begin_time_wait(id);
}

// As in Linux, it lasts one ACK time-out, and begins only when the program has disconnected too.
// So one that knows nothing of TIMEWAIT_EXIT has that long to destroy the id.
void UcmaBridge::begin_time_wait(Id& id) {
  if (!id.handle || !id.peer_offer) return;
  std::uint8_t code = id.ack_timeout.value_or(manager_.attributes(*id.handle).timeout);
  if (code == 0) code = kPacketLifetime + 1;  // 0 is for ever
  postponed_.set(id, std::chrono::steady_clock::now() + std::chrono::nanoseconds(4096LL << code));
}

void UcmaBridge::on_timer(Id& id) {
  if (id.is_disconnected) return id.tell(id.notice(RDMA_CM_EVENT_TIMEWAIT_EXIT));
  if (const int number = number_on_error([&] { request(id); }); number != 0)
    id.tell(id.notice(RDMA_CM_EVENT_CONNECT_ERROR, -number));
}

std::optional<Time> UcmaBridge::attend() {
  const Time now = std::chrono::steady_clock::now();
  while (detail::TimerEntry* due = postponed_.take_due(now)) on_timer(static_cast<Id&>(*due));
  while (const std::optional<cm::Event> event = manager_.poll(now)) {
    if (event->type == cm::Event::Type::request) {
      // A listener that was destroyed a moment ago has left its requests to us.
      const auto listener = ids_.find(event->listener);
      if (listener == ids_.end() ||
          number_on_error([&] { on_request(*listener->second, *event); }) != 0)
        manager_.release(event->id);
    } else if (const auto found = ids_.find(event->id); found != ids_.end()) {
      on_event(*found->second, *event);
    }
  }
  const std::optional<Time> next = manager_.arm();
  if (postponed_.next_due() == Time::max()) return next;
  return std::min(postponed_.next_due(), next.value_or(Time::max()));
}

void UcmaBridge::on_request(const Id& first, const cm::Event& event) {
  Id* const found = listener_for(first, event);
  if (found == nullptr) {
    manager_.reject(event.id, {}, cm::Reason::no_listener);
    return manager_.release(event.id);
  }
  Id& listener = *found;
  auto id = std::make_unique<Id>(*this, listener.is_synchronous() ? nullptr : listener.channel,
                                 listener.context, listener.ps);
  id->step = Id::Step::requested;
  id->path.local = event.local;
  id->path.peer = event.peer;
  id->path.aliases = event.aliases;
  id->peer_offer = event.offer;
  id->ack_timeout = listener.ack_timeout;
  id->show_source();
  id->show_destination();
  id->show_route();
  std::unique_ptr<CmEvent> notice =
      with_offer(id->notice(RDMA_CM_EVENT_CONNECT_REQUEST), event.offer);
  notice->listen_id = &listener;
  if (id->is_datagram()) notice->param.ud.ah_attr = manager_.attributes(event.id).ah_attr;
  attach(*id.release(), event.id);
  listener.tell(std::move(notice));
}

void UcmaBridge::on_event(Id& id, const cm::Event& event) {
  using enum cm::Event::Type;
  if (id.step == Id::Step::resolving) return on_resolution(id, event);
  const auto tell = [&](rdma_cm_event_type type, int status = 0) {
    id.tell(with_offer(id.notice(type, status), event.offer));
  };
  if (event.type == no_route || event.type == timed_out || event.type == failed)
    log::warning("the connection with {} has failed: {}", event.peer.to_string(), event.cause);
  id.has_ended = event.type != reply && event.type != established;
  switch (event.type) {
    case request: break;
    case reply: id.peer_offer = event.offer; return tell(RDMA_CM_EVENT_CONNECT_RESPONSE);
    case established: {
      std::unique_ptr<CmEvent> notice =
          with_offer(id.notice(RDMA_CM_EVENT_ESTABLISHED), event.offer);
      if (id.is_datagram()) notice->param.ud.ah_attr = manager_.attributes(event.id).ah_attr;
      return id.tell(std::move(notice));
    }
    case rejected:
      if (will_request_again(id, event)) return;
      if (id.is_datagram()) return tell(RDMA_CM_EVENT_UNREACHABLE, -ECONNREFUSED);
      return tell(RDMA_CM_EVENT_REJECTED, static_cast<int>(event.reason));
    case no_route:
      if (event.reason != cm::Reason::none && !id.is_datagram())
        return tell(RDMA_CM_EVENT_REJECTED, static_cast<int>(event.reason));
      return tell(RDMA_CM_EVENT_UNREACHABLE, -EHOSTUNREACH);
    case timed_out: return tell(RDMA_CM_EVENT_UNREACHABLE, -ETIMEDOUT);
    case disconnected:
      id.is_disconnected = true;
      if (id.has_hung_up) begin_time_wait(id);
      return tell(RDMA_CM_EVENT_DISCONNECTED);
    case failed:
      if (id.step != Id::Step::listening) return tell(RDMA_CM_EVENT_DEVICE_REMOVAL);
      for (Id* each : listeners_beside(id)) each->tell(each->notice(RDMA_CM_EVENT_DEVICE_REMOVAL));
  }
}

// The first message to a process waits for the adapter's thread to make a ring.
void UcmaBridge::await_sent() {
  using namespace std::chrono;
  const Uncancellable uncancellable;
  const auto is_sending = [this] {
    const Session session(*this);
    std::ignore = attend();
    return manager_.sending();
  };
  for (const Time limit = steady_clock::now() + 1s; is_sending() && steady_clock::now() < limit;)
    std::this_thread::sleep_for(50us);
}

// Tells the peers, as the kernel does for a process that ends.
void UcmaBridge::leave() {
  using namespace std::chrono;
  for (const auto& [handle, id] : std::exchange(ids_, {})) manager_.release(handle);
  const Time limit = steady_clock::now() + 200ms;
  for (Time now = steady_clock::now(); manager_.busy() && now < limit; now = steady_clock::now()) {
    if (!manager_.poll(now)) std::this_thread::sleep_for(100us);
  }
}

}  // namespace manaq::verbs
