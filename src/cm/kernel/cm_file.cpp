#include "cm/kernel/cm_file.hpp"

#include <fcntl.h>
#include <netinet/in.h>
#include <rdma/rdma_user_cm.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <tuple>

#include "base/addresses.hpp"
#include "base/bytes.hpp"
#include "base/fail.hpp"
#include "base/socket.hpp"

namespace manaq::cm {
namespace {

// Where the ABI has a sockaddr_in6, a sockaddr_in fits too.
sockaddr_in6 to_kernel(const Endpoint& endpoint, unsigned interface) noexcept {
  const int scope = is_link_local(endpoint.address) ? static_cast<int>(interface) : 0;
  return std::bit_cast<sockaddr_in6>(SocketAddress(endpoint, scope));
}

Endpoint from_kernel(const sockaddr_in6& address) noexcept {
  return std::bit_cast<SocketAddress>(address).endpoint();
}

rdma_ucm_conn_param parameters_of(const Offer& offer) noexcept {
  rdma_ucm_conn_param parameters{};
  parameters.qp_num = offer.qpn;
  std::ranges::copy(offer.private_data, writable_bytes_of(parameters.private_data).begin());
  parameters.private_data_len = static_cast<std::uint8_t>(offer.private_data.size());
  parameters.responder_resources = offer.responder_resources;
  parameters.initiator_depth = offer.initiator_depth;
  parameters.flow_control = 1;
  parameters.retry_count = offer.retry_count;
  parameters.rnr_retry_count = offer.rnr_retry_count;
  parameters.valid = 1;
  return parameters;
}

}  // namespace

CmFile::CmFile(driver::uverbs::System& system, unsigned interface)
    : system_(system),
      interface_(interface),
      file_([&] { return system.open(system.root() / "dev/infiniband/rdma_cm", O_NONBLOCK); }) {
  if (file_) return;
  fail_with_errno("open /dev/infiniband/rdma_cm",
                  errno == ENOENT ? "as root, run `modprobe rdma_ucm`"
                                  : "as root, run `chmod 666 /dev/infiniband/rdma_cm`");
}

template <class Request>
CmFile::Refusal CmFile::send(std::uint32_t code, const Request& request,
                             std::size_t response_bytes) const noexcept {
  std::array<std::byte, sizeof(rdma_ucm_cmd_hdr) + sizeof request> command{};
  store(command.data(),
        rdma_ucm_cmd_hdr{code, sizeof request, static_cast<std::uint16_t>(response_bytes)});
  store(&command[sizeof(rdma_ucm_cmd_hdr)], request);
  return system_.write(fd(), command) ? Refusal() : std::errc{errno};
}

template <class Value>
CmFile::Refusal CmFile::set_option(Handle handle, std::uint32_t option,
                                   Value value) const noexcept {
  return send(RDMA_USER_CM_CMD_SET_OPTION,
              rdma_ucm_set_option{address_of(bytes_of(value).data()), raw(handle), RDMA_OPTION_ID,
                                  option, sizeof value});
}

std::optional<CmFile::Event> CmFile::next_event() const {
  rdma_ucm_event_resp got{};
  if (send(RDMA_USER_CM_CMD_GET_EVENT, rdma_ucm_get_event{address_of(bytes_of(got).data())},
           sizeof got))
    return std::nullopt;
  const rdma_ucm_conn_param& said = got.param.conn;
  const auto data = bytes_of(said.private_data).first(said.private_data_len);
  return Event{.type = static_cast<EventType>(got.event),
               .id = Id{got.uid},
               .handle = Handle{got.id},
               .status = static_cast<std::int32_t>(got.status),
               .offer = {.qpn = said.qp_num,
                         .responder_resources = said.responder_resources,
                         .initiator_depth = said.initiator_depth,
                         .retry_count = said.retry_count,
                         .rnr_retry_count = said.rnr_retry_count,
                         .ece = {got.ece.vendor_id, got.ece.attr_mod, 0},
                         .private_data = {data.begin(), data.end()}}};
}

CmFile::Handle CmFile::create(Id id, const std::string& action) const {
  rdma_ucm_create_id_resp created{};
  const rdma_ucm_create_id request{
      raw(id), address_of(bytes_of(created).data()), RDMA_PS_TCP, 0, {}};
  if (!send(RDMA_USER_CM_CMD_CREATE_ID, request, sizeof created)) return Handle{created.id};
  fail_with_errno(action, errno == EACCES ? "open the device after the fork or the change of user"
                                          : "see what `dmesg` says");
}

void CmFile::destroy(Handle handle) const noexcept {
  rdma_ucm_destroy_id_resp events_read{};
  std::ignore = send(RDMA_USER_CM_CMD_DESTROY_ID,
                     rdma_ucm_destroy_id{address_of(bytes_of(events_read).data()), raw(handle), 0},
                     sizeof events_read);
}

CmFile::Refusal CmFile::bind(Handle handle, const Endpoint& local) const noexcept {
  return send(RDMA_USER_CM_CMD_BIND_IP,
              rdma_ucm_bind_ip{0, to_kernel(local, interface_), raw(handle)});
}

CmFile::Refusal CmFile::set_ip_versions(Handle handle, IpVersions versions) const noexcept {
  return set_option(handle, RDMA_OPTION_ID_AFONLY, versions == IpVersions::own ? 1 : 0);
}

CmFile::Refusal CmFile::set_traffic_class(Handle handle, std::uint8_t value) const noexcept {
  return set_option(handle, RDMA_OPTION_ID_TOS, value);
}

CmFile::Refusal CmFile::set_ack_timeout(Handle handle, std::uint8_t value) const noexcept {
  return set_option(handle, RDMA_OPTION_ID_ACK_TIMEOUT, value);
}

CmFile::Refusal CmFile::listen(Handle handle, std::uint32_t backlog) const noexcept {
  return send(RDMA_USER_CM_CMD_LISTEN, rdma_ucm_listen{raw(handle), backlog});
}

CmFile::Refusal CmFile::resolve_address(Handle handle, const Endpoint& local, const Endpoint& peer,
                                        std::uint32_t milliseconds) const noexcept {
  return send(RDMA_USER_CM_CMD_RESOLVE_IP,
              rdma_ucm_resolve_ip{to_kernel(local, interface_), to_kernel(peer, interface_),
                                  raw(handle), milliseconds});
}

CmFile::Refusal CmFile::resolve_route(Handle handle, std::uint32_t milliseconds) const noexcept {
  return send(RDMA_USER_CM_CMD_RESOLVE_ROUTE, rdma_ucm_resolve_route{raw(handle), milliseconds});
}

CmFile::Refusal CmFile::connect(Handle handle, const Offer& offer) const noexcept {
  return send(RDMA_USER_CM_CMD_CONNECT,
              rdma_ucm_connect{
                  parameters_of(offer), raw(handle), 0, {offer.ece.vendor_id, offer.ece.options}});
}

CmFile::Refusal CmFile::accept(Handle handle, Id id, const Offer& offer) const noexcept {
  return send(
      RDMA_USER_CM_CMD_ACCEPT,
      rdma_ucm_accept{
          raw(id), parameters_of(offer), raw(handle), 0, {offer.ece.vendor_id, offer.ece.options}});
}

CmFile::Refusal CmFile::confirm(Handle handle) const noexcept {
  rdma_ucm_accept request{};
  request.id = raw(handle);
  return send(RDMA_USER_CM_CMD_ACCEPT, request);
}

void CmFile::notify(Handle handle) const noexcept {
  std::ignore = send(RDMA_USER_CM_CMD_NOTIFY, rdma_ucm_notify{raw(handle), IBV_EVENT_COMM_EST});
}

// The kernel sends only these two reasons.
void CmFile::reject(Handle handle, std::span<const std::byte> data, Reason reason) const noexcept {
  rdma_ucm_reject request{};
  request.id = raw(handle);
  request.private_data_len = static_cast<std::uint8_t>(data.size());
  request.reason =
      static_cast<std::uint8_t>(reason == Reason::option_unsupported ? reason : Reason::consumer);
  std::ranges::copy(data, writable_bytes_of(request.private_data).begin());
  std::ignore = send(RDMA_USER_CM_CMD_REJECT, request);
}

void CmFile::disconnect(Handle handle) const noexcept {
  std::ignore = send(RDMA_USER_CM_CMD_DISCONNECT, rdma_ucm_disconnect{raw(handle)});
}

std::optional<CmFile::Ends> CmFile::ends(Handle handle) const noexcept {
  rdma_ucm_query_route_resp route{};
  if (send(RDMA_USER_CM_CMD_QUERY_ROUTE,
           rdma_ucm_query{address_of(bytes_of(route).data()), raw(handle), 0}, sizeof route))
    return std::nullopt;
  return Ends{route.node_guid, route.port_num, from_kernel(route.src_addr),
              from_kernel(route.dst_addr)};
}

std::optional<ibv_qp_attr> CmFile::attributes(Handle handle) const noexcept {
  const auto refuses = [&](ibv_qp_state state, ib_uverbs_qp_attr& answer) {
    return send(RDMA_USER_CM_CMD_INIT_QP_ATTR,
                rdma_ucm_init_qp_attr{address_of(bytes_of(answer).data()), raw(handle), state},
                sizeof answer);
  };
  ib_uverbs_qp_attr receiving{};
  ib_uverbs_qp_attr sending{};
  if (refuses(IBV_QPS_RTR, receiving) || refuses(IBV_QPS_RTS, sending)) return std::nullopt;
  if (receiving.path_mtu < IBV_MTU_256 || receiving.path_mtu > IBV_MTU_4096) return std::nullopt;
  ibv_qp_attr attributes{};
  attributes.ah_attr.grh.flow_label = receiving.ah_attr.grh.flow_label;
  attributes.ah_attr.grh.traffic_class = receiving.ah_attr.grh.traffic_class;
  attributes.path_mtu = static_cast<ibv_mtu>(receiving.path_mtu);
  attributes.dest_qp_num = receiving.dest_qp_num;
  attributes.rq_psn = receiving.rq_psn;
  attributes.sq_psn = sending.sq_psn;
  attributes.timeout = sending.timeout;
  return attributes;
}

}  // namespace manaq::cm
