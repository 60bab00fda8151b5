#include <fmt/core.h>
#include <ifaddrs.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>

#include <array>
#include <chrono>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "base/addresses.hpp"
#include "verbs/cm/addresses.hpp"
#include "verbs/fixture.hpp"

namespace manaq::test {
namespace {

using CmEvent = std::unique_ptr<rdma_cm_event, int (*)(rdma_cm_event*)>;

struct SocketAddress {
  SocketAddress(const char* address, std::uint16_t port)
      : storage(verbs::socket_address_of({IpAddress::parse(address), port})) {}
  sockaddr* get() { return reinterpret_cast<sockaddr*>(&storage); }

  sockaddr_storage storage;
};

CmEvent await(rdma_event_channel* channel, rdma_cm_event_type type, int status = 0) {
  rdma_cm_event* event = nullptr;
  if (!becomes_readable(channel->fd) || rdma_get_cm_event(channel, &event) != 0)
    throw std::runtime_error(std::string("no event came for ") + rdma_event_str(type));
  EXPECT_STREQ(rdma_event_str(event->event), rdma_event_str(type));
  EXPECT_EQ(event->status, status);
  return {event, rdma_ack_cm_event};
}

ibv_qp_init_attr small_qp(ibv_qp_type type) {
  ibv_qp_init_attr wanted{};
  wanted.cap = {4, 4, 1, 1, 16};
  wanted.qp_type = type;
  return wanted;
}

rdma_conn_param saying(std::string_view text, std::uint8_t responder = 0,
                       std::uint8_t initiator = 0) {
  return {text.data(), static_cast<std::uint8_t>(text.size()), responder, initiator, 0, 7, 7, 0, 0};
}

std::string text_of(const CmEvent& event) {
  return static_cast<const char*>(event->param.conn.private_data);
}

int error_of(int result) { return result == -1 ? errno : result; }

// Its own address, and its peer's.
std::string ends_of(rdma_cm_id* id) {
  return verbs::endpoint_of(*rdma_get_local_addr(id)).address.to_string() + " " +
         verbs::endpoint_of(*rdma_get_peer_addr(id)).address.to_string();
}

std::vector<std::string> host_addresses() {
  std::vector<std::string> found{"127.0.0.1", "127.0.1.1", "::1"};
  ifaddrs* first = nullptr;
  EXPECT_EQ(getifaddrs(&first), 0);
  for (const ifaddrs* each = first; each != nullptr; each = each->ifa_next) {
    const int family = each->ifa_addr != nullptr ? each->ifa_addr->sa_family : AF_UNSPEC;
    if (family != AF_INET && family != AF_INET6) continue;
    const IpAddress address = verbs::endpoint_of(*each->ifa_addr).address;
    if (!is_loopback(address)) found.push_back(address.to_string());
  }
  freeifaddrs(first);
  return found;
}

class VerbsCm : public testing::Test {
 protected:
  void TearDown() override {
    for (rdma_cm_id* id : ids_) rdma_destroy_ep(id);
    rdma_destroy_event_channel(server_);
    rdma_destroy_event_channel(client_);
  }

  rdma_cm_id* make_id(rdma_event_channel* channel, rdma_port_space space = RDMA_PS_TCP) {
    EXPECT_EQ(rdma_create_id(channel, &ids_.emplace_back(), this, space), 0);
    return ids_.back();
  }

  std::uint16_t listen_on(const char* address, rdma_port_space space = RDMA_PS_TCP) {
    listener_ = make_id(server_, space);
    EXPECT_EQ(rdma_bind_addr(listener_, SocketAddress(address, 0).get()), 0);
    EXPECT_EQ(rdma_listen(listener_, 0), 0);
    return ntohs(rdma_get_src_port(listener_));
  }

  // Returns the error number.
  int listen_on(const char* address, std::uint16_t port, std::optional<int> one_version = {}) {
    listener_ = make_id(server_);
    if (one_version) {
      EXPECT_EQ(rdma_set_option(listener_, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &*one_version,
                                sizeof(int)),
                0);
    }
    const int error = error_of(rdma_bind_addr(listener_, SocketAddress(address, port).get()));
    return error != 0 ? error : error_of(rdma_listen(listener_, 0));
  }

