// Listening, connecting and disconnecting.
#include <algorithm>

#include "base/fail.hpp"
#include "base/log.hpp"
#include "verbs/cm/id.hpp"
#include "verbs/cm/ucma_bridge.hpp"
#include "verbs/injection.hpp"

namespace manaq::verbs {
namespace {

using Session = UcmaBridge::Session;

constexpr std::uint8_t kMostRetries = 7;
constexpr std::uint8_t kRnrTimer = 0;  // 655 ms, as in Linux's cm_init_qp_rtr_attr
constexpr int kDefaultBacklog = 1024;

cm::Id handle_of(const Id& id, const char* action) {
  require(id.handle && id.step >= Id::Step::requesting, action, "the id has no connection");
  return *id.handle;
}

std::vector<std::byte> bytes_at(const void* data, std::uint8_t length) {
  const auto* first = static_cast<const std::byte*>(data);
  return first != nullptr ? std::vector(first, first + length) : std::vector<std::byte>();
}

// With no parameters, or with 0xFF, a READ depth is as large as the device and the peer allow.
cm::Offer offer_of(const Id& id, const rdma_conn_param* given, const char* action) {
  const Limits& limits = id.bridge.stack().device().limits();
  const auto depth = [&](std::uint8_t rdma_conn_param::* ours, std::uint8_t cm::Offer::* theirs,
                         std::uint8_t limit) {
    const bool is_open = given == nullptr || given->*ours == RDMA_MAX_RESP_RES || id.is_datagram();
    require(is_open || given->*ours <= limit, action, "a READ depth is above the device's limit");
    const std::uint8_t wanted = is_open ? limit : given->*ours;
    return id.peer_offer ? std::min(wanted, *id.peer_offer.*theirs) : wanted;
  };
  const std::uint32_t given_qpn = given != nullptr ? given->qp_num : 0;
  cm::Offer offer{
      .qpn = id.qp != nullptr ? id.qp->qp_num : given_qpn,
      .responder_resources = depth(&rdma_conn_param::responder_resources,
                                   &cm::Offer::responder_resources, limits.max_qp_rd_atom),
      .initiator_depth = depth(&rdma_conn_param::initiator_depth, &cm::Offer::initiator_depth,
                               limits.max_qp_init_rd_atom),
      .ece = id.local_ece};
  if (given == nullptr) return offer;
  offer.retry_count = std::min(given->retry_count, kMostRetries);
  offer.rnr_retry_count = std::min(given->rnr_retry_count, kMostRetries);
  offer.private_data = bytes_at(given->private_data, given->private_data_len);
  return offer;
}

int mask_for(const Id& id, ibv_qp_state state) {
  constexpr int kInit = IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT;
  if (state == IBV_QPS_INIT) return kInit | (id.is_datagram() ? IBV_QP_QKEY : IBV_QP_ACCESS_FLAGS);
  require(state == IBV_QPS_RTR || state == IBV_QPS_RTS, "give a QP's attributes",
          "the state is not INIT, RTR or RTS");
  if (id.is_datagram()) return IBV_QP_STATE | (state == IBV_QPS_RTS ? IBV_QP_SQ_PSN : 0);
  require(id.peer_offer.has_value(), "give a QP's attributes", "the peer has not spoken yet");
  if (state == IBV_QPS_RTR) {
    return IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
           IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER;
  }
  return IBV_QP_STATE | IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
         IBV_QP_MAX_QP_RD_ATOMIC;
}

std::pair<ibv_qp_attr, int> attributes_for(Id& id, ibv_qp_state state) {
  const Limits& limits = id.bridge.stack().device().limits();
  const Session session(id.bridge);
  const int mask = mask_for(id, state);
  ibv_qp_attr attributes{};
  if (id.peer_offer && !id.is_datagram())
    attributes = session.manager().attributes(handle_of(id, "give a QP's attributes"));
  attributes.qp_state = state;
  attributes.port_num = kPort;
  attributes.qkey = id.is_datagram() ? cm::kUdpQkey : 0;
  attributes.timeout = id.ack_timeout.value_or(attributes.timeout);
  attributes.min_rnr_timer = kRnrTimer;
  attributes.max_rd_atomic = std::min(attributes.max_rd_atomic, limits.max_qp_init_rd_atom);
  attributes.max_dest_rd_atomic = std::min(attributes.max_dest_rd_atomic, limits.max_qp_rd_atom);
  return {attributes, mask};
}

void connect_qp(Id& id, const cm::Offer* own) {
  if (id.qp == nullptr || id.is_datagram()) return;
  for (const ibv_qp_state state : {IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS})
    move_qp(id, *id.qp, state, own);
}

void accept_request(Id& id, const rdma_conn_param* given) {
  constexpr const char* kAction = "accept a request";
  require(id.step == Id::Step::requested, kAction, "the id has none that is undecided");
  const cm::Offer offer = offer_of(id, given, kAction);
  connect_qp(id, &offer);
  const Session session(id.bridge);
  session.manager().accept(handle_of(id, kAction), offer);
  id.step = Id::Step::accepted;
}

int reject_with(rdma_cm_id* id, const void* data, std::uint8_t length, cm::Reason reason) {
  return minus_one_on_error([&] {
    UcmaBridge& bridge = Id::of(id).bridge;
    Session(bridge).manager().reject(handle_of(Id::of(id), "reject"), bytes_at(data, length),
                                     reason);
    bridge.await_sent();
  });
}

}  // namespace

void move_qp(Id& id, ibv_qp& qp, ibv_qp_state state, const cm::Offer* own) {
  auto [attributes, mask] = attributes_for(id, state);
  if (own != nullptr) {
    attributes.max_dest_rd_atomic = own->responder_resources;
    attributes.max_rd_atomic = own->initiator_depth;
  }
  if (ibv_modify_qp(&qp, &attributes, mask) != 0) fail_with_errno("bring up the id's QP");
}

void accept_reply(Id& id) {
  connect_qp(id, nullptr);
  const Session session(id.bridge);
  session.manager().establish(handle_of(id, "establish a connection"));
  id.step = Id::Step::accepted;
}

void flush_qp(Id& id) noexcept {
  ibv_qp_attr attributes{};
  attributes.qp_state = IBV_QPS_ERR;
  if (id.qp != nullptr) ibv_modify_qp(id.qp, &attributes, IBV_QP_STATE);
}

extern "C" {

int rdma_listen(rdma_cm_id* id, int backlog) {
  return minus_one_on_error([&] {
    injection::check(Verb::cm_listen);
    Id& self = Id::of(id);
    const Session session(self.bridge);
    if (self.step == Id::Step::idle) self.bridge.bind(self, {IpAddress::from_ipv4({})});
    require(self.step == Id::Step::bound, "listen", "the id is in use");
    self.bridge.listen(self, backlog > 0 ? backlog : kDefaultBacklog);
    log::info("listening on {}", Endpoint{self.source(), self.path.local.port}.to_string());
  });
}

int rdma_connect(rdma_cm_id* id, rdma_conn_param* conn_param) {
  Id& self = Id::of(id);
  const int result = minus_one_on_error([&] {
    injection::check(Verb::cm_connect);
    const Session session(self.bridge);
    require(self.step == Id::Step::route_resolved, "connect",
            "it follows rdma_resolve_route, once");
    self.path.ack_timeout = self.ack_timeout.value_or(kPacketLifetime + 1);
    self.own_offer = offer_of(self, conn_param, "connect");
    self.bridge.request(self);
    self.step = Id::Step::requesting;
  });
  return result != 0 ? result : complete(self);
}

int rdma_accept(rdma_cm_id* id, rdma_conn_param* conn_param) {
  Id& self = Id::of(id);
  if (self.step == Id::Step::requesting) return minus_one_on_error([&] { accept_reply(self); });
  const int result = minus_one_on_error([&] {
    injection::check(Verb::cm_accept);
    accept_request(self, conn_param);
  });
  return result != 0 || self.is_datagram() ? result : complete(self);
}

int rdma_establish(rdma_cm_id* id) {
  return minus_one_on_error([&] {
    require(id->qp == nullptr, "establish a connection", "an id with a QP does that itself");
    accept_reply(Id::of(id));
  });
}

int rdma_notify(rdma_cm_id* id, ibv_event_type event) {
  return minus_one_on_error([&] {
    require(event == IBV_EVENT_COMM_EST, "notify an id", "the event is not IBV_EVENT_COMM_EST");
    const Session session(Id::of(id).bridge);
    session.manager().establish(handle_of(Id::of(id), "notify an id"));
  });
}

int rdma_reject(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
  return reject_with(id, private_data, private_data_len, cm::Reason::consumer);
}

int rdma_reject_ece(rdma_cm_id* id, const void* private_data, std::uint8_t private_data_len) {
  return reject_with(id, private_data, private_data_len, cm::Reason::option_unsupported);
}

int rdma_disconnect(rdma_cm_id* id) {
  Id& self = Id::of(id);
  const int result = minus_one_on_error([&] {
    flush_qp(self);
    const Session session(self.bridge);
    if (!self.has_ended) session.manager().disconnect(handle_of(self, "disconnect"));
    self.bridge.note_hang_up(self);
  });
  const bool awaits_end =
      self.step == Id::Step::accepted && !self.is_datagram() && !self.told_of_end;
  return result != 0 || !awaits_end ? result : complete(self);
}

int rdma_init_qp_attr(rdma_cm_id* id, ibv_qp_attr* qp_attr, int* qp_attr_mask) {
  return minus_one_on_error([&] {
    require(id->verbs != nullptr, "give a QP's attributes", "the id has no address yet");
    std::tie(*qp_attr, *qp_attr_mask) = attributes_for(Id::of(id), qp_attr->qp_state);
  });
}

int rdma_set_local_ece(rdma_cm_id* id, ibv_ece* ece) {
  return minus_one_on_error([&] {
    require(id->qp == nullptr && ece != nullptr && ece->vendor_id != 0 && ece->comp_mask == 0,
            "set an id's ECE", "it needs an id with no QP, a vendor_id, and a comp_mask of 0");
    Id::of(id).local_ece = *ece;
  });
}

int rdma_get_remote_ece(rdma_cm_id* id, ibv_ece* ece) {
  return minus_one_on_error([&] {
    require(id->qp == nullptr && ece != nullptr, "get a peer's ECE", "it needs an id with no QP");
    const std::scoped_lock lock(Id::of(id).bridge.shard());
    *ece = Id::of(id).peer_offer.value_or(cm::Offer{}).ece;
  });
}

}  // extern "C"
}  // namespace manaq::verbs
