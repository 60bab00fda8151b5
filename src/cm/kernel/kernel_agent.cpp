// What the program asks for. Each call checks all before it changes anything.
#include "cm/kernel/kernel_agent.hpp"

#include <net/if.h>

#include <utility>

#include "base/addresses.hpp"
#include "base/fail.hpp"
#include "cm/rules.hpp"
#include "cm/wire.hpp"
#include "hw/transitions.hpp"

namespace manaq::cm {
namespace {

driver::uverbs::System& require_cm(const driver::uverbs::KernelControlPlane& control) {
  if (control.facts().limits.connection_manager) return control.system();
  throw Error(std::errc::operation_not_supported,
              {.action = "start the connection manager",
               .cause = "this kernel's mana_ib has no QP 1, and so no rdma_cm",
               .remedy = "run Linux 6.15 or later, or let the two ends meet over TCP"});
}

}  // namespace

KernelAgent::KernelAgent(std::shared_ptr<driver::Context> context,
                         driver::uverbs::KernelControlPlane& control, const Options& options)
    : context_(std::move(context)),
      node_guid_(control.node_guid()),
      answer_timeout_(wire::duration_of(checked(options).response_timeout) * (options.retries + 1)),
      file_(require_cm(control), if_nametoindex(control.device().interface.c_str())) {
  device().health().require_alive("start the connection manager");
  news_.watch(file_.fd());
  watcher_.emplace("manaq-cm", [this](const EventFd& stop) { watch(stop); });
}

void KernelAgent::require_working(const std::string& action, PortSpace space) const {
  device().health().require_alive(action);
  if (!failure_.empty())
    throw Error(std::errc::no_such_device, {.action = action, .cause = failure_});
  if (space == PortSpace::udp) device().require_datagrams(action);
}

// A new id does not outlive a refusal.
void KernelAgent::require(CmFile::Refusal refusal, CmFile::Handle handle,
                          const std::string& action) const {
  if (!refusal) return;
  file_.destroy(handle);
  Error::Text text{.action = action, .cause = std::make_error_code(*refusal).message()};
  if (refusal == std::errc::address_in_use) {
    text.cause = "the port is in use, in this process or another";
    text.remedy = "`rdma resource show cm_id` lists the ports";
  } else if (refusal == std::errc::permission_denied) {
    text.remedy = "use a port from 1024 on, or have CAP_NET_BIND_SERVICE";
  }
  throw Error(refusal == std::errc::invalid_argument ? std::errc::io_error : *refusal, text);
}

// Returns it with the port that the kernel has picked.
Endpoint KernelAgent::bind(CmFile::Handle handle, const Endpoint& local, IpVersions versions,
                           const std::string& action) const {
  const bool is_everywhere = is_any(local.address) && versions == IpVersions::both;
  // Linux shares a port between the IP versions only if both ids keep to their own.
  if (is_everywhere || versions == IpVersions::own)
    require(file_.set_ip_versions(handle, versions), handle, action);
  require(file_.bind(handle, is_everywhere ? Endpoint{.port = local.port} : local), handle, action);
  const std::optional<CmFile::Ends> ends = file_.ends(handle);
  if (!ends) require(std::errc::io_error, handle, action);
  return {local.address, ends.value().local.port};
}

KernelAgent::Connection& KernelAgent::held(Id id, std::string_view action) {
  const auto found = connections_.find(id);
  if (found != connections_.end() && found->second.known && !found->second.released)
    return found->second;
  fail_invalid({.action = std::string(action),
                .cause = listeners_.contains(id) ? "the id is a listener's"
                                                 : "the id is unknown, or has been released"});
}

Id KernelAgent::listen(const Endpoint& local, PortSpace space, std::uint32_t backlog,
                       IpVersions versions) {
  const Check check{"listen on " + local.to_string()};
  require_working(check.action, space);
  const Endpoint wanted = check.listener(device(), local, space, backlog, versions);
  const Id id{++last_id_};
  const CmFile::Handle handle = file_.create(id, check.action);
  const Endpoint bound = bind(handle, wanted, versions, check.action);
  require(file_.listen(handle, backlog), handle, check.action);
  listeners_.emplace(id, Listener{handle, bound, backlog});
  return id;
}

Id KernelAgent::resolve(const IpAddress& local, const IpAddress& peer) {
  const Check check{"resolve " + peer.to_string()};
  require_working(check.action, PortSpace::tcp);
  const IpAddress source = check.way(device(), local, peer);
  const Id id{++last_id_};
  connections_.emplace(id, Connection{.id = id,
                                      .handle = file_.create(id, check.action),
                                      .state = State::queued,
                                      .local = {source},
                                      .peer = {peer},
                                      .known = true,
                                      .only_resolves = true});
  queued_.insert(id);
  start_handshakes();
  return id;
}

// All the processes of the host have its addresses, and only a bind tells whether one has a port.
std::optional<IpAddress> KernelAgent::find_listener(const Endpoint& where, PortSpace space) const {
  if (space != PortSpace::tcp) return std::nullopt;
  const CmFile::Handle handle = file_.create(Id{~0ULL}, "look for a listener");
  const CmFile::Refusal refusal = file_.bind(handle, {.port = where.port});
  file_.destroy(handle);
  if (refusal != std::errc::address_in_use) return std::nullopt;
  return first_like(device().routing().addresses(), where.address);
}

Id KernelAgent::connect(Path path, const Offer& offer) {
  const Check check{"connect to " + path.peer.to_string()};
  const driver::Routing& routing = device().routing();
  IpAddress& peer = path.peer.address;
  if (is_loopback(peer)) peer = routing.addresses()[routing.attributes_for(peer).grh.sgid_index];
  require_working(check.action, path.space);
  const IpAddress source = check.request(device(), path, offer);
  if (const ibv_mtu mtu = device().limits().active_mtu; path.mtu.value_or(mtu) != mtu) {
    throw Error(std::errc::operation_not_supported,
                {.action = check.action,
                 .cause = fmt::format("the kernel takes the path MTU from the interface, and that "
                                      "gives {}",
                                      mtu_bytes(mtu)),
                 .remedy = "name no path MTU, or change the interface's with `ip link`"});
  }

  const Id id{++last_id_};
  const CmFile::Handle handle = file_.create(id, check.action);
  if (path.traffic_class != 0)
    require(file_.set_traffic_class(handle, path.traffic_class), handle, check.action);
  const std::uint8_t ack_timeout =
      hw::ack_timeout_for(path.ack_timeout, device().limits().ack_delay);
  require(file_.set_ack_timeout(handle, ack_timeout), handle, check.action);
  const Endpoint local = bind(handle, {source, path.local.port}, IpVersions::both, check.action);
  connections_.emplace(id, Connection{.id = id,
                                      .handle = handle,
                                      .state = State::queued,
                                      .local = local,
                                      .peer = path.peer,
                                      .own = offer,
                                      .known = true});
  queued_.insert(id);
  start_handshakes();
  return id;
}

ibv_qp_attr KernelAgent::attributes(Id id) {
  const Check check{"give a connection's attributes"};
  const Connection& connection = held(id, check.action);
  check.that(connection.settled.has_value(), "the peer has not replied");
  ibv_qp_attr attributes = connection.settled.value();
  const ibv_global_route labels = attributes.ah_attr.grh;
  attributes.port_num = 1;
  attributes.ah_attr =
      device().routing().attributes_for(connection.peer.address, connection.local.address);
  attributes.ah_attr.grh.flow_label = labels.flow_label;
  attributes.ah_attr.grh.traffic_class = labels.traffic_class;
  apply_offers(attributes, connection.own, connection.theirs, connection.listener == Id{});
  return attributes;
}

Endpoint KernelAgent::local(Id id) {
  const auto listener = listeners_.find(id);
  return listener != listeners_.end() ? listener->second.local
                                      : held(id, "give a local address").local;
}

void KernelAgent::accept(Id id, const Offer& offer) {
  const Check check{"accept a request"};
  Connection& connection = held(id, check.action);
  check.at_most(offer.private_data, sizeof(wire::Rep::private_data));
  check.queue_pair(offer);
  if (connection.overtaken) return;
  check.that(connection.state == State::request_received, "the id has no undecided request");
  connection.own = reply_to(connection.theirs, offer);
  // Until now the kernel has had nobody to tell.
  if (file_.accept(connection.handle, id, connection.own)) {
    return end(connection, Event::Type::rejected,
               describe_rejection(connection.peer, PortSpace::tcp, Reason::timeout),
               Reason::timeout);
  }
  enter(connection, State::reply_sent);
}

void KernelAgent::reject(Id id, std::span<const std::byte> data, Reason reason) {
  const Check check{"reject a connection"};
  Connection& connection = held(id, check.action);
  check.at_most(data, sizeof(wire::Rej::private_data));
  check.that(reason != Reason::none, "the reason is 0");
  if (connection.overtaken) return;
  check.that(
      connection.state == State::request_received || connection.state == State::reply_received,
      "the id has no undecided request or reply");
  file_.reject(connection.handle, data, reason);
  enter(connection, State::closed);
}

void KernelAgent::establish(Id id) {
  const Check check{"establish a connection"};
  Connection& connection = held(id, check.action);
  if (connection.overtaken ||
      (connection.state == State::established && connection.listener != Id{}))
    return;
  if (connection.state == State::reply_sent) return file_.notify(connection.handle);
  check.that(connection.state == State::reply_received,
             "the id has no undecided reply, and none of its own that waits");
  if (file_.confirm(connection.handle))
    return end(connection, Event::Type::disconnected,
               connection.peer.to_string() + " has given up");
  enter(connection, State::established);
}

// The kernel sends a DREQ only for what it takes as established.
void KernelAgent::hang_up(Connection& connection) {
  if (connection.state == State::reply_sent) file_.notify(connection.handle);
  file_.disconnect(connection.handle);
  enter(connection, State::closing);
}

void KernelAgent::disconnect(Id id) {
  const Check check{"disconnect"};
  Connection& connection = held(id, check.action);
  if (connection.state >= State::closing) return;
  check.that(connection.state == State::established || connection.state == State::reply_sent,
             "the connection is not established; reject it or release it");
  hang_up(connection);
}

// Destroying an id rejects its handshake, but would send a DREQ only once.
void KernelAgent::release(Id id) {
  if (const auto listener = listeners_.extract(id)) return release(listener.mapped());
  const auto found = connections_.find(id);
  if (found == connections_.end()) return;
  Connection& connection = found->second;
  connection.released = true;
  if (connection.state == State::established || connection.state == State::reply_sent)
    hang_up(connection);
  if (connection.state != State::closing) enter(connection, State::closed);
  start_handshakes();
}

// The requests that the program has been given are still its own to decide.
void KernelAgent::release(Listener& listener) {
  if (failure_.empty()) file_.destroy(listener.handle);
  listener.undecided.merge(listener.held);
  for (const Id id : listener.undecided) {
    if (!connections_.at(id).known) release(id);
  }
}

}  // namespace manaq::cm