  rdma_cm_id* listener_reached_by(const char* address, std::uint16_t port) {
    request(address, port);
    const CmEvent event = await(server_, RDMA_CM_EVENT_CONNECT_REQUEST);
    ids_.push_back(event->id);
    return event->listen_id;
  }

  static void add_qp(rdma_cm_id* id) {
    ibv_qp_init_attr wanted = small_qp(id->qp_type);
    ASSERT_EQ(rdma_create_qp(id, nullptr, &wanted), 0);
  }

  rdma_cm_id* request(const char* address, std::uint16_t port,
                      rdma_conn_param given = saying("hello"),
                      rdma_port_space space = RDMA_PS_TCP) {
    rdma_cm_id* id = make_id(client_, space);
    EXPECT_EQ(rdma_resolve_addr(id, nullptr, SocketAddress(address, port).get(), 1000), 0);
    await(client_, RDMA_CM_EVENT_ADDR_RESOLVED);
    EXPECT_EQ(rdma_resolve_route(id, 1000), 0);
    await(client_, RDMA_CM_EVENT_ROUTE_RESOLVED);
    add_qp(id);
    EXPECT_EQ(rdma_connect(id, &given), 0);
    return id;
  }

  CmEvent take_request(rdma_event_channel* channel) {
    CmEvent event = await(channel, RDMA_CM_EVENT_CONNECT_REQUEST);
    EXPECT_EQ(event->listen_id, listener_);
    EXPECT_EQ(event->id->context, this);
    add_qp(ids_.emplace_back(event->id));
    return event;
  }

  void destroy(rdma_cm_id* id) {
    std::erase(ids_, id);
    rdma_destroy_ep(id);
  }

