// Messages that wait for an answer: their way, their pace and their retries. And how all ends.
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "cm/agent.hpp"

namespace manaq::cm {
namespace {

// Three full windows and their answers fit in a receive queue.
constexpr unsigned kWindow = 128;
// By then a message has left the peer's receive queue, even if its program has not answered.
constexpr Duration kLongestInWindow = std::chrono::milliseconds(50);

constexpr std::size_t kMostTimeWaits = 16384;
constexpr Duration kLongestTimeWait = std::chrono::seconds(70);

// The measurement runs on another thread, so a request looks for its result.
constexpr Duration kLookForMtuEvery = std::chrono::microseconds(200);
// The pause after a stale rejection doubles from this: half a second in all.
constexpr Duration kFirstStalePause = std::chrono::milliseconds(2);
constexpr std::uint8_t kMostStaleRejections = 8;

Duration wait_in_window(const Connection& connection) noexcept {
  return std::min(kLongestInWindow, connection.timeout);
}

}  // namespace

void Agent::route(Connection& connection) {
  finder_.find(connection.mad_path.path, [this, id = connection.id](std::optional<MacAddress> mac) {
    Connection* waiting = find(id);
    if (waiting != nullptr && waiting->state == State::routing) on_route(*waiting, mac);
  });
}

// A request is told only now, so that connecting its queue pair does not wait for the peer either.
void Agent::on_route(Connection& connection, std::optional<MacAddress> mac) {
  if (!mac) {
    const IpAddress& peer = connection.peer.endpoint.address;
    if (!connection.active && !connection.only_resolves) ++stats_.drop_no_route;
    interrupt(connection, Event::Type::no_route,
              fmt::format("there is no route to {}: {}", peer.to_string(),
                          device_->routing().why_unreachable(peer).cause));
    return end_time_wait(connection);
  }
  if (connection.only_resolves) {
    tell(connection, Event::Type::established);
    return end_time_wait(connection);
  }
  connection.mad_path.path.destination_mac = *mac;
  connection.process = process_of(connection);
  if (connection.active) return request(connection);
  if (local_link_ != nullptr && !shares_addresses() &&
      connection.process == bus::LocalLink::PeerId::none &&
      !device_->routing().owns(connection.peer.endpoint.address))
    return on_route(connection, std::nullopt);  // it has ended since it asked
  enter(connection, State::request_received);
  tell(connection, Event::Type::request);
}

void Agent::request(Connection& connection) {
  driver::Resolver* const resolver = device_->routing().resolver();
  if (connection.may_lower_mtu && resolver != nullptr) {
    const std::optional<ibv_mtu> most = resolver->path_mtu(connection.mad_path.path);
    if (!most) return timers_.start(connection.id, kLookForMtuEvery);
    connection.mtu = std::min(connection.mtu, *most);
  }
  connection.transaction = wire::Transaction{raw(connection.own.id)};
  begin_exchange(connection, State::request_sent, request_of(connection, options_));
}

// Two rejections are no verdict on a request. A smaller MTU may do. And whoever finds a connection
// stale ends it, which frees its queue pair's number once the DREQ is answered.
bool Agent::requests_again(Connection& connection, Reason reason) {
  if (connection.state != State::request_sent) return false;
  Duration pause{};
  if (reason == Reason::bad_mtu && connection.may_lower_mtu && connection.mtu > IBV_MTU_256) {
    connection.mtu = static_cast<ibv_mtu>(connection.mtu - 1);
  } else if (reason == Reason::stale_connection &&
             connection.stale_rejections < kMostStaleRejections) {
    pause = kFirstStalePause * (1 << connection.stale_rejections++);
  } else {
    return false;
  }
  // With a new ID, late answers to the old request match nothing.
  renew_comm_id(connection);
  end_exchange(connection);
  enter(connection, State::routing);
  connection.peer = {.endpoint = connection.peer.endpoint};
  connection.peer_has_spoken = false;
  timers_.start(connection.id, pause);
  return true;
}

void Agent::begin_exchange(Connection& connection, State state, const wire::Mad& message) {
  end_exchange(connection);
  enter(connection, state);
  connection.message = message;
  connection.extension = {};
  connection.transmissions = 0;
  Window& window = window_of(state);
  connection.place = window.queue.insert(window.queue.end(), connection.id);
  connection.window = &window;
}

void Agent::end_exchange(Connection& connection) noexcept {
  connection.leave_window();
  timers_.stop(connection.id);
  connection.message.reset();
}

Window& Agent::window_of(State state) noexcept {
  if (state == State::request_sent) return request_window_;
  return state == State::reply_sent ? reply_window_ : closing_window_;
}

// Ends every call and poll that has changed anything.
void Agent::flush() {
  if (!failure_.empty()) return;
  for (Window* window : {&closing_window_, &reply_window_, &request_window_}) {
    while (!window->queue.empty() && window->on_their_way < kWindow) {
      Connection& connection = *find(window->queue.front());
      window->queue.pop_front();
      connection.place.reset();
      ++window->on_their_way;
      timers_.start(connection.id, wait_in_window(connection));
      transmit(connection);
    }
  }
  mads_.flush();
  next_work_ = std::min(timers_.next(now_), finder_.next(now_));
}

// A queue pair's number may be used again while the peer still has its last connection, and would
// call the new one stale. So that one's DREQ goes instead, until it is answered or half the tries
// are spent.
void Agent::transmit(Connection& connection) {
  const bool patient = 2 * connection.transmissions++ < connection.retries;
  const auto earlier = closing_qps_.find(own_qp(connection));
  const Connection* sender = &connection;
  if (earlier != closing_qps_.end() && patient && connection.state != State::closing &&
      !connection.is_lookup()) {
    Connection& predecessor = *find(earlier->second);
    predecessor.successor = connection.id;
    sender = &predecessor;
  }
  if (sender->message) mads_.send(sender->mad_path, *sender->message);
}

void Agent::on_timer(Connection& connection) {
  if (connection.state == State::routing) return request(connection);
  if (connection.state == State::time_wait) return end_time_wait(connection);
  if (connection.window != nullptr) {
    connection.leave_window();
    return timers_.start(connection.id, connection.timeout - wait_in_window(connection));
  }
  if (connection.transmissions > connection.retries) return give_up(connection);
  ++stats_.retries;
  timers_.start(connection.id, std::max(connection.timeout, connection.extension));
  transmit(connection);
}

// Linux: cm_process_send_error, in cm.c.
void Agent::give_up(Connection& connection) {
  const std::string peer = connection.peer.endpoint.to_string();
  if (connection.state == State::closing) {
    interrupt(connection, Event::Type::disconnected, peer + " did not confirm the disconnect");
    return finish(connection);
  }
  interrupt(connection, Event::Type::timed_out,
            fmt::format("timed out: {} {} the {}, which was sent {} times", peer,
                        connection.extension != Duration{} ? "did not decide on" : "did not answer",
                        connection.active ? "request" : "reply", connection.transmissions));
  if (connection.is_lookup()) return finish(connection);
  finish(connection, rejection_of(connection, Reason::timeout));
}

// Ends it from this side, with whatever the peer needs to hear. Linux: cm_destroy_id.
void Agent::abandon(Connection& connection, Reason reason) {
  const bool sent = connection.transmissions != 0;
  switch (connection.state) {
    case State::routing: return finish(connection);
    case State::request_sent:
      if (!sent || connection.is_lookup()) return finish(connection);
      return finish(connection, rejection_of(connection, Reason::timeout));
    case State::request_received:
    case State::reply_received: return finish(connection, rejection_of(connection, reason));
    case State::reply_sent:
      if (!sent) return finish(connection, rejection_of(connection, reason));
      [[fallthrough]];  // the peer may be established, and only a DREQ is sent until it is answered
    case State::established:
      begin_exchange(connection, State::closing, dreq_of(connection));
      closing_qps_[own_qp(connection)] = connection.id;
      return;
    case State::closing:
    case State::time_wait:
    case State::closed: return;
  }
}

// Time-wait keeps a late duplicate from being taken for a new request. A last word may be lost, so
// it is kept for as long as the peer asks again. Linux: cm_enter_timewait.
void Agent::finish(Connection& connection, const std::optional<wire::Mad>& last_word) {
  end_exchange(connection);
  enter(connection, State::time_wait);
  connection.message = last_word;
  if (last_word) mads_.send(connection.mad_path, *last_word);
  connection.place = time_waits_.insert(time_waits_.end(), connection.id);
  const Duration retrying = std::max(connection.timeout, connection.extension);
  timers_.start(connection.id,
                std::min(last_word ? (connection.retries + 1) * retrying : connection.timeout,
                         kLongestTimeWait));
  if (time_waits_.size() > kMostTimeWaits) end_time_wait(*find(time_waits_.front()));

  const Connection* successor = find(connection.successor);
  if (successor != nullptr && successor->message && !successor->is_over())
    mads_.send(successor->mad_path, *successor->message);
}

// Tells of the end, once. A request that the program has not seen just goes.
void Agent::interrupt(Connection& connection, Event::Type type, std::string cause, Reason reason) {
  if (!connection.known) connection.released = true;
  if (!std::exchange(connection.overtaken, true)) tell(connection, type, std::move(cause), reason);
}

// Also for a connection that needs no time-wait.
void Agent::end_time_wait(Connection& connection) noexcept {
  if (const auto place = std::exchange(connection.place, {})) time_waits_.erase(*place);
  timers_.stop(connection.id);
  enter(connection, State::closed);
  forget_if_done(connection);
}

}  // namespace manaq::cm
