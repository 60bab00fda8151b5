#include "cm/messages.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <string_view>

#include "base/addresses.hpp"
#include "hw/transitions.hpp"
#include "net/packets.hpp"

namespace manaq::cm {
namespace {

using wire::Req;
using wire::TimeCode;

// The time-outs that a request may set for this end: from 1 ms to 69 s.
constexpr std::uint8_t kShortestTimeout = 8;
constexpr std::uint8_t kLongestTimeout = 24;
// What Linux does, since a SIDR_REQ does not say how long its sender tries.
constexpr std::uint8_t kLookupTimeout = 20;
constexpr std::uint8_t kLookupRetries = 15;

template <class Message>
Message with_data(Message message, PrivateData data) noexcept {
  std::ranges::copy(data, message.private_data.begin());
  return message;
}

template <class Message>
std::vector<std::byte> data_in(const Message& message) {
  return {message.private_data.begin(), message.private_data.end()};
}

wire::IpHeader ip_header_of(const Connection& connection) noexcept {
  const auto field = [](IpAddress address) {
    if (address.is_ipv4()) address.bytes[10] = address.bytes[11] = 0;
    return address.bytes;
  };
  const Endpoint& local = connection.own.endpoint;
  const Aliases ends =
      connection.aliases.value_or(Aliases{local.address, connection.peer.endpoint.address});
  return {.ip_version = wire::IpHeader::IpVersion::with(local.address.is_ipv4() ? 4 : 6),
          .source_port = local.port,
          .source = field(ends.local),
          .destination = field(ends.peer)};
}

// The header's addresses, if they are a host's and not those of the packet.
std::optional<Aliases> aliases_in(const wire::IpHeader& header, const queues::Path& path) noexcept {
  const bool is_ipv4 = path.source.is_ipv4();
  const auto address = [&](std::array<std::uint8_t, 16> field) {
    const auto last = std::bit_cast<std::array<std::uint32_t, 4>>(field).back();
    return is_ipv4 ? ipv4_from(last) : IpAddress{field};
  };
  const Aliases named{address(header.destination), address(header.source)};
  const auto fits = [&](const IpAddress& alias) {
    return net::is_unicast(alias) && alias.is_ipv4() == is_ipv4;
  };
  if (!fits(named.local) || !fits(named.peer) || named == Aliases{path.source, path.destination})
    return std::nullopt;
  return named;
}

wire::SidrRep sidr_rep_of(const Connection& connection, wire::SidrStatus status) noexcept {
  return {.request_id = connection.peer.id,
          .status = status,
          .service = wire::service_id(PortSpace::udp, connection.own.endpoint.port)};
}

wire::SidrStatus status_of(Reason reason) noexcept {
  if (reason == Reason::no_listener) return wire::SidrStatus::unsupported;
  return reason == Reason::no_resources ? wire::SidrStatus::no_qp : wire::SidrStatus::rejected;
}

// The peer's message that this end answers.
wire::Subject subject_of(const Connection& connection) noexcept {
  if (!connection.peer_has_spoken) return wire::Subject::other;
  return connection.active ? wire::Subject::rep : wire::Subject::req;
}

// The peer's READ depths, swapped, and no more than the device has.
template <class Message>
void read_depths(const Message& message, const Limits& limits, Offer& offer) noexcept {
  offer.responder_resources = std::min(message.initiator_depth, limits.max_qp_rd_atom);
  offer.initiator_depth = std::min(message.responder_resources, limits.max_qp_init_rd_atom);
}

// What a REQ and a SIDR_REQ have in common.
template <class Message>
std::optional<Request> read_addresses(const AddressedMad& received, const Message& message,
                                      PortSpace space) {
  const auto port = static_cast<std::uint16_t>(raw(message.service.get()));
  const queues::Path& path = received.mad_path.path;
  Request request;
  Connection& connection = request.connection;
  connection.space = space;
  connection.own.endpoint = {path.source, port};
  connection.peer.endpoint = {path.destination, message.ip.source_port.get()};
  connection.aliases = aliases_in(message.ip, path);
  connection.peer.offer.private_data = data_in(message);
  connection.peer_has_spoken = true;
  connection.mad_path = received.mad_path;
  connection.pkey = message.pkey.get();
  connection.transaction = received.mad.transaction.get();

  // Another port space has other private data.
  const std::uint8_t ip_version = wire::IpHeader::IpVersion::of(message.ip.ip_version);
  if (message.service.get() != wire::service_id(space, port)) {
    request.fault = Reason::no_listener;
  } else if (message.ip.version != 0 || (ip_version != 4 && ip_version != 6)) {
    return std::nullopt;
  }
  return request;
}

std::optional<Request> read_sidr_req(const AddressedMad& received) {
  const auto message = received.mad.as<wire::SidrReq>();
  std::optional<Request> request = read_addresses(received, message, PortSpace::udp);
  if (!request) return request;
  request->connection.peer.id = message.request_id.get();
  request->connection.timeout = wire::duration_of(kLookupTimeout);
  request->connection.retries = kLookupRetries;
  return request;
}

Reason fault_of(const Req& req, const queues::Path& path, const Limits& limits) noexcept {
  const std::uint8_t mtu = Req::Mtu::of(req.mtu_rnr_retry_count);
  if (Req::Transport::of(req.remote_timeout_transport) != 0) return Reason::bad_transport;
  if (req.local_gid != path.destination || req.remote_gid != path.source) return Reason::bad_gid;
  if (mtu < IBV_MTU_256 || mtu > limits.active_mtu) return Reason::bad_mtu;
  return Reason::none;
}

}  // namespace

wire::Mad request_of(const Connection& connection, const Options& options) noexcept {
  const EndInfo& own = connection.own;
  const Offer& offer = own.offer;
  const wire::ServiceId service = wire::service_id(connection.space, connection.peer.endpoint.port);
  if (connection.is_lookup()) {
    const wire::SidrReq message{.request_id = own.id,
                                .pkey = connection.pkey,
                                .service = service,
                                .ip = ip_header_of(connection)};
    return mad_of(with_data(message, offer.private_data), connection.transaction);
  }
  const queues::Path& path = connection.mad_path.path;
  const std::uint8_t timeout = TimeCode::with(options.response_timeout);
  const Req message{
      .local_id = own.id,
      .ece_vendor = offer.ece.vendor_id,
      .service = service,
      .guid = own.guid,
      .qpn = offer.qpn,
      .responder_resources = offer.responder_resources,
      .initiator_depth = offer.initiator_depth,
      .remote_timeout_transport = timeout,
      .psn = own.psn.value(),
      .local_timeout_retry_count = std::uint8_t(timeout | Req::RetryCount::with(offer.retry_count)),
      .pkey = connection.pkey,
      .mtu_rnr_retry_count = std::uint8_t(Req::Mtu::with(connection.mtu) |
                                          Req::RnrRetryCount::with(offer.rnr_retry_count)),
      .cm_retries = Req::CmRetries::with(options.retries),
      .local_gid = path.source,
      .remote_gid = path.destination,
      .flow_label_rate = path.flow_label << Req::kFlowLabelShift,
      .traffic_class = path.traffic_class,
      .hop_limit = path.hop_limit,
      .ack_timeout = TimeCode::with(connection.ack_timeout),
      .ip = ip_header_of(connection)};
  return mad_of(with_data(message, offer.private_data), connection.transaction, offer.ece.options);
}

wire::Mad reply_of(const Connection& connection, const Limits& limits) noexcept {
  const Offer& offer = connection.own.offer;
  if (connection.is_lookup()) {
    wire::SidrRep message = sidr_rep_of(connection, wire::SidrStatus::success);
    message.qpn = offer.qpn;
    message.qkey = offer.qkey;
    return mad_of(with_data(message, offer.private_data), connection.transaction);
  }
  const wire::Rep message{.local_id = connection.own.id,
                          .remote_id = connection.peer.id,
                          .qpn = offer.qpn,
                          .ece_vendor_high = static_cast<std::uint8_t>(offer.ece.vendor_id >> 16),
                          .ece_vendor_middle = static_cast<std::uint8_t>(offer.ece.vendor_id >> 8),
                          .psn = connection.own.psn.value(),
                          .ece_vendor_low = static_cast<std::uint8_t>(offer.ece.vendor_id),
                          .responder_resources = offer.responder_resources,
                          .initiator_depth = offer.initiator_depth,
                          .ack_delay = TimeCode::with(limits.ack_delay),
                          .rnr_retry_count = wire::Rep::RnrRetryCount::with(offer.rnr_retry_count),
                          .guid = connection.own.guid};
  return mad_of(with_data(message, offer.private_data), connection.transaction, offer.ece.options);
}

wire::Mad rejection_of(const Connection& connection, Reason reason, PrivateData data) noexcept {
  if (connection.is_lookup()) {
    return mad_of(with_data(sidr_rep_of(connection, status_of(reason)), data),
                  connection.transaction);
  }
  wire::Rej message{.local_id = connection.own.id,
                    .remote_id = connection.peer.id,
                    .subject = raw(subject_of(connection)),
                    .reason = reason};
  if (reason == Reason::timeout) {
    message.info_length = wire::Rej::InfoLength::with(sizeof message.guid);
    message.guid = connection.own.guid;
  }
  return mad_of(with_data(message, data), connection.transaction);
}

wire::Mad rtu_of(const Connection& connection) noexcept {
  return mad_of(wire::Rtu{.local_id = connection.own.id, .remote_id = connection.peer.id},
                connection.transaction);
}

wire::Mad mra_of(const Connection& connection, std::uint8_t time_code) noexcept {
  return mad_of(wire::Mra{.local_id = connection.own.id,
                          .remote_id = connection.peer.id,
                          .subject = raw(subject_of(connection)),
                          .service_timeout = TimeCode::with(time_code)},
                connection.transaction);
}

wire::Mad dreq_of(const Connection& connection) noexcept {
  return mad_of(wire::Dreq{.local_id = connection.own.id,
                           .remote_id = connection.peer.id,
                           .remote_qpn = connection.peer.offer.qpn},
                wire::Transaction{~std::uint64_t{raw(connection.own.id)}});
}

std::optional<Request> read_request(const AddressedMad& received, const Limits& limits) {
  if (received.mad.attribute.get() == wire::Attribute::sidr_req) return read_sidr_req(received);
  const auto req = received.mad.as<Req>();
  std::optional<Request> request = read_addresses(received, req, PortSpace::tcp);
  if (!request || req.qpn.get() <= kGsiQpn) return std::nullopt;

  Connection& connection = request->connection;
  connection.peer.id = req.local_id.get();
  connection.peer.guid = req.guid.get();
  if (request->fault == Reason::none)
    request->fault = fault_of(req, received.mad_path.path, limits);
  if (request->fault != Reason::none) return request;

  connection.peer.psn = Psn(req.psn.get());
  Offer& offer = connection.peer.offer;
  offer.qpn = req.qpn.get();
  read_depths(req, limits, offer);
  offer.retry_count = Req::RetryCount::of(req.local_timeout_retry_count);
  offer.rnr_retry_count = Req::RnrRetryCount::of(req.mtu_rnr_retry_count);
  offer.ece.vendor_id = req.ece_vendor.get();
  offer.ece.options = received.mad.ece_options.get();
  connection.mad_path.path.flow_label = req.flow_label_rate.get() >> Req::kFlowLabelShift;
  connection.mad_path.path.traffic_class = req.traffic_class;
  connection.mtu = static_cast<ibv_mtu>(Req::Mtu::of(req.mtu_rnr_retry_count));
  connection.ack_timeout = TimeCode::of(req.ack_timeout);
  connection.timeout = wire::duration_of(
      std::clamp(TimeCode::of(req.local_timeout_retry_count), kShortestTimeout, kLongestTimeout));
  connection.retries = Req::CmRetries::of(req.cm_retries);
  return request;
}

void read_reply(const wire::Mad& mad, const Limits& limits, Connection& connection) {
  Offer& offer = connection.peer.offer;
  connection.peer_has_spoken = true;
  if (connection.is_lookup()) {
    const auto message = mad.as<wire::SidrRep>();
    offer.qpn = message.qpn.get();
    offer.qkey = message.qkey.get();
    offer.private_data = data_in(message);
    return;
  }
  const auto rep = mad.as<wire::Rep>();
  connection.peer.id = rep.local_id.get();
  connection.peer.guid = rep.guid.get();
  connection.peer.psn = Psn(rep.psn.get());
  connection.ack_timeout = hw::ack_timeout_for(connection.ack_timeout, TimeCode::of(rep.ack_delay));
  offer.qpn = rep.qpn.get();
  read_depths(rep, limits, offer);
  offer.retry_count = connection.own.offer.retry_count;
  offer.rnr_retry_count = wire::Rep::RnrRetryCount::of(rep.rnr_retry_count);
  offer.ece.vendor_id = rep.ece_vendor_high << 16 | rep.ece_vendor_middle << 8 | rep.ece_vendor_low;
  offer.ece.options = offer.ece.vendor_id != 0 ? mad.ece_options.get() : 0;
  offer.private_data = data_in(rep);
}

Reason reason_of(wire::SidrStatus status) noexcept {
  if (status == wire::SidrStatus::unsupported) return Reason::no_listener;
  return status == wire::SidrStatus::no_qp ? Reason::no_resources : Reason::consumer;
}

}  // namespace manaq::cm
