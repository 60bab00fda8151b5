// Whom a message is for, and those that only move a connection on.
// Linux: cm.c, where `receive` is cm_recv_handler, `on_rtu` is cm_rtu_handler, and so on.
#include <algorithm>

#include "cm/agent.hpp"

namespace manaq::cm {
namespace {

constexpr std::size_t kMostHeldAnswers = 256;
constexpr std::uint8_t kLongestExtension = 24;  // 69 s, which Linux asks for

}  // namespace

void Agent::receive(const AddressedMad& received) {
  using enum wire::Attribute;
  switch (received.mad.attribute.get()) {
    case req:
    case sidr_req: return on_request(received);
    case rep: return on_rep(received);
    case sidr_rep: return on_sidr_rep(received);
    case rtu: return on_rtu(received);
    case mra: return on_mra(received);
    case rej: return on_rej(received);
    case dreq: return on_dreq(received);
    case drep: return on_drep(received);
  }
  ++stats_.drop_unsupported;
}

// Only its peer can speak to a connection, and only once it can know the ID.
Connection* Agent::addressee(const AddressedMad& received, wire::CommId own, PortSpace space) {
  Connection* connection = find(own);
  if (connection == nullptr || connection->space != space ||
      connection->peer.endpoint.address != received.mad_path.path.destination ||
      connection->state == State::routing ||
      (connection->state == State::request_sent && connection->transmissions == 0)) {
    return nullptr;
  }
  return connection;
}

// The sender's ID counts only once a REQ or a REP has given it: Linux's REJ of a REQ has any.
template <class Message>
Connection* Agent::addressee(const AddressedMad& received, const Message& message) {
  Connection* connection = addressee(received, message.remote_id.get(), PortSpace::tcp);
  if (connection == nullptr) return nullptr;
  return !connection->peer_has_spoken || connection->peer.id == message.local_id.get() ? connection
                                                                                       : nullptr;
}

// For an answer that no connection keeps.
void Agent::answer(const AddressedMad& received, const wire::Mad& mad) {
  if (held_answers_ >= kMostHeldAnswers &&
      !device_->routing().known_mac_of(received.mad_path.path.destination)) {
    ++stats_.drop_no_route;
    return;
  }
  ++held_answers_;
  finder_.find(received.mad_path.path,
               [this, mad_path = received.mad_path, mad](std::optional<MacAddress> mac) mutable {
                 --held_answers_;
                 if (!mac) {
                   ++stats_.drop_no_route;
                   return;
                 }
                 mad_path.path.destination_mac = *mac;
                 mads_.send(mad_path, mad);
               });
}

void Agent::become_established(Connection& connection) {
  end_exchange(connection);
  enter(connection, State::established);
  tell(connection, Event::Type::established);
}

void Agent::on_rtu(const AddressedMad& received) {
  Connection* connection = addressee(received, received.mad.as<wire::Rtu>());
  if (connection != nullptr && connection->state == State::reply_sent)
    return become_established(*connection);
  ++(connection != nullptr ? stats_.duplicates : stats_.drop_unmatched);
}

// Only the first counts, and it gives no new retries, so the wait has an end.
void Agent::on_mra(const AddressedMad& received) {
  const auto mra = received.mad.as<wire::Mra>();
  const wire::Subject subject = wire::subject_in(mra.subject);
  Connection* connection = addressee(received, mra);
  const State waiting = subject == wire::Subject::req ? State::request_sent : State::reply_sent;
  if (connection == nullptr || subject > wire::Subject::rep || connection->state != waiting ||
      connection->transmissions == 0) {
    ++stats_.drop_unmatched;
  } else if (connection->extension != Duration{}) {
    ++stats_.duplicates;
  } else {
    connection->extension =
        wire::duration_of(std::min(wire::TimeCode::of(mra.service_timeout), kLongestExtension));
    connection->leave_window();
    timers_.start(connection->id, std::max(connection->timeout, connection->extension));
  }
}

void Agent::on_rej(const AddressedMad& received) {
  const auto rej = received.mad.as<wire::Rej>();
  const Reason reason = rej.reason.get();
  Connection* connection = addressee(received, rej);
  if (connection == nullptr && reason == Reason::timeout) {
    // The sender of a REQ gives up, and has never learned this end's ID.
    const auto found = requests_.find(
        {received.mad_path.path.destination, PortSpace::tcp, rej.guid.get(), rej.local_id.get()});
    if (found != requests_.end()) connection = find(found->second);
  }
  if (connection == nullptr || connection->is_over()) {
    ++(connection != nullptr ? stats_.duplicates : stats_.drop_unmatched);
    return;
  }
  if (requests_again(*connection, reason)) return;
  if (connection->state == State::closing) {
    interrupt(*connection, Event::Type::disconnected);
  } else {
    connection->peer.offer.private_data.assign(rej.private_data.begin(), rej.private_data.end());
    interrupt(*connection, Event::Type::rejected,
              describe_rejection(connection->peer.endpoint, connection->space, reason), reason);
  }
  finish(*connection);
}

void Agent::on_dreq(const AddressedMad& received) {
  const auto dreq = received.mad.as<wire::Dreq>();
  const wire::Mad drep = mad_of(wire::Drep{.local_id = dreq.remote_id, .remote_id = dreq.local_id},
                                received.mad.transaction.get());
  Connection* connection = addressee(received, dreq);
  if (connection == nullptr || connection->is_over()) {
    if (connection != nullptr) ++stats_.duplicates;
    return answer(received, drep);
  }
  if (dreq.remote_qpn.get() != connection->own.offer.qpn) {
    ++stats_.drop_unmatched;
    return;
  }
  mads_.send(connection->mad_path, drep);
  // It shows that a lost RTU was sent, and data may have come since.
  if (connection->state == State::reply_sent) become_established(*connection);
  if (connection->state == State::request_sent) {
    // The peer accepted and then thought better of it, and its REP was lost.
    interrupt(*connection, Event::Type::rejected,
              describe_rejection(connection->peer.endpoint, connection->space, Reason::consumer),
              Reason::consumer);
  } else {
    interrupt(*connection, Event::Type::disconnected,
              connection->peer.endpoint.to_string() + " has disconnected");
  }
  finish(*connection);
}

void Agent::on_drep(const AddressedMad& received) {
  Connection* connection = addressee(received, received.mad.as<wire::Drep>());
  if (connection == nullptr || connection->state != State::closing) {
    ++(connection != nullptr ? stats_.duplicates : stats_.drop_unmatched);
    return;
  }
  interrupt(*connection, Event::Type::disconnected);
  finish(*connection);
}

}  // namespace manaq::cm
