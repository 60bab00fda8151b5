#include <poll.h>
#include <unistd.h>

#include <functional>
#include <future>
#include <set>
#include <thread>

#include "capi/fixture.hpp"
#include "capi/handles.hpp"

namespace manaq::test::from_c {
namespace {

using testing::HasSubstr;

Settings on_link(const std::string& addresses) {
  return {{"port.kind", "shm"},
          {"port.socket", "capi-" + std::to_string(getpid())},
          {"device.addresses", addresses},
          {"device.resolve_timeout", "30s"}};
}

const char* text_of(const manaq_cm_event& event) {
  return reinterpret_cast<const char*>(event.private_data);
}

// Two devices on a local link.
class Connections : public testing::Test {
 protected:
  [[nodiscard]] Owned<manaq_qp> dial(const manaq_cm_options& options = {},
                                     const manaq_qp_options& queues = {}) const {
    Owned<manaq_qp> qp = client.qp(queues);
    check(manaq_connect(qp.get(), "192.0.2.1", port, &options));
    return qp;
  }
  [[nodiscard]] Owned<manaq_qp> admit(const manaq_cm_options& options = {},
                                      const manaq_qp_options& queues = {}) const {
    Owned<manaq_qp> qp = server.qp(queues);
    check(manaq_accept(server.event().request, qp.get(), &options));
    EXPECT_EQ(client.event().type, MANAQ_CM_ESTABLISHED);
    EXPECT_EQ(server.event().type, MANAQ_CM_ESTABLISHED);
    return qp;
  }
  static void expect_no_event(const Lcore& lcore) {
    manaq_cm_event event{};
    EXPECT_FALSE(manaq_cm_poll(lcore.context.get(), &event)) << event.type << event.cause;
  }