  rdma_event_channel* server_ = rdma_create_event_channel();
  rdma_event_channel* client_ = rdma_create_event_channel();
  rdma_cm_id* listener_ = nullptr;
  std::vector<rdma_cm_id*> ids_;
};

TEST_F(VerbsCm, AConnectionCarriesPrivateDataAndReadDepths) {
  for (const char* address : {"192.0.2.1", "2001:db8::1", "127.0.0.1"}) {
    rdma_cm_id* active = request(address, listen_on("::"), saying("hello", 2, 5));
    CmEvent asked = take_request(server_);
    rdma_cm_id* passive = asked->id;
    EXPECT_EQ(text_of(asked), "hello");
    EXPECT_EQ(asked->param.conn.responder_resources, 5);
    EXPECT_EQ(rdma_get_dst_port(passive), rdma_get_src_port(active));
    rdma_conn_param answer = saying("welcome", 3, RDMA_MAX_INIT_DEPTH);
    ASSERT_EQ(rdma_accept(passive, &answer), 0);
    EXPECT_EQ(text_of(await(client_, RDMA_CM_EVENT_ESTABLISHED)), "welcome");
    await(server_, RDMA_CM_EVENT_ESTABLISHED);

    ibv_qp_attr now{};
    ibv_qp_init_attr initial{};
    ASSERT_EQ(ibv_query_qp(active->qp, &now, ~0, &initial), 0);
    EXPECT_EQ(std::tuple(now.qp_state, now.dest_qp_num, now.max_rd_atomic, now.max_dest_rd_atomic),
              std::tuple(IBV_QPS_RTS, passive->qp->qp_num, 3, 2));
    ASSERT_EQ(rdma_disconnect(passive), 0);
    EXPECT_EQ(passive->qp->state, IBV_QPS_ERR);
    await(client_, RDMA_CM_EVENT_DISCONNECTED);
    await(server_, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(rdma_disconnect(active), 0);
    for (rdma_cm_id* id : {active, passive}) destroy(id);
  }
}

TEST_F(VerbsCm, TimeWaitLastsAnAckTimeOutFromTheProgramsOwnDisconnect) {
  using namespace std::chrono;
  rdma_cm_id* active = request("192.0.2.1", listen_on("0.0.0.0"));
  rdma_cm_id* passive = take_request(server_)->id;
  ASSERT_EQ(rdma_accept(passive, nullptr), 0);
  await(client_, RDMA_CM_EVENT_ESTABLISHED);
  await(server_, RDMA_CM_EVENT_ESTABLISHED);
  for (rdma_cm_id* id : {active, passive}) {
    const auto start = steady_clock::now();
    ASSERT_EQ(rdma_disconnect(id), 0);
    await(id->channel, RDMA_CM_EVENT_DISCONNECTED);
    EXPECT_EQ(await(id->channel, RDMA_CM_EVENT_TIMEWAIT_EXIT)->id, id);
    EXPECT_GE(steady_clock::now() - start, 536ms);
  }
}

TEST_F(VerbsCm, TheHostsAddressesAreShownAsTheyWereGiven) {
  for (const std::string& address : host_addresses()) {
    const std::uint16_t port = listen_on(address.c_str());
    EXPECT_EQ(verbs::endpoint_of(*rdma_get_local_addr(listener_)).address.to_string(), address);
    EXPECT_NE(listener_->verbs, nullptr);
    const std::string both = fmt::format("{0} {0}", address);
    EXPECT_EQ(ends_of(request(address.c_str(), port)), both);
    rdma_cm_id* passive = take_request(server_)->id;
    EXPECT_EQ(ends_of(passive), both);
    const IpAddress gid = IpAddress::from_gid(passive->route.addr.addr.ibaddr.dgid);
    EXPECT_EQ(gid.to_string(), gid.is_ipv4() ? "192.0.2.1" : "2001:db8::1");
  }
}

TEST_F(VerbsCm, EachOfTheHostsAddressesMayHaveAListenerOnOnePort) {
  constexpr std::uint16_t kPort = 7000;
  std::map<std::string, rdma_cm_id*> listeners;
  for (const char* address : {"127.0.0.1", "127.0.0.2", "192.0.2.1"}) {
    ASSERT_EQ(listen_on(address, kPort), 0);
    listeners[address] = listener_;
  }
  EXPECT_EQ(listen_on("127.0.0.2", kPort), EADDRINUSE);
  for (const auto& [address, listener] : listeners)
    EXPECT_EQ(listener_reached_by(address.c_str(), kPort), listener);
  destroy(listeners["127.0.0.1"]);
  destroy(listeners["192.0.2.1"]);
  for (const char* address : {"127.0.0.2", "192.0.2.1"})
    EXPECT_EQ(listener_reached_by(address, kPort), listeners["127.0.0.2"]);
}

TEST_F(VerbsCm, TheIpVersionsShareAPortIfEachKeepsToItsOwn) {
  constexpr std::uint16_t kPort = 7000;
  ASSERT_EQ(listen_on("0.0.0.0", kPort), 0);
  const rdma_cm_id* ipv4 = listener_;
  EXPECT_EQ(listen_on("::", kPort), EADDRINUSE);
  ASSERT_EQ(listen_on("::", kPort, 1), 0);
  EXPECT_EQ(listener_reached_by("::1", kPort), listener_);
  EXPECT_EQ(listener_reached_by("127.0.0.1", kPort), ipv4);
  destroy(listener_);
  ASSERT_EQ(listen_on("::1", kPort), 0);
  EXPECT_EQ(listener_reached_by("::1", kPort), listener_);

  ASSERT_EQ(listen_on("0.0.0.0", kPort + 1, 0), 0);
  EXPECT_EQ(listener_reached_by("::1", kPort + 1), listener_);
}

TEST_F(VerbsCm, AnUnreachablePeerIsAnAddressErrorAndTheIdMayTryAgain) {
  rdma_cm_id* id = make_id(client_);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, SocketAddress("203.0.113.9", 1).get(), 1000), 0);
  await(client_, RDMA_CM_EVENT_ADDR_ERROR, -ETIMEDOUT);
  EXPECT_EQ(error_of(rdma_resolve_route(id, 1000)), EINVAL);
  ASSERT_EQ(rdma_resolve_addr(id, nullptr, SocketAddress("127.0.0.1", 1).get(), 1000), 0);
  await(client_, RDMA_CM_EVENT_ADDR_RESOLVED);
  EXPECT_EQ(ends_of(id), "127.0.0.1 127.0.0.1");
}

TEST_F(VerbsCm, BothEndsGetLinuxsTimers) {
  rdma_cm_id* active = request("192.0.2.1", listen_on("0.0.0.0"));
  rdma_cm_id* passive = take_request(server_)->id;
  ASSERT_EQ(rdma_accept(passive, nullptr), 0);
  await(client_, RDMA_CM_EVENT_ESTABLISHED);
  for (const rdma_cm_id* id : {active, passive}) {
    ibv_qp_attr now{};
    ibv_qp_init_attr initial{};
    ASSERT_EQ(ibv_query_qp(id->qp, &now, ~0, &initial), 0);
    EXPECT_EQ(now.min_rnr_timer, 0);
    EXPECT_EQ(now.timeout, 17);
    EXPECT_EQ(id->route.path_rec->packet_life_time, 16);
  }
}

TEST_F(VerbsCm, RejectionsGiveTheirReasons) {
  const std::uint16_t port = listen_on("0.0.0.0");
  rdma_cm_id* active = request("192.0.2.1", port);
  ASSERT_EQ(rdma_reject(take_request(server_)->id, "full", 4), 0);
  EXPECT_EQ(text_of(await(client_, RDMA_CM_EVENT_REJECTED, 28)), "full");
  EXPECT_EQ(active->qp->state, IBV_QPS_ERR);
  request("192.0.2.1", 9);
  await(client_, RDMA_CM_EVENT_REJECTED, 8);
  request("2001:db8::1", port);
  await(client_, RDMA_CM_EVENT_REJECTED, 8);
}

TEST_F(VerbsCm, ALookUpGivesBothEndsTheWayToTheOther) {
  request("192.0.2.1", listen_on("0.0.0.0", RDMA_PS_UDP), saying("hello"), RDMA_PS_UDP);
  const CmEvent asked = take_request(server_);
  EXPECT_EQ(asked->param.ud.ah_attr.is_global, 1);
  EXPECT_EQ(asked->id->qp->state, IBV_QPS_RTS);
  ASSERT_EQ(rdma_accept(asked->id, nullptr), 0);
  const CmEvent found = await(client_, RDMA_CM_EVENT_ESTABLISHED);
  EXPECT_EQ(found->param.ud.qp_num, asked->id->qp->qp_num);
  EXPECT_EQ(found->param.ud.qkey, RDMA_UDP_QKEY);
  EXPECT_EQ(IpAddress::from_gid(found->param.ud.ah_attr.grh.dgid).to_string(), "192.0.2.1");
}

TEST_F(VerbsCm, EachBadCallHasItsErrorNumber) {
  const std::uint16_t port = listen_on("192.0.2.1");
  rdma_cm_id* id = make_id(client_);
  EXPECT_EQ(error_of(rdma_bind_addr(id, SocketAddress("0.0.0.0", port).get())), EADDRINUSE);
  EXPECT_EQ(error_of(rdma_bind_addr(id, SocketAddress("203.0.113.9", 1).get())), EADDRNOTAVAIL);
  sockaddr local{.sa_family = AF_UNIX, .sa_data = {}};
  EXPECT_EQ(error_of(rdma_bind_addr(id, &local)), EAFNOSUPPORT);
  for (const int result : {error_of(rdma_resolve_route(id, 1)), error_of(rdma_connect(id, nullptr)),
                           error_of(rdma_accept(id, nullptr)), error_of(rdma_disconnect(id))})
    EXPECT_EQ(result, EINVAL);
  EXPECT_EQ(error_of(rdma_join_multicast(id, &local, nullptr)), EINVAL);
  rdma_cm_event* event = nullptr;
  make_non_blocking(client_->fd);
  EXPECT_EQ(error_of(rdma_get_cm_event(client_, &event)), EAGAIN);

  destroy(listener_);
  ASSERT_EQ(rdma_resolve_addr(id, SocketAddress("0.0.0.0", port).get(),
                              SocketAddress("192.0.2.1", 1).get(), 1),
            0);
  ASSERT_EQ(rdma_resolve_route(id, 1), 0);
  add_qp(id);
  const std::string too_long(57, 'x');
  for (rdma_conn_param bad : {saying(too_long), saying("", 17)})
    EXPECT_EQ(error_of(rdma_connect(id, &bad)), EINVAL);
}

TEST_F(VerbsCm, UndeliveredRequestsEndWithTheirListener) {
  request("192.0.2.1", listen_on("0.0.0.0"));
  ASSERT_TRUE(becomes_readable(server_->fd));
  destroy(listener_);
  EXPECT_FALSE(readable(server_->fd, 0));
  await(client_, RDMA_CM_EVENT_REJECTED, 28);
}

TEST_F(VerbsCm, UndeliveredRequestsMigrateWithTheirListener) {
  request("192.0.2.1", listen_on("0.0.0.0"));
  ASSERT_TRUE(becomes_readable(server_->fd));
  ASSERT_EQ(rdma_migrate_id(listener_, client_), 0);
  EXPECT_FALSE(readable(server_->fd, 0));
  EXPECT_EQ(take_request(client_)->id->channel, client_);
}

TEST_F(VerbsCm, AnIdMayOutliveItsChannel) {
  const rdma_cm_id* active = request("192.0.2.1", listen_on("0.0.0.0"));
  rdma_destroy_event_channel(client_);
  client_ = rdma_create_event_channel();
  ASSERT_EQ(rdma_reject(take_request(server_)->id, nullptr, 0), 0);
  EXPECT_TRUE(becomes_readable(active->channel->fd));
  EXPECT_FALSE(readable(client_->fd, 0));
}

TEST_F(VerbsCm, ASynchronousDisconnectAfterAFailedAcceptDoesNotWait) {
  listener_ = make_id(nullptr);
  ASSERT_EQ(rdma_listen(listener_, 1), 0);
  rdma_cm_id* active = request("192.0.2.1", ntohs(rdma_get_src_port(listener_)));
  rdma_cm_id* passive = nullptr;
  ASSERT_EQ(rdma_get_request(listener_, &passive), 0);
  add_qp(ids_.emplace_back(passive));
  destroy(active);
  EXPECT_EQ(error_of(rdma_accept(passive, nullptr)), ECONNREFUSED);
  make_non_blocking(passive->channel->fd);  // so that a wait fails
  EXPECT_EQ(error_of(rdma_disconnect(passive)), 0);
}

TEST_F(VerbsCm, EndpointsConnectSynchronously) {
  const auto endpoint = [](const char* host, const char* port, int flags) {
    rdma_addrinfo hints{};
    hints.ai_flags = flags;
    rdma_addrinfo* found = nullptr;
    EXPECT_EQ(rdma_getaddrinfo(host, port, &hints, &found), 0);
    ibv_qp_init_attr wanted = small_qp({});
    rdma_cm_id* id = nullptr;
    EXPECT_EQ(rdma_create_ep(&id, found, nullptr, &wanted), 0);
    rdma_freeaddrinfo(found);
    return id;
  };
  listener_ = ids_.emplace_back(endpoint("0.0.0.0", "7471", RAI_PASSIVE));
  ASSERT_EQ(rdma_listen(listener_, 1), 0);
  EXPECT_EQ(error_of(rdma_connect(ids_.emplace_back(endpoint("192.0.2.1", "9", 0)), nullptr)),
            ECONNREFUSED);
  rdma_cm_id* active = ids_.emplace_back(endpoint("192.0.2.1", "7471", 0));
  std::array<char, 6> text{};
  const std::jthread client([&] {
    ASSERT_EQ(rdma_connect(active, nullptr), 0);
    std::array greeting = std::to_array("hello");
    ASSERT_EQ(rdma_post_send(active, nullptr, greeting.data(), 6, nullptr,
                             IBV_SEND_INLINE | IBV_SEND_SIGNALED),
              0);
    ibv_wc sent{};
    ASSERT_EQ(rdma_get_send_comp(active, &sent), 1);
    EXPECT_EQ(rdma_disconnect(active), 0);
  });
  rdma_cm_id* passive = nullptr;
  ASSERT_EQ(rdma_get_request(listener_, &passive), 0);
  ids_.push_back(passive);
  ibv_mr* region = rdma_reg_msgs(passive, text.data(), text.size());
  ASSERT_EQ(rdma_post_recv(passive, nullptr, text.data(), text.size(), region), 0);
  ASSERT_EQ(rdma_accept(passive, nullptr), 0);
  ibv_wc got{};
  ASSERT_EQ(rdma_get_recv_comp(passive, &got), 1);
  EXPECT_STREQ(text.data(), "hello");
  EXPECT_EQ(rdma_disconnect(passive), 0);
  EXPECT_EQ(passive->event->event, RDMA_CM_EVENT_DISCONNECTED);
  rdma_dereg_mr(region);
}

}  // namespace
}  // namespace manaq::test
