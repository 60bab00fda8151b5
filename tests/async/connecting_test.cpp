#include <array>
#include <list>
#include <map>

#include "async/fixture.hpp"
#include "driver/objects/device.hpp"

namespace manaq::test {
namespace {

const Endpoint kServer{address_of(2), 7471};

std::span<const std::byte> wire_text(std::string_view text) {
  return std::as_bytes(std::span(text));
}

std::string text_in(std::span<const std::byte> padded) {
  const std::string text(reinterpret_cast<const char*>(padded.data()), padded.size());
  return text.substr(0, text.find('\0'));
}

Task<> keep_connection(Task<Connection> making, std::vector<Connection>& made) {
  made.push_back(co_await making);
}

Task<> keep_unless_cancelled(Task<Connection> making, std::vector<Connection>& made) {
  try {
    made.push_back(co_await making);
  } catch (const Error& error) {
    if (error.code() != std::errc::operation_canceled) throw;
  }
}

struct Finally {
  ~Finally() { step(); }
  std::function<void()> step;
};

Task<> accept_for_ever(Listener listener, std::vector<Connection>& accepted) {
  for (;;) accepted.push_back(co_await listener.accept());
}

TEST(Connecting, EachEndLearnsTheOthersAddressAndPrivateData) {
  WorkerRig rig;
  Listener listener = rig.b().listen(kServer.port);
  std::vector<Connection> made;
  rig.a().spawn(
      keep_connection(rig.a().connect(kServer, {.private_data = wire_text("ask")}), made));
  ConnectionRequest request = rig.run(rig.b(), listener.next_request());
  EXPECT_EQ(text_in(request.private_data()), "ask");
  EXPECT_EQ(request.peer().address, address_of(1));

  const Connection server =
      rig.run(rig.b(), request.accept(rig.b(), {.private_data = wire_text("yes")}));
  ASSERT_TRUE(rig.run_until([&] { return !made.empty(); }));
  EXPECT_EQ(text_in(made[0].private_data()), "yes");
  EXPECT_EQ(text_in(server.private_data()), "ask");
  EXPECT_EQ(made[0].peer(), kServer);
  EXPECT_EQ(made[0].local(), server.peer());
  EXPECT_EQ(server.local(), kServer);
  EXPECT_THAT(error_text([&] { request.reject(); }), testing::HasSubstr("has been answered"));
}

Task<> accept_in_place(Listener listener, std::vector<Connection>& made) {
  made.push_back(co_await listener.accept(
      {.queues = {.max_recv_wr = 8}, .private_data = wire_text(std::string(40, 'y'))}));
}

Task<Connection> connect_in_place(Worker& worker) {
  co_return co_await worker.connect(
      {address_of(2), 7471},
      {.private_data = std::vector(40, std::byte{'x'}), .timeout = std::chrono::seconds(5)});
}

// g++ 12.2 would destroy a member that owned the data twice.
TEST(Connecting, OptionsAndPrivateDataMayBeWrittenInsideCoAwait) {
  WorkerRig rig;
  std::vector<Connection> made;
  rig.b().spawn(accept_in_place(rig.b().listen(kServer.port), made));
  const Connection client = rig.run(rig.a(), connect_in_place(rig.a()));
  ASSERT_TRUE(rig.run_until([&] { return !made.empty(); }));
  EXPECT_EQ(text_in(made[0].private_data()), std::string(40, 'x'));
  EXPECT_EQ(text_in(client.private_data()), std::string(40, 'y'));
}

TEST(Connecting, AFailureSaysWhy) {
  WorkerRig rig;
  const auto why = [&](const Endpoint& peer, std::errc code) {
    return error_text([&] { rig.run(rig.a(), rig.a().connect(peer, {.timeout = 5s})); }, code);
  };
  Listener deaf = rig.b().listen(1);
  EXPECT_THAT(why(kServer, std::errc::connection_refused),
              testing::ContainsRegex("cannot connect to 192.0.2.2:7471: .*listen"));
  EXPECT_THAT(why({address_of(9), 1}, std::errc::host_unreachable),
              testing::HasSubstr("192.0.2.9"));
  EXPECT_THAT(why({address_of(3), 1}, std::errc::timed_out), testing::HasSubstr("not answered"));
  EXPECT_THAT(why({address_of(2), 1}, std::errc::timed_out), testing::HasSubstr("not answered"));
  EXPECT_THAT(error_text([&] {
                std::ignore =
                    rig.a().connect(kServer, {.private_data = wire_text(std::string(57, 'x'))});
              }),
              testing::HasSubstr("holds 56"));
  rig.pass(20s);
  EXPECT_EQ(live(rig.a()), Counters{});

  EXPECT_EQ(live(rig.b()), Counters{});  // a request whose peer has given up is not kept
}

TEST(Connecting, OneThatIsAcceptedAfterItsPeerHasGivenUpCloses) {
  WorkerRig rig;
  Listener listener = rig.b().listen(kServer.port);
  std::optional<ConnectionRequest> request;
  rig.b().spawn([](Listener& port, std::optional<ConnectionRequest>& kept) -> Task<> {
    kept = co_await port.next_request();
  }(listener, request));
  EXPECT_THROW(rig.run(rig.a(), rig.a().connect(kServer, {.timeout = 1s})), Error);
  rig.pass(1ms);
  const Connection late = rig.run(rig.b(), request.value().accept(rig.b()));
  rig.run(rig.b(), late.closed());
}

TEST(Connecting, AListenerOutOfQueuePairsRefusesOnePeerAndTakesTheNext) {
  WorkerRig rig;
  std::vector<Connection> accepted;
  rig.b().spawn(accept_for_ever(rig.b().listen(kServer.port), accepted));
  rig.pass(1ms);
  std::list<driver::Quota::Share> hoard;
  EXPECT_THROW(for (;;) hoard.emplace_back(driver_of(rig.b().device())->quotas().qps), Error);
  try {
    rig.run(rig.a(), rig.a().connect(kServer));
    ADD_FAILURE() << "it has connected";
  } catch (const Rejection& rejection) {
    EXPECT_EQ(rejection.reason(), cm::Reason::no_resources);
  }
  hoard.clear();
  EXPECT_TRUE(rig.run(rig.a(), rig.a().connect(kServer)).is_open());
}

TEST(Connecting, ARejectionCarriesItsReasonAndDataAndADroppedRequestIsOne) {
  WorkerRig rig;
  Listener listener = rig.b().listen(kServer.port);
  rig.b().spawn([](Listener& port) -> Task<> {
    (co_await port.next_request()).reject(wire_text("go away"));
    co_await port.next_request();
  }(listener));
  for (const char* expected : {"go away", ""}) {
    try {
      rig.run(rig.a(), rig.a().connect(kServer));
      ADD_FAILURE() << "it has connected";
    } catch (const Rejection& rejection) {
      EXPECT_EQ(rejection.reason(), cm::Reason::consumer);
      EXPECT_EQ(text_in(rejection.private_data()), expected);
    }
  }
}

TEST(Connecting, ReceivesAskedForAtOnceAreThereForThePeersFirstMessage) {
  WorkerRig rig;
  const auto talk = [](Task<Connection> making) -> Task<> {
    Connection peer = co_await making;
    const Operation sent = peer.send({});
    const Operation got = peer.receive({});
    (co_await all(sent, got)).check();
  };
  Listener listener = rig.b().listen(kServer.port);
  rig.b().spawn(talk(listener.accept({.rnr_retry = 0})));
  rig.run(rig.a(), talk(rig.a().connect(kServer, {.rnr_retry = 0})));
  EXPECT_EQ(rig.rig.a.counted()["requester_rnr_naks"] + rig.rig.b.counted()["requester_rnr_naks"],
            0);
}

TEST(Connecting, AFewRnrRetriesOutlastALateReceiver) {
  WorkerRig rig;
  Listener listener = rig.b().listen(kServer.port);
  std::vector<Connection> accepted;
  rig.b().spawn(keep_connection(listener.accept({.rnr_retry = 2}), accepted));
  Connection client = rig.run(rig.a(), rig.a().connect(kServer));
  ASSERT_TRUE(rig.run_until([&] { return !accepted.empty(); }));
  const Operation sent = client.send({});
  rig.pass(std::chrono::seconds(1));
  EXPECT_TRUE(rig.run(accepted[0].receive({})));
  EXPECT_TRUE(rig.run(sent));
}

TEST(Connecting, TheWorkersOfAPortTakeTurns) {
  WorkerRig rig({.workers = {.count = 3}});
  std::vector<Connection> accepted;
  std::vector<Connection> made;
  for (std::size_t i = 0; i < 3; ++i) {
    Worker& worker = rig.runtime_b->worker(i);
    worker.spawn(accept_for_ever(worker.listen(kServer.port), accepted));
  }
  for (std::size_t i = 0; i < 9; ++i) {
    Worker& worker = rig.runtime_a->worker(i % 3);
    worker.spawn(keep_connection(worker.connect(kServer), made));
  }
  ASSERT_TRUE(rig.run_until([&] { return made.size() == 9; }));
  std::map<std::size_t, int> by_worker;
  for (Connection& connection : accepted) {
    ++by_worker[connection.worker().index()];
    connection.receive({}).detach();
  }
  EXPECT_EQ(by_worker, (std::map<std::size_t, int>{{0, 3}, {1, 3}, {2, 3}}));
  for (Connection& connection : made) EXPECT_TRUE(rig.run(connection.send({})));
}

TEST(Connecting, APortThatIsTakenIsNamedAndIsFreeOnceClosed) {
  WorkerRig rig;
  Listener first = rig.b().listen(kServer.port);
  Listener second = rig.b().listen(kServer.port);
  EXPECT_THAT(error_text([&] { rig.run(rig.b(), second.accept()); }, std::errc::address_in_use),
              testing::HasSubstr("7471"));
  first.close();
  EXPECT_THAT(error_text([&] { rig.run(rig.b(), first.accept()); }, std::errc::operation_canceled),
              testing::HasSubstr("closed"));
  EXPECT_EQ(rig.run(rig.b(), rig.b().listen(kServer.port).local()).port, kServer.port);
}

TEST(Connecting, EndsThatSwapNumbersThemselvesHoldTheirSendsUntilThen) {
  WorkerRig rig;
  Connection one = rig.run(rig.a(), rig.a().open());
  Connection other = rig.run(rig.b(), rig.b().open());
  const Operation sent = one.send({}, {.immediate = 3});
  const Operation got = other.receive({});
  rig.run(rig.b(), other.connect({address_of(1), one.number()}));
  EXPECT_FALSE(sent.done());
  rig.run(rig.a(), one.connect({address_of(2), other.number()}));
  EXPECT_EQ(rig.run(got).immediate, 3);

  Connection lost = rig.run(rig.a(), rig.a().open());
  const Operation held = lost.send({});
  EXPECT_THROW(rig.run(rig.a(), lost.connect({address_of(9), 1})), Error);
  EXPECT_EQ(rig.run(held).status, Status::closed);
}

TEST(Connecting, OutOfOrderDeliveryNeedsBothEndsAndARequiredOneRefusesAPlainPeer) {
  WorkerRig rig;
  const auto wanting = [](Want want) {
    return ConnectionOptions{.queues = {.out_of_order = want}};
  };
  const auto in_order = [&](Want client_wants, Want server_wants) {
    Listener listener = rig.b().listen(kServer.port);
    std::vector<Connection> accepted;
    const Finally close{[&] { listener.close(), rig.pass(1ms); }};
    rig.b().spawn(keep_unless_cancelled(listener.accept(wanting(server_wants)), accepted));
    Connection client = rig.run(rig.a(), rig.a().connect(kServer, wanting(client_wants)));
    accepted.at(0).receive({}).detach();
    EXPECT_TRUE(rig.run(client.send({})));
    EXPECT_EQ(client.data_in_order(), accepted[0].data_in_order());
    return client.data_in_order();
  };
  EXPECT_FALSE(in_order(Want::preferred, Want::required));
  EXPECT_FALSE(in_order(Want::required, Want::preferred));
  EXPECT_TRUE(in_order(Want::preferred, Want::no));
  EXPECT_TRUE(in_order(Want::no, Want::preferred));
  EXPECT_THAT(
      error_text([&] { in_order(Want::required, Want::no); }, std::errc::operation_not_supported),
      testing::HasSubstr("out-of-order"));
  try {
    in_order(Want::no, Want::required);
    ADD_FAILURE() << "it has connected";
  } catch (const Rejection& rejection) {
    EXPECT_EQ(rejection.reason(), cm::Reason::option_unsupported);
  }
}

// The small completion queues of `azure` make each worker need several.
TEST(Connecting, RoundsOf64LeaveNothingBehind) {
  WorkerRig rig(with_profile(Profile::azure));
  std::vector<Connection> accepted;
  rig.b().spawn(accept_for_ever(rig.b().listen(kServer.port), accepted));
  std::vector<std::size_t> steps_taken;
  for (int round = 0; round < (MANAQ_FAST_BUILD ? 100 : 4); ++round) {
    std::vector<Connection> made;
    for (int i = 0; i < 64; ++i) rig.a().spawn(keep_connection(rig.a().connect(kServer), made));
    std::size_t& steps = steps_taken.emplace_back();
    ASSERT_TRUE(rig.run_until([&] { return ++steps, made.size() == 64; }));
    EXPECT_GT(live(rig.a())["completion_queues"], 1);
    made.clear();
    ASSERT_TRUE(rig.run_until(
        [&] { return live(rig.a()).empty() && live(rig.b()) == Counters{{"tasks", 1}}; }));
    accepted.clear();
  }
  EXPECT_LE(steps_taken.back(), steps_taken.front());
}

}  // namespace
}  // namespace manaq::test