  Host serving{on_link("192.0.2.1,2001:db8::1")};
  Host dialling{on_link("192.0.2.2,2001:db8::2")};
  Lcore server{serving};
  Lcore client{dialling};
  Owned<manaq_listener> listener = server.listen();
  std::uint16_t port = manaq_listener_port(listener.get());
};

TEST_F(Connections, CarryPrivateDataAndMessagesAndFlushBothEndsWhenOneLeaves) {
  const Owned<manaq_qp> near = client.qp();
  const Owned<manaq_qp> far = server.qp();
  client.receive(near.get(), 100);
  const manaq_cm_options asking{.user = &client, .private_data = "may I", .private_data_len = 5};
  check(manaq_connect(near.get(), "2001:db8::1", port, &asking));

  const manaq_cm_event request = server.event();
  ASSERT_EQ(request.type, MANAQ_CM_REQUEST);
  EXPECT_EQ(request.listener, listener.get());
  EXPECT_STREQ(request.peer.address, "2001:db8::2");
  EXPECT_EQ(request.local.port, port);
  EXPECT_STREQ(text_of(request), "may I");
  EXPECT_EQ(request.private_data_len, 56);
  server.receive(far.get(), 100);
  server.receive(far.get(), 200);
  const std::string answer(196, 'y');
  const manaq_cm_options accepting{
      .user = &server, .private_data = answer.data(), .private_data_len = answer.size()};
  check(manaq_accept(request.request, far.get(), &accepting));

  const manaq_cm_event reply = client.event();
  ASSERT_EQ(reply.type, MANAQ_CM_ESTABLISHED) << reply.cause;
  EXPECT_EQ(std::pair(reply.qp, reply.user), std::pair(near.get(), static_cast<void*>(&client)));
  EXPECT_EQ(std::string(text_of(reply), reply.private_data_len), answer);
  EXPECT_EQ(server.event().user, &server);
  client.send(near.get(), "hello");
  EXPECT_EQ(client.completion().status, IBV_WC_SUCCESS);
  EXPECT_EQ(server.completion().wr_id, 100);
  EXPECT_STREQ(server.text(100), "hello");

  manaq_disconnect(near.get());
  manaq_disconnect(near.get());
  for (const Lcore* end : {&client, &server}) {
    const manaq_cm_event closed = end->event();
    EXPECT_EQ(std::pair(closed.type, closed.error), std::pair(MANAQ_CM_CLOSED, 0));
    EXPECT_EQ(closed.user, end);
    EXPECT_THAT(closed.cause, HasSubstr("has disconnected"));
    EXPECT_EQ(end->completion().status, IBV_WC_WR_FLUSH_ERR);
    await([&] { return end->host.counter("cm_connections") == 0; });
    expect_no_event(*end);
  }
}

TEST_F(Connections, ARejectionBringsItsReasonAndItsData) {
  const Owned<manaq_qp> qp = dial();
  check(manaq_reject(server.event().request, "full", 4));
  const manaq_cm_event closed = client.event();
  EXPECT_EQ(std::pair(closed.type, closed.error), std::pair(MANAQ_CM_CLOSED, -ECONNREFUSED));
  EXPECT_EQ(closed.reject_reason, 28);
  EXPECT_STREQ(text_of(closed), "full");
  EXPECT_EQ(manaq_qp_state(qp.get()), IBV_QPS_ERR);

  EXPECT_THAT(outcome(manaq_connect(qp.get(), "192.0.2.1", port, nullptr)), HasSubstr("INIT"));
  const ibv_qp_attr reset{.qp_state = IBV_QPS_RESET};
  check(manaq_qp_modify(qp.get(), &reset, IBV_QP_STATE));
  check(manaq_connect(qp.get(), "192.0.2.1", port, nullptr));
  EXPECT_EQ(manaq_qp_state(admit().get()), IBV_QPS_RTS);
}

TEST_F(Connections, AnAnswerThatFailsStillRejectsThePeer) {
  const std::string too_long(197, 'x');
  const manaq_cm_options options{.private_data = too_long.data(), .private_data_len = 197};
  const std::vector<std::function<int(manaq_cm_request*)>> answers{
      [&](auto* request) { return manaq_accept(request, server.qp().get(), &options); },
      [&](auto* request) { return manaq_accept(request, nullptr, nullptr); },
      [&](auto* request) { return manaq_accept(request, client.qp().get(), nullptr); },
      [&](auto* request) { return manaq_reject(request, too_long.data(), 149); }};
  for (const auto& answer : answers) {
    const Owned<manaq_qp> qp = dial();
    EXPECT_EQ(answer(server.event().request), -EINVAL);
    EXPECT_EQ(client.event().error, -ECONNREFUSED);
  }
}

TEST_F(Connections, AnAcceptWithABadOptionLeavesItsQueuePairAlone) {
  const Owned<manaq_qp> caller = dial();
  const Owned<manaq_qp> qp = server.qp();
  const manaq_cm_options options{.retry_cnt = 8};
  EXPECT_EQ(manaq_accept(server.event().request, qp.get(), &options), -EINVAL);
  EXPECT_EQ(manaq_qp_state(qp.get()), IBV_QPS_INIT);
}

TEST_F(Connections, BadCallsChangeNothing) {
  const Owned<manaq_qp> qp = client.qp();
  const std::string too_long(57, 'x');
  const manaq_cm_options options{.private_data = too_long.data(), .private_data_len = 57};
  EXPECT_THAT(outcome(manaq_connect(qp.get(), "192.0.2.1", port, &options)), HasSubstr("56 fit"));
  EXPECT_THAT(
      outcome(manaq_connect(client.qp({.type = IBV_QPT_UC}).get(), "192.0.2.1", 1, nullptr)),
      HasSubstr("only RC"));
  manaq_listener* second = nullptr;
  EXPECT_EQ(manaq_listen(server.context.get(), nullptr, port, 0, &second), -EADDRINUSE);
  EXPECT_EQ(manaq_listen(server.context.get(), "192.0.2.9", 1, 0, &second), -EADDRNOTAVAIL);
  manaq_disconnect(qp.get());
  expect_no_event(client);

  check(manaq_connect(qp.get(), "192.0.2.1", port, nullptr));
  EXPECT_THAT(outcome(manaq_connect(qp.get(), "192.0.2.1", port, nullptr)),
              HasSubstr("has a connection"));
  EXPECT_EQ(manaq_qp_state(admit().get()), IBV_QPS_RTS);
}

TEST_F(Connections, ThatThePeerHasGivenUpCloseOnceTheyAreAccepted) {
  const Owned<manaq_qp> near = dial();
  manaq_cm_request* request = server.event().request;
  const std::uint64_t received = serving.counter("cm_received");
  manaq_disconnect(near.get());
  EXPECT_EQ(client.event().error, -ECANCELED);
  await([&] { return serving.counter("cm_received") > received; });

  const Owned<manaq_qp> far = server.qp();
  check(manaq_accept(request, far.get(), nullptr));
  const manaq_cm_event closed = server.event();
  EXPECT_EQ(std::pair(closed.type, closed.qp), std::pair(MANAQ_CM_CLOSED, far.get()));
  EXPECT_NE(closed.error, 0);
}

TEST_F(Connections, ADestroyedQueuePairGetsNoEventThatWasOnItsWay) {
  Owned<manaq_qp> near = dial();
  const Owned<manaq_qp> far = server.qp();
  check(manaq_accept(server.event().request, far.get(), nullptr));
  pollfd watched{manaq_context_event_fd(client.context.get()), POLLIN, 0};
  ASSERT_EQ(poll(&watched, 1, 60'000), 1);  // the reply
  near.reset();
  expect_no_event(client);
  EXPECT_FALSE(manaq_context_wait(client.context.get(), 0));
  EXPECT_EQ(server.event().type, MANAQ_CM_CLOSED);
}

TEST_F(Connections, AListenerThatEndsRejectsWhatWasNotPolledAndKeepsTheRest) {
  const Owned<manaq_qp> polled = dial();
  manaq_cm_request* request = server.event().request;
  const std::array waiting{dial(), dial(), dial()};
  await([&] { return serving.counter("cm_connections") == 4; });
  listener.reset();
  expect_no_event(server);
  for (std::size_t i = 0; i < waiting.size(); ++i) EXPECT_EQ(client.event().reject_reason, 8);
  const Owned<manaq_qp> far = server.qp();
  check(manaq_accept(request, far.get(), nullptr));
  EXPECT_EQ(client.event().type, MANAQ_CM_ESTABLISHED);
}

TEST_F(Connections, AgreeOnOutOfOrderDeliveryOrSayThatThePeerLacksIt) {
  const Owned<manaq_qp> near = dial({}, {.out_of_order = MANAQ_WANT_PREFERRED});
  const Owned<manaq_qp> far = admit({}, {.out_of_order = MANAQ_WANT_REQUIRED});
  EXPECT_EQ(manaq_qp_get_options(near.get()).out_of_order, MANAQ_WANT_REQUIRED);

  const Owned<manaq_qp> demanding = dial({}, {.out_of_order = MANAQ_WANT_REQUIRED});
  const Owned<manaq_qp> plain = server.qp();
  check(manaq_accept(server.event().request, plain.get(), nullptr));
  const manaq_cm_event closed = client.event();
  EXPECT_EQ(closed.error, -EOPNOTSUPP);
  EXPECT_THAT(closed.cause, HasSubstr("out-of-order"));
  EXPECT_EQ(server.event().reject_reason, 35);
}

TEST_F(Connections, GiveThePeerOnlyTheAccessThatWasAskedFor) {
  const Owned<manaq_qp> near = dial();
  const Owned<manaq_qp> far = admit({.access = IBV_ACCESS_REMOTE_READ});
  for (const ibv_wr_opcode opcode : {IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE}) {
    const manaq_send_wr request{
        .opcode = opcode, .remote_addr = server.address(0), .rkey = manaq_mr_rkey(server.mr.get())};
    client.post(near.get(), request, 0, 8);
    EXPECT_EQ(client.completion().status == IBV_WC_SUCCESS, opcode == IBV_WR_RDMA_READ);
  }
}

TEST_F(Connections, OneLcoreListensAndThreeOthersAcceptAndAnswer) {
  std::array<std::promise<manaq_cm_request*>, 3> handed;
  std::vector<std::jthread> lcores;
  for (auto& promise : handed) {
    lcores.emplace_back([this, request = promise.get_future()]() mutable {
      const Lcore own(serving);
      const Owned<manaq_qp> qp = own.qp();
      check(manaq_accept(request.get(), qp.get(), nullptr));
      EXPECT_EQ(own.event().type, MANAQ_CM_ESTABLISHED);
      own.send(qp.get(), std::to_string(manaq_qp_number(qp.get())));
      EXPECT_EQ(own.completion().status, IBV_WC_SUCCESS);
    });
  }
  const std::array near{dial(), dial(), dial()};
  for (std::size_t i = 0; i < near.size(); ++i) client.receive(near[i].get(), 64 * i);
  for (auto& promise : handed) promise.set_value(server.event().request);
  std::multiset<manaq_cm_event_type> types;
  while (types.size() < 6) types.insert(client.event().type);
  EXPECT_EQ(types.count(MANAQ_CM_ESTABLISHED), 3);
  std::set<std::string> answers;
  for (std::size_t i = 0; i < near.size(); ++i)
    answers.emplace(client.text(client.completion().wr_id));
  EXPECT_EQ(answers.size(), 3);
  expect_no_event(server);
}

TEST_F(Connections, ALostDeviceEndsItsConnectionsAndListeners) {
  const Owned<manaq_qp> near = dial();
  const Owned<manaq_qp> far = admit();
  server.receive(far.get(), 0);
  serving.device->shared->device.give_up("a test takes it away");
  std::set<manaq_cm_event_type> types;
  for (const manaq_cm_event& event : {server.event(), server.event()}) {
    types.insert(event.type);
    EXPECT_EQ(event.error, -ENODEV);
    EXPECT_THAT(event.cause, HasSubstr("a test takes it away"));
  }
  EXPECT_THAT(types, testing::ElementsAre(MANAQ_CM_CLOSED, MANAQ_CM_LISTENER_FAILED));
  EXPECT_NE(server.completion().status, IBV_WC_SUCCESS);
  manaq_pd* pd = nullptr;
  EXPECT_EQ(manaq_pd_create(serving.device.get(), &pd), -ENODEV);
}

TEST(Connection, ToAnAbsentPeerIsUnreachable) {
  Settings settings = on_link("192.0.2.2");
  settings["device.resolve_timeout"] = "20ms";
  const Host host(settings);
  const Lcore lcore(host);
  const Owned<manaq_qp> qp = lcore.qp();
  check(manaq_connect(qp.get(), "192.0.2.9", 1, nullptr));
  const manaq_cm_event closed = lcore.event();
  EXPECT_EQ(closed.error, -EHOSTUNREACH);
  EXPECT_THAT(closed.cause, HasSubstr("192.0.2.9"));
}

}  // namespace
}  // namespace manaq::test::from_c
