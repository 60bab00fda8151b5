// What the program asks for. Each call checks all before it changes anything.
// Linux: cma.c, where `listen` is rdma_listen, `accept` is rdma_accept, and so on.
#include <utility>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "cm/agent.hpp"
#include "hw/transitions.hpp"

namespace manaq::cm {
namespace {

// As Linux's cma_get_roce_udp_flow_label, so that connections spread over the network's paths.
std::uint32_t flow_label_of(const Connection& connection) noexcept {
  return (connection.own.endpoint.port * 31U + connection.peer.endpoint.port) & hw::kMaxFlowLabel;
}

}  // namespace

void Agent::require_working(const std::string& action) const {
  device_->health().require_alive(action);
  if (!failure_.empty()) throw Error(std::errc::io_error, {.action = action, .cause = failure_});
}

Connection& Agent::held(Id id, std::string_view action) {
  Connection* connection = find(id);
  if (connection == nullptr || connection->released || !connection->known) {
    fail_invalid({.action = std::string(action),
                  .cause = ports_.find(id) != nullptr ? "the id is a listener's"
                                                      : "the id is unknown, or has been released"});
  }
  return *connection;
}

Id Agent::listen(const Endpoint& local, PortSpace space, std::uint32_t backlog,
                 IpVersions versions) {
  const Check check{"listen on " + local.to_string()};
  require_working(check.action);
  const Endpoint wanted = check.listener(*device_, local, space, backlog, versions);
  const Id id = next_id();
  ports_.listen(
      {.id = id, .local = wanted, .space = space, .backlog = backlog, .versions = versions});
  return id;
}

// Linux: rdma_resolve_addr.
Id Agent::resolve(const IpAddress& local, const IpAddress& peer) {
  const Check check{"resolve " + peer.to_string()};
  require_working(check.action);
  Connection wanted;
  wanted.only_resolves = wanted.known = true;
  wanted.own.endpoint.address = wanted.mad_path.path.source = check.way(*device_, local, peer);
  wanted.peer.endpoint.address = wanted.mad_path.path.destination = peer;
  Connection& connection = add(std::move(wanted));
  route(connection);
  flush();
  return connection.id;
}

std::optional<IpAddress> Agent::find_listener(const Endpoint& where, PortSpace space) const {
  if (!ports_.has_listener(space, where.port)) return ports_.find_elsewhere(space, where);
  return first_like(device_->routing().addresses(), where.address);
}

// Linux: cma_connect_ib, or cma_resolve_ib_udp for a look-up.
Id Agent::connect(Path path, const Offer& offer) {
  const Check check{"connect to " + path.peer.to_string()};
  const Limits& limits = device_->limits();
  const driver::Routing& routing = device_->routing();
  IpAddress& peer = path.peer.address;
  if (is_loopback(peer)) {
    const IpAddress own = routing.addresses()[routing.attributes_for(peer).grh.sgid_index];
    peer = find_listener(path.peer, path.space).value_or(own);
  }
  require_working(check.action);
  const IpAddress source = check.request(*device_, path, offer);

  Connection wanted;
  wanted.space = path.space;
  wanted.active = wanted.known = true;
  wanted.own.offer = offer;
  wanted.own.endpoint = {source, ports_.take(path.space, path.local.port)};
  wanted.peer.endpoint = path.peer;
  if (is_on_this_host(peer)) wanted.aliases = path.aliases;
  wanted.mad_path = {.path = {.source = source,
                              .destination = peer,
                              .destination_mac = {},
                              .flow_label = flow_label_of(wanted),
                              .hop_limit = driver::kDefaultHopLimit,
                              .traffic_class = path.traffic_class},
                     .pkey_index = path.pkey_index};
  wanted.pkey = pkey_at(path.pkey_index);
  wanted.mtu = path.mtu.value_or(limits.active_mtu);
  wanted.may_lower_mtu = !path.mtu && !wanted.is_lookup();
  // The request tells the peer how long to wait for this device.
  wanted.ack_timeout = hw::ack_timeout_for(path.ack_timeout, limits.ack_delay);
  wanted.timeout = wire::duration_of(options_.response_timeout);
  wanted.retries = options_.retries;
  Connection& connection = add(std::move(wanted));
  route(connection);
  flush();
  return connection.id;
}

// Linux: rdma_init_qp_attr.
ibv_qp_attr Agent::attributes(Id id) {
  const Check check{"give a connection's attributes"};
  const Connection& connection = held(id, check.action);
  check.that(connection.peer_has_spoken, "the peer has not replied");
  const Offer& peer = connection.peer.offer;

  ibv_qp_attr attributes{};
  attributes.port_num = 1;
  attributes.pkey_index = connection.mad_path.pkey_index;
  attributes.ah_attr = device_->routing().attributes_for(connection.mad_path.path);
  attributes.dest_qp_num = peer.qpn;
  if (connection.is_lookup()) {
    attributes.qkey = peer.qkey;
    return attributes;
  }
  attributes.path_mtu = connection.mtu;
  attributes.rq_psn = connection.own.psn.value();
  attributes.sq_psn = connection.peer.psn.value();
  attributes.timeout = connection.ack_timeout;
  apply_offers(attributes, connection.own.offer, peer, connection.active);
  return attributes;
}

Endpoint Agent::local(Id id) {
  const Listener* listener = ports_.find(id);
  return listener != nullptr ? listener->local : held(id, "give a local address").own.endpoint;
}

void Agent::accept(Id id, const Offer& offer) {
  const Check check{"accept a request"};
  Connection& connection = held(id, check.action);
  check.fits<wire::Rep, wire::SidrRep>(offer.private_data, connection.space);
  check.queue_pair(offer);
  if (connection.overtaken) return;
  check.that(connection.state == State::request_received, "the id has no undecided request");

  connection.own.offer = reply_to(connection.peer.offer, offer);
  if (connection.is_lookup()) {
    finish(connection, reply_of(connection, device_->limits()));
  } else {
    begin_exchange(connection, State::reply_sent, reply_of(connection, device_->limits()));
  }
  flush();
}

void Agent::reject(Id id, PrivateData data, Reason reason) {
  const Check check{"reject a connection"};
  Connection& connection = held(id, check.action);
  check.fits<wire::Rej, wire::SidrRep>(data, connection.space);
  check.that(reason != Reason::none, "the reason is 0");
  if (connection.overtaken) return;
  check.that(
      connection.state == State::request_received || connection.state == State::reply_received,
      "the id has no undecided request or reply");
  finish(connection, rejection_of(connection, reason, data));
  flush();
}

// Linux: the RTU of cma_rep_recv, or cm.c's cm_establish at the passive end.
void Agent::establish(Id id) {
  const Check check{"establish a connection"};
  Connection& connection = held(id, check.action);
  if (connection.overtaken || (connection.state == State::established && !connection.active))
    return;
  if (connection.state == State::reply_sent) {
    become_established(connection);
  } else {
    check.that(connection.state == State::reply_received,
               "the id has no undecided reply, and none of its own that waits");
    enter(connection, State::established);
    mads_.send(connection.mad_path, rtu_of(connection));
  }
  flush();
}

void Agent::disconnect(Id id) {
  const Check check{"disconnect"};
  Connection& connection = held(id, check.action);
  if (connection.state >= State::closing) return;
  check.that(connection.state == State::established || connection.state == State::reply_sent,
             "the connection is not established; reject it or release it");
  abandon(connection);
  if (connection.is_over()) interrupt(connection, Event::Type::disconnected);
  flush();
}

void Agent::release(Id id) {
  if (Listener* listener = ports_.find(id)) {
    release(*listener);
  } else if (Connection* connection = find(id)) {
    connection->released = true;
    abandon(*connection);
    forget_if_done(*connection);
  }
  flush();
}

// The requests that the program has been given are still its own to decide.
void Agent::release(Listener& listener) {
  const std::set<Id> undecided = std::move(listener.undecided);
  ports_.remove(listener);
  for (const Id id : undecided) {
    Connection& connection = *find(id);
    if (connection.known) continue;
    connection.released = true;
    abandon(connection, Reason::no_listener);
  }
}

}  // namespace manaq::cm
