// The messages that name a peer's queue pair: REQ and REP, and their SIDR forms.
// The names after "Linux" are in drivers/infiniband/core/cm.c.
#include <algorithm>
#include <utility>

#include "cm/agent.hpp"

namespace manaq::cm {
namespace {

constexpr std::uint16_t kPartitionMask = 0x7FFF;
// An MRA asks for 2^this times the usual wait.
constexpr unsigned kMraFactor = 3;

}  // namespace

// Linux: cm_req_handler and cm_sidr_req_handler.
void Agent::on_request(const AddressedMad& received) {
  std::optional<Request> request = read_request(received, device_->limits());
  if (!request) {
    ++stats_.drop_malformed;
    return;
  }
  Connection& wanted = request->connection;
  if (((wanted.pkey ^ pkey_at(received.mad_path.pkey_index)) & kPartitionMask) != 0) {
    ++stats_.drop_pkey;
    return;
  }
  if (const auto known = requests_.find(request_key(wanted)); known != requests_.end())
    return on_repeated_request(*find(known->second));

  const auto refuse = [&](Reason reason) { answer(received, rejection_of(wanted, reason)); };
  if (request->fault != Reason::none) return refuse(request->fault);
  if (ends_stale_connection(wanted)) return refuse(Reason::stale_connection);
  Listener* listener = ports_.find(wanted.space, wanted.own.endpoint);
  if (listener == nullptr) return refuse(Reason::no_listener);
  if (listener->undecided.size() >= listener->backlog) {
    ++stats_.drop_backlog;
    return;
  }

  // Or another host could pass for this one.
  if (!is_on_this_host(wanted.peer.endpoint.address)) wanted.aliases.reset();
  wanted.listener = listener->id;
  Connection& connection = add(std::move(wanted));
  listener->undecided.insert(connection.id);
  requests_.emplace(request_key(connection), connection.id);
  if (!connection.is_lookup()) peer_qps_.emplace(peer_qp(connection), connection.id);
  route(connection);
}

// Linux: cm_dup_req_handler.
void Agent::on_repeated_request(Connection& connection) {
  ++stats_.duplicates;
  const bool reply_is_queued = connection.state == State::reply_sent && connection.place;
  if (connection.state == State::request_received || reply_is_queued) {
    if (!connection.is_lookup()) acknowledge(connection);
  } else if (connection.state == State::reply_sent || connection.state == State::time_wait) {
    if (connection.message) mads_.send(connection.mad_path, *connection.message);
  }
}

void Agent::acknowledge(const Connection& connection) {
  const unsigned code = options_.response_timeout + kMraFactor;
  const auto time_code = static_cast<std::uint8_t>(std::min<unsigned>(code, wire::TimeCode::kMax));
  mads_.send(connection.mad_path, mra_of(connection, time_code));
}

// A peer that names a queue pair again has forgotten the connection that it had, as in a restart.
// Linux: cm_match_req and cm_rep_handler.
bool Agent::ends_stale_connection(const Connection& newcomer) {
  const auto found = peer_qps_.find(peer_qp(newcomer));
  if (newcomer.is_lookup() || found == peer_qps_.end()) return false;
  ++stats_.stale_connections;
  Connection& stale = *find(found->second);
  interrupt(stale, Event::Type::disconnected,
            stale.peer.endpoint.to_string() + " has used its queue pair for a new connection");
  abandon(stale, Reason::stale_connection);
  return true;
}

// Linux: cm_rep_handler.
void Agent::on_rep(const AddressedMad& received) {
  const auto rep = received.mad.as<wire::Rep>();
  if (rep.qpn.get() <= kGsiQpn) {
    ++stats_.drop_malformed;
    return;
  }
  Connection* connection = addressee(received, rep.remote_id.get(), PortSpace::tcp);
  if (connection == nullptr || !connection->active) {
    ++stats_.drop_unmatched;
    return;
  }
  if (connection->state != State::request_sent) return on_repeated_rep(*connection, received);

  end_exchange(*connection);
  read_reply(received.mad, device_->limits(), *connection);
  // It may have started since the request was first sent.
  if (connection->process == bus::LocalLink::PeerId::none)
    connection->process = process_of(*connection);
  const auto refuse = [&](Reason reason, std::string_view cause) {
    interrupt(*connection, Event::Type::rejected,
              "the reply of " + connection->peer.endpoint.to_string() + std::string(cause), reason);
    finish(*connection, rejection_of(*connection, reason));
  };
  ibv_ece& ece = connection->peer.offer.ece;
  if (ece.vendor_id != connection->own.offer.ece.vendor_id) {
    if (ece.options != 0)
      return refuse(Reason::option_unsupported, " has another vendor's options");
    ece = {};
  }
  if (ends_stale_connection(*connection)) {
    const wire::Mad rejection = rejection_of(*connection, Reason::stale_connection);
    if (requests_again(*connection, Reason::stale_connection))
      return mads_.send(connection->mad_path, rejection);
    return refuse(Reason::stale_connection, " names the queue pair of an older connection");
  }
  peer_qps_.emplace(peer_qp(*connection), connection->id);
  enter(*connection, State::reply_received);
  tell(*connection, Event::Type::reply);
}

// Linux: cm_dup_rep_handler.
void Agent::on_repeated_rep(Connection& connection, const AddressedMad& received) {
  ++stats_.duplicates;
  const wire::CommId sender = received.mad.as<wire::Rep>().local_id.get();
  if (connection.state == State::time_wait && connection.message) {
    mads_.send(connection.mad_path, *connection.message);
  } else if (!connection.peer_has_spoken || connection.peer.id != sender) {
    // The peer has taken two copies of the request for two requests.
    answer(received, mad_of(wire::Rej{.local_id = connection.own.id,
                                      .remote_id = sender,
                                      .subject = raw(wire::Subject::rep),
                                      .reason = Reason::stale_connection},
                            connection.transaction));
  } else if (connection.state == State::reply_received) {
    acknowledge(connection);
  } else if (connection.state == State::established || connection.state == State::closing) {
    mads_.send(connection.mad_path, rtu_of(connection));
  }
}

// Linux: cm_sidr_rep_handler.
void Agent::on_sidr_rep(const AddressedMad& received) {
  const auto message = received.mad.as<wire::SidrRep>();
  Connection* lookup = addressee(received, message.request_id.get(), PortSpace::udp);
  if (lookup == nullptr || lookup->state != State::request_sent) {
    ++stats_.drop_unmatched;
    return;
  }
  read_reply(received.mad, device_->limits(), *lookup);
  if (message.status == wire::SidrStatus::success) {
    tell(*lookup, Event::Type::established);
  } else {
    const Reason reason = reason_of(message.status);
    interrupt(*lookup, Event::Type::rejected,
              describe_rejection(lookup->peer.endpoint, lookup->space, reason), reason);
  }
  end_exchange(*lookup);
  end_time_wait(*lookup);
}

}  // namespace manaq::cm
