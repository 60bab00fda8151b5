// What the kernel says, the timers, and how a connection moves from state to state.
#include <algorithm>
#include <array>
#include <tuple>
#include <utility>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "cm/kernel/kernel_agent.hpp"
#include "cm/rules.hpp"
#include "driver/uverbs/abi.hpp"

namespace manaq::cm {
namespace {

// Users report of Azure that rdma_cm stalls under hundreds at once.
constexpr std::size_t kMostHandshakes = 32;
// Few enough that a flood cannot hold a poll.
constexpr unsigned kEventsPerPoll = 64;

}  // namespace

void KernelAgent::watch(const EventFd& stop) noexcept {
  std::array<pollfd, 2> watched{{{stop.get(), POLLIN, 0}, {news_.fd(), POLLIN, 0}}};
  while (!wait_for_any(watched, Duration::max()) || watched[0].revents == 0) {
    std::ignore = news_.wait({});
    has_news_ = true;
    context_->wakeup().signal();
  }
}

// A connection that has been released is gone once it is closed.
void KernelAgent::enter(Connection& connection, State state) {
  const Id id = connection.id;
  const State earlier = std::exchange(connection.state, state);
  queued_.erase(id);
  requesting_.erase(id);
  timers_.stop(id);
  // The kernel would try for 74 s.
  if (state == State::requesting || state == State::reply_sent || state == State::closing)
    timers_.start(id, answer_timeout_);
  if (state == State::requesting) requesting_.insert(id);

  if (const auto found = listeners_.find(connection.listener); found != listeners_.end()) {
    Listener& listener = found->second;
    listener.held.erase(id);
    if (state == State::request_received) listener.undecided.insert(id);
    if (state != State::request_received && listener.undecided.erase(id) != 0 &&
        !listener.held.empty())
      enter(connections_.at(*listener.held.begin()), State::request_received);
  }
  if (state == State::request_received) tell(connection, Event::Type::request);
  if (state != State::closed) return;
  if (earlier != State::closed) file_.destroy(connection.handle);
  if (connection.released) connections_.erase(id);
}

std::uint32_t KernelAgent::resolve_milliseconds() const noexcept {
  return static_cast<std::uint32_t>(device().routing().resolve_timeout().count());
}

void KernelAgent::start_handshakes() {
  while (!queued_.empty() && requesting_.size() < kMostHandshakes) {
    Connection& connection = connections_.at(*queued_.begin());
    enter(connection, State::requesting);
    if (const CmFile::Refusal refusal = file_.resolve_address(
            connection.handle, connection.local, connection.peer, resolve_milliseconds()))
      on_no_route(connection, *refusal);
  }
}

void KernelAgent::tell(Connection& connection, Event::Type type, std::string cause, Reason reason) {
  if (connection.released) return;
  events_.push_back({.type = type,
                     .id = connection.id,
                     .listener = connection.listener,
                     .local = connection.local,
                     .peer = connection.peer,
                     .offer = connection.theirs,
                     .reason = reason,
                     .cause = std::move(cause)});
  connection.theirs.private_data = std::vector<std::byte>();
}

void KernelAgent::end(Connection& connection, Event::Type type, std::string cause, Reason reason) {
  if (connection.state == State::request_held) connection.released = true;
  connection.overtaken = true;
  tell(connection, type, std::move(cause), reason);
  enter(connection, State::closed);
}

void KernelAgent::on_no_route(Connection& connection, std::errc why) {
  end(connection, Event::Type::no_route,
      fmt::format("there is no route to {}: {}", connection.peer.address.to_string(),
                  why == std::errc::timed_out
                      ? "it, or its gateway, did not answer the kernel's ARP or NDP"
                      : "the kernel says: " + std::make_error_code(why).message()));
}

Offer KernelAgent::within_limits(Offer offer) const noexcept {
  const Limits& limits = device().limits();
  offer.responder_resources = std::min(offer.responder_resources, limits.max_qp_rd_atom);
  offer.initiator_depth = std::min(offer.initiator_depth, limits.max_qp_init_rd_atom);
  return offer;
}

// A listener on every address hears of every RDMA device, and the kernel checks no MTU.
void KernelAgent::on_request(Id listener_id, CmFile::Event event) {
  const auto listener = listeners_.find(listener_id);
  const std::optional<CmFile::Ends> ends = file_.ends(event.handle);
  const std::optional<ibv_qp_attr> settled = file_.attributes(event.handle);
  const auto refuse = [&](std::string_view cause) {
    if (ends) log::warning("refused {}: {}", ends->peer.to_string(), cause);
    file_.destroy(event.handle);
  };
  if (listener == listeners_.end() || !ends || !settled) return file_.destroy(event.handle);
  if (ends->node_guid != node_guid_ || ends->port != driver::uverbs::kPort ||
      !device().routing().owns(ends->local.address))
    return refuse(ends->local.address.to_string() + " is not one of the device's addresses");
  if (const ibv_mtu most = device().limits().active_mtu; settled->path_mtu > most) {
    return refuse(fmt::format("it asks for a path MTU of {}, and the interface allows {}",
                              mtu_bytes(settled->path_mtu), mtu_bytes(most)));
  }
  // The kernel's backlog counts only what we have not read.
  Listener& port = listener->second;
  if (port.held.size() >= std::max(port.backlog, 1024U)) return refuse("the backlog is full");

  const Id id{++last_id_};
  Connection& connection =
      connections_
          .emplace(id, Connection{.id = id,
                                  .handle = event.handle,
                                  .state = State::request_held,
                                  .local = ends->local,
                                  .peer = ends->peer,
                                  .listener = listener_id,
                                  .theirs = within_limits(std::move(event.offer)),
                                  .settled = settled})
          .first->second;
  port.held.insert(id);
  if (port.undecided.size() < port.backlog) enter(connection, State::request_received);
}

void KernelAgent::on_reply(Connection& connection, Offer offer) {
  connection.settled = file_.attributes(connection.handle);
  if (!connection.settled)
    return end(connection, Event::Type::disconnected,
               connection.peer.to_string() + " has given up");
  connection.theirs = within_limits(std::move(offer));
  connection.theirs.retry_count = connection.own.retry_count;
  enter(connection, State::reply_received);
  tell(connection, Event::Type::reply);
}

void KernelAgent::on_event(CmFile::Event event) {
  if (event.type == CmFile::EventType::device_removal)
    return fail("the device is lost: " + std::string(driver::uverbs::kRemoved));
  if (const Id id = event.id; event.type == CmFile::EventType::request)
    return on_request(id, std::move(event));
  const auto found = connections_.find(event.id);
  if (found != connections_.end() && found->second.state != State::closed)
    on_event(found->second, std::move(event));
}

void KernelAgent::on_event(Connection& connection, CmFile::Event event) {
  using enum CmFile::EventType;
  // The steps of our own request count only while it waits for them.
  if (event.type <= reply && connection.state != State::requesting) return;
  if (connection.only_resolves && (event.type == route_resolved || event.type == reply)) return;
  CmFile::Refusal refusal;
  switch (event.type) {
    case address_resolved:
      if (connection.only_resolves) return end(connection, Event::Type::established);
      refusal = file_.resolve_route(connection.handle, resolve_milliseconds());
      break;
    case route_resolved: refusal = file_.connect(connection.handle, connection.own); break;
    case address_error:
    case route_error: refusal = static_cast<std::errc>(-std::int64_t{event.status}); break;
    case reply: return on_reply(connection, std::move(event.offer));
    case connect_error:
    case unreachable: return on_timer(connection);
    case rejected: {
      const auto reason = static_cast<Reason>(event.status);
      connection.theirs.private_data = std::move(event.offer.private_data);
      return end(connection, Event::Type::rejected,
                 describe_rejection(connection.peer, PortSpace::tcp, reason), reason);
    }
    case established:
      if (connection.state != State::reply_sent) return;
      enter(connection, State::established);
      return tell(connection, Event::Type::established);
    case disconnected:
      // A DREQ that overtakes the RTU: data may have come.
      if (connection.state == State::reply_sent) tell(connection, Event::Type::established);
      if (connection.state != State::closing) file_.disconnect(connection.handle);  // the DREP
      return end(connection, Event::Type::disconnected);
    default: return;
  }
  if (refusal) on_no_route(connection, *refusal);
}

void KernelAgent::on_timer(Connection& connection) {
  if (connection.state == State::closing) return end(connection, Event::Type::disconnected);
  end(connection, Event::Type::timed_out, connection.peer.to_string() + " does not answer");
}

void KernelAgent::fail(std::string cause) {
  failure_ = std::move(cause);
  for (auto& [id, listener] : listeners_) {
    file_.destroy(listener.handle);  // one on every address would outlive the device
    events_.push_back(
        {.type = Event::Type::failed, .id = id, .local = listener.local, .cause = failure_});
    for (const Id waiting : std::exchange(listener.held, {})) release(waiting);
  }
  for (auto next = connections_.begin(); next != connections_.end();) {
    Connection& connection = next++->second;
    if (connection.state != State::closed) end(connection, Event::Type::failed, failure_);
  }
}

std::optional<Event> KernelAgent::poll(Instant now) {
  now_ = now;
  if (failure_.empty() && device().health().lost()) fail(device().health().why_lost());
  if (has_news_.load(std::memory_order_relaxed) && has_news_.exchange(false)) {
    for (unsigned count = 1; failure_.empty(); ++count) {
      std::optional<CmFile::Event> event = file_.next_event();
      if (!event) break;
      on_event(std::move(*event));
      if (count < kEventsPerPoll) continue;
      has_news_ = true;
      break;
    }
  }
  while (const std::optional<Id> id = timers_.take_expired(now)) on_timer(connections_.at(*id));
  start_handshakes();

  while (!events_.empty()) {
    Event event = std::move(events_.front());
    events_.pop_front();
    if (listeners_.contains(event.id)) return event;
    const auto found = connections_.find(event.id);
    if (found == connections_.end() || found->second.released) continue;
    found->second.known = true;
    return event;
  }
  return std::nullopt;
}

std::optional<Instant> KernelAgent::arm() noexcept {
  if (!events_.empty()) return now_;
  if (!failure_.empty()) return std::nullopt;
  if (has_news_ || device().health().lost()) return now_;
  const Instant due = timers_.next(now_);
  return due != Instant::max() ? std::optional(due) : std::nullopt;
}

bool KernelAgent::busy() const noexcept { return timers_.size() != 0 || !queued_.empty(); }

Counters KernelAgent::counters() const {
  return {{"listeners", listeners_.size()},
          {"connections", connections_.size()},
          {"timers", timers_.size()}};
}

}  // namespace manaq::cm
