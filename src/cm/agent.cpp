#include "cm/agent.hpp"

#include <algorithm>
#include <utility>

#include "base/addresses.hpp"
#include "driver/objects/context.hpp"

namespace manaq::cm {
namespace {

// Enough to empty the receive queue, and few enough that a flood cannot hold a poll.
constexpr unsigned kBatchesPerPoll = 48;
constexpr unsigned kProcessShift = 24;

}  // namespace

Agent::Agent(const Device& device, const Context& context, const Options& options)
    : device_(driver_of(device)),
      local_link_(device_->control().local_link()),
      options_(checked(options)),
      guid_(std::bit_cast<wire::Big<wire::Guid>>(guid_of(device.mac(), device.addresses().front()))
                .get()),
      mads_(device, context, stats_),
      finder_(device_->routing()) {
  if (local_link_ == nullptr) return;
  // The queue pair keeps the context.
  departures_ = local_link_->watch_departures([this, &wakeup = object_of(context)->wakeup()] {
    peer_has_left_ = true;
    wakeup.signal();
  });
}

void Agent::renew_comm_id(Connection& connection) {
  wire::CommId id{};
  while (id == wire::CommId{} || comm_ids_.contains(id)) {
    std::uint32_t number = ++last_comm_id_;
    if (shares_addresses())
      number = std::uint32_t{local_link_->own_number()} << kProcessShift |
               number % (1U << kProcessShift);
    id = wire::CommId{number};
  }
  comm_ids_.emplace(id, &connection);
  comm_ids_.erase(std::exchange(connection.own.id, id));
}

Connection& Agent::add(Connection connection) {
  const Id id = connection.id = next_id();
  connection.own.guid = guid_;
  connection.own.psn = Psn(static_cast<std::uint32_t>(random_()));
  Connection& added = connections_.emplace(id, std::move(connection)).first->second;
  ++in_state_[raw(added.state)];
  renew_comm_id(added);
  return added;
}

Connection* Agent::find(wire::CommId id) noexcept {
  const auto found = comm_ids_.find(id);
  return found != comm_ids_.end() ? found->second : nullptr;
}

Connection* Agent::find(Id id) noexcept {
  const auto found = connections_.find(id);
  return found != connections_.end() ? &found->second : nullptr;
}

// Also takes the connection out of each index that is not for its new state.
void Agent::enter(Connection& connection, State state) noexcept {
  const auto drop = [&](auto& index, const auto& key) {
    const auto found = index.find(key);
    if (found != index.end() && found->second == connection.id) index.erase(found);
  };
  if (Listener* listener = ports_.find(connection.listener); listener != nullptr) {
    if (state != State::request_received) listener->undecided.erase(connection.id);
  }
  if (state >= State::closing) drop(peer_qps_, peer_qp(connection));
  if (connection.state == State::closing) drop(closing_qps_, own_qp(connection));
  if (state >= State::time_wait && !connection.is_over() && connection.active)
    ports_.give_back(connection.space, connection.own.endpoint.port);
  if (state == State::closed) drop(requests_, request_key(connection));
  --in_state_[raw(std::exchange(connection.state, state))];
  ++in_state_[raw(state)];
}

void Agent::forget_if_done(Connection& connection) noexcept {
  if (!connection.released || connection.state != State::closed) return;
  --in_state_[raw(State::closed)];
  comm_ids_.erase(connection.own.id);
  connections_.erase(Id{connection.id});
}

void Agent::tell(Connection& connection, Event::Type type, std::string cause, Reason reason) {
  if (connection.released) return;
  events_.push_back({.type = type,
                     .id = connection.id,
                     .listener = connection.listener,
                     .local = connection.own.endpoint,
                     .peer = connection.peer.endpoint,
                     .offer = connection.peer.offer,
                     .reason = reason,
                     .cause = std::move(cause),
                     .aliases = connection.aliases});
  connection.peer.offer.private_data = std::vector<std::byte>();
}

std::optional<Event> Agent::take_event() {
  while (!events_.empty()) {
    Event event = std::move(events_.front());
    events_.pop_front();
    if (ports_.find(event.id) != nullptr) return event;
    if (Connection* connection = find(event.id); connection != nullptr && !connection->released) {
      connection->known = true;
      return event;
    }
  }
  return std::nullopt;
}

std::optional<Event> Agent::poll(Instant now) {
  now_ = now;
  if (failure_.empty()) {
    // A peer's last messages come first.
    const bool has_orphans = peer_has_left_ && peer_has_left_.exchange(false);
    const bool has_mail = mads_.receive(arrivals_);
    if (has_mail || now >= next_work_ || is_broken()) [[unlikely]]
      work(has_mail);
    if (has_orphans && failure_.empty()) [[unlikely]]
      end_orphans();
  }
  if (events_.empty()) return std::nullopt;
  return take_event();
}

// Answers come before timers, which are all late after a pause of the program's.
[[gnu::noinline]] void Agent::work(bool has_mail) {
  for (unsigned batches = 1; has_mail; ++batches) {
    for (const AddressedMad& received : std::exchange(arrivals_, {})) receive(received);
    has_mail = batches < kBatchesPerPoll && mads_.receive(arrivals_);
  }
  finder_.run(now_);
  while (const std::optional<Id> id = timers_.take_expired(now_)) on_timer(*find(*id));
  flush();
  if (is_broken()) fail();
}

bool Agent::is_broken() const noexcept {
  return device_->health().lost() || !mads_.failure().empty();
}

void Agent::fail() {
  failure_ = device_->health().lost() ? device_->health().why_lost() : mads_.failure();
  for (const auto& [id, listener] : ports_.listeners()) {
    events_.push_back(
        {.type = Event::Type::failed, .id = id, .local = listener.local, .cause = failure_});
  }
  for (auto next = connections_.begin(); next != connections_.end();) {
    Connection& connection = next++->second;
    if (!connection.is_over()) {
      interrupt(connection, Event::Type::failed, failure_);
      end_exchange(connection);
    }
    end_time_wait(connection);
  }
}

bus::LocalLink::PeerId Agent::process_of(const Connection& connection) const noexcept {
  const bool is_own = device_->routing().owns(connection.peer.endpoint.address);
  if (shares_addresses() && is_own)
    return local_link_->peer_numbered(
        static_cast<std::uint8_t>(raw(connection.peer.id) >> kProcessShift));
  if (local_link_ == nullptr || shares_addresses() || is_own) return {};
  return local_link_->peer_at(connection.mad_path.path.destination_mac);
}

// A process that is killed says nothing, and has no kernel to speak for it.
[[gnu::noinline]] void Agent::end_orphans() {
  for (auto next = connections_.begin(); next != connections_.end();) {
    Connection& connection = next++->second;
    if (connection.process == bus::LocalLink::PeerId::none ||
        connection.process == process_of(connection))
      continue;
    const std::string cause =
        "the process of " + connection.peer.endpoint.to_string() + " has ended";
    if (connection.state == State::reply_sent)
      become_established(connection);  // data may have come
    if (!connection.is_over()) {
      if (connection.state > State::request_received) {
        interrupt(connection, Event::Type::disconnected, cause);
      } else {
        // Linux: the REJ of cm_destroy_id.
        interrupt(connection, Event::Type::no_route, cause,
                  connection.active ? Reason::consumer : Reason::timeout);
      }
      end_exchange(connection);
    }
    end_time_wait(connection);
  }
  flush();
}

std::optional<Instant> Agent::arm() noexcept {
  if (!events_.empty()) return now_;
  if (!failure_.empty()) return std::nullopt;
  if (peer_has_left_) return now_;
  mads_.arm();
  return next_work_ != Instant::max() ? std::optional(next_work_) : std::nullopt;
}

bool Agent::busy() const noexcept {
  const auto any_in = [this](State state) { return in_state_[raw(state)] != 0; };
  return failure_.empty() && (mads_.busy() || held_answers_ != 0 ||
                              std::ranges::any_of(std::array{State::routing, State::request_sent,
                                                             State::reply_sent, State::closing},
                                                  any_in));
}

// 0 if there is none.
std::uint16_t Agent::pkey_at(std::uint16_t index) const {
  const driver::PkeyTable& table = device_->pkeys();
  return table.has(index) ? table.values()[index] : 0;
}

Counters Agent::counters() const {
  const std::size_t time_waits = in_state_[raw(State::time_wait)];
  return {{"sent", stats_.sent},
          {"received", stats_.received},
          {"retries", stats_.retries},
          {"duplicates", stats_.duplicates},
          {"stale_connections", stats_.stale_connections},
          {"drop_malformed", stats_.drop_malformed},
          {"drop_unsupported", stats_.drop_unsupported},
          {"drop_unmatched", stats_.drop_unmatched},
          {"drop_pkey", stats_.drop_pkey},
          {"drop_backlog", stats_.drop_backlog},
          {"drop_no_route", stats_.drop_no_route},
          {"drop_congested", stats_.drop_congested},
          {"listeners", ports_.listeners().size()},
          {"connections", connections_.size() - time_waits},
          {"time_waits", time_waits},
          {"timers", timers_.size()},
          {"searches", finder_.searches()},
          {"address_handles", mads_.in_flight()}};
}

}  // namespace manaq::cm
