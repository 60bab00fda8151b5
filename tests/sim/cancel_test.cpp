#include <stdexcept>

#include "base/scope_exit.hpp"
#include "sim/fixture.hpp"

namespace manaq::test {
namespace {

Task<> deeply(Task<> inner, int depth, int& unwound) {
  const ScopeExit count([&unwound] { ++unwound; });
  if (depth == 1) {
    co_await inner;
  } else {
    co_await deeply(std::move(inner), depth - 1, unwound);
  }
}

Task<> wait_on(Condition& condition) { co_await condition.wait(); }

template <class T>
Task<> dropping(Task<T> task) {
  co_await task;
}

TEST(Cancelling, ReachesEachKindOfWaitThroughTheTasksAroundIt) {
  ThreeNodes net;
  Worker& worker = net.a.worker();
  Ends ends = net.connect(kWithInbox);
  Ends plain = net.connect();
  Condition never(worker);
  Listener listener = worker.listen(1);
  const TaskHandle other = worker.spawn(sleep_for(worker, 1h));
  const Operation pending = plain.client.receive({});
  std::vector<Task<>> waits;
  waits.push_back(sleep_for(worker, 1h));
  waits.push_back(wait_on(never));
  waits.push_back(dropping(listener.accept()));
  waits.push_back(dropping(worker.connect("10.0.0.9", 1)));
  waits.push_back(dropping(Task<InboxMessage>(ends.client.next_message())));
  waits.push_back(ends.client.closed());
  waits.push_back(dropping(pending.wait_for(1h)));
  waits.push_back(other.operator co_await());
  waits.push_back(all(sleep_for(worker, 1h), sleep_for(worker, 2h), sleep_for(worker, 3h)));
  waits.push_back(dropping(any(sleep_for(worker, 1h), sleep_for(worker, 2h))));
  waits.push_back(sleep_for(worker, 1h).within(2h));

  for (Task<>& wait : waits) {
    int unwound = 0;
    const TaskHandle handle = worker.spawn(deeply(std::move(wait), 3, unwound));
    net.run_for(1ms);
    handle.cancel();
    EXPECT_EQ(unwound, 0) << "it ran inside cancel()";
    net.run_for(1ms);
    EXPECT_TRUE(handle.done()) << &wait - waits.data();
    EXPECT_EQ(unwound, 3);
  }
  EXPECT_FALSE(worker.stopping());
  EXPECT_FALSE(other.done());
  EXPECT_FALSE(pending.done());
  EXPECT_TRUE(ends.client.is_open());
  EXPECT_EQ(count_of(net.a, "queue_pairs"), 2);
  EXPECT_EQ(count_of(net.a, "tasks"), 1);
}

TEST(Cancelling, HoldsForEveryLaterWaitAndStartsNothing) {
  ThreeNodes net;
  Ends ends = net.connect({}, kWithInbox);
  int refused = 0;
  bool has_offloaded = false;
  const auto stubborn = [&](Worker& worker) -> Task<> {
    const auto work = [&] { has_offloaded = true; };
    for (int step = 0; step < 3; ++step) {
      try {
        if (step == 0) co_await worker.sleep(1h);
        if (step == 1) co_await send_text(ends.client, "never");
        if (step == 2) co_await worker.offload(work);
      } catch (const Error& error) {
        refused += error.code() == std::errc::operation_canceled ? 1 : 0;
      }
    }
  };
  net.a.worker().spawn(stubborn(net.a.worker())).cancel();
  EXPECT_EQ(net.next(ends.server).status, Status::timed_out);
  EXPECT_EQ(refused, 3);
  EXPECT_FALSE(has_offloaded);
  EXPECT_TRUE(ends.client.is_open());
}

TEST(Cancelling, LetsASendThatIsOnItsWayEndAndKeepsTheConnection) {
  ThreeNodes net;
  Ends ends = net.connect({}, kWithInbox);
  std::optional<Result> sent;
  const TaskHandle handle =
      net.a.worker().spawn(detail::keep_value(result_of(send_text(ends.client, "x")), &sent));
  net.run_for(2us);
  ASSERT_FALSE(handle.done());
  handle.cancel();
  net.run_for(1s);
  EXPECT_TRUE(sent.has_value() && *sent);
  EXPECT_TRUE(ends.client.is_open());
}

TEST(Cancelling, TakesBackWhatTheDeviceHasBeforeTheTaskGoesOn) {
  ThreeNodes net;
  for (const bool sends : {true, false}) {
    Ends ends = net.connect();
    const Operation operation = sends ? send_text(ends.client, "x") : ends.client.receive({});
    const Operation behind = ends.client.send({});
    const std::array both{operation, behind};
    const Duration start = net.now();
    EXPECT_THAT(error_text([&] { net.run(net.a, all(both).within(1ms)); }, std::errc::timed_out),
                HasSubstr("more than 1 ms"));
    EXPECT_TRUE(operation.done() && behind.done());
    EXPECT_FALSE(ends.client.is_open());
    EXPECT_LT(net.now() - start, sends ? 12ms : 2ms);
  }
}

TEST(Cancelling, LeavesNoGapBeforeALaterSend) {
  for (const bool has_room : {true, false}) {
    ThreeNodes net;
    Ends ends = net.connect({.queues = {.max_send_wr = 1}}, kWithInbox);
    const Buffer target = net.run(net.b, net.b.worker().expose(4));
    if (!has_room) net.cut(net.b, net.a);
    ends.client.write({}, target.remote()).detach();
    const Operation write =
        ends.client.write(net.a.worker().buffer(4).assign("data"), target.remote());
    send_text(ends.client, "done").detach();
    net.a.worker().spawn(dropping(result_of(write))).cancel();
    net.run_for(100ms);
    net.heal();
    EXPECT_EQ(static_cast<bool>(net.next(ends.server)), has_room);
    EXPECT_EQ(target.text() == "data", has_room);
    EXPECT_EQ(ends.client.is_open(), has_room);
  }
}

TEST(Cancelling, TakesNoMessageAndNoConnectionThatWaits) {
  ThreeNodes net;
  Ends ends = net.connect({}, kWithInbox);
  Listener listener = net.b.worker().listen(1);
  send_text(ends.client, "stays").detach();
  net.a.worker().spawn(dropping(net.a.worker().connect("10.0.0.2", 1)));
  net.run_for(1ms);
  const auto greedy = [&](bool accepts) -> Task<> {
    try {
      co_await net.b.worker().sleep(1h);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it goes on all the same
    }
    if (accepts) co_await listener.accept();
    co_await ends.server.next_message();
  };
  for (const bool accepts : {true, false}) net.b.worker().spawn(greedy(accepts)).cancel();
  EXPECT_EQ(net.next(ends.server).buffer.text(), "stays");
  EXPECT_TRUE(net.run(net.b, listener.accept(), 1ms).is_open());
}

TEST(Cancelling, MayComeFromAnotherWaiterForTheSameEnd) {
  ThreeNodes net;
  TaskHandle session;
  const auto direct = [&](Connection connection) -> Task<> {
    co_await connection.closed();
    session.cancel();
  };
  Ends ends = net.connect();
  Task<> second = ends.client.closed();
  net.a.worker().spawn(direct(std::move(ends.client)));
  session = net.a.worker().spawn(std::move(second));
  ends.server.close();
  net.run_for(1ms);
  EXPECT_TRUE(session.done());
}

TEST(Cancelling, LetsATaskTidyUp) {
  ThreeNodes net;
  Ends ends = net.connect({}, kWithInbox);
  const Operation pending = ends.client.receive({});
  bool has_tidied = false;
  const auto polite = [&]() -> Task<> {
    try {
      co_await net.a.worker().sleep(1h);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a handler cannot await
    }
    co_await result_of(send_text(ends.client, "goodbye")).within(1s).uncancellable();
    ends.client.close();
    co_await ends.client.closed();
    has_tidied = pending.done();
  };
  const TaskHandle handle = net.a.worker().spawn(polite());
  handle.cancel();
  EXPECT_EQ(net.next(ends.server).buffer.text(), "goodbye");
  EXPECT_TRUE(net.run_until([&] { return handle.done(); }));
  EXPECT_TRUE(has_tidied);
}

TEST(Cancelling, LosesNoNotification) {
  ThreeNodes net;
  Condition condition(net.a.worker());
  bool went_on = false;
  const auto waiter = [&]() -> Task<> { went_on = co_await condition.wait(); };
  const TaskHandle handle = net.a.worker().spawn(waiter());
  condition.notify_one();
  handle.cancel();
  net.run_for(1ms);
  EXPECT_TRUE(went_on);
}

TEST(Cancelling, DoesNotHideAnotherFailure) {
  ThreeNodes net;
  const auto faulty = [](Worker& worker) -> Task<> {
    try {
      co_await worker.sleep(1h);
    } catch (const Error&) {
      throw std::logic_error("a bug");
    }
  };
  net.a.worker().spawn(faulty(net.a.worker())).cancel();
  EXPECT_THROW(net.run_for(1ms), std::logic_error);
}

TEST(Deadlines, GiveTheValueInTimeAndTheNearestOneCounts) {
  ThreeNodes net;
  Worker& worker = net.a.worker();
  const auto seven = [&](Duration time) -> Task<int> {
    co_await worker.sleep(time);
    co_return 7;
  };
  EXPECT_EQ(net.run(net.a, seven(1s).within(2s)), 7);
  for (const auto& [inner, outer] : {std::pair(2s, 3s), {3s, 2s}}) {
    const Duration start = net.now();
    const auto run = [&, in = inner, out = outer] {
      net.run(net.a, seven(9s).within(in).within(out));
    };
    EXPECT_THAT(error_text(run, std::errc::timed_out), HasSubstr("more than 2000 ms"));
    EXPECT_LT(abs(net.now() - start - 2s), 10us);
  }
}

TEST(Deadlines, LeaveTheTaskAroundThemFree) {
  ThreeNodes net;
  const auto retrying = [](Worker& worker) -> Task<int> {
    for (int attempts = 1;; ++attempts) {
      try {
        co_await sleep_for(worker, 3500ms).within(attempts * 1s);
        co_return attempts;
      } catch (const Error& error) {
        if (error.code() != std::errc::timed_out) throw;
      }
    }
  };
  EXPECT_EQ(net.run(net.a, retrying(net.a.worker())), 4);
}

TEST(Handles, AreAwaitedByManyAndOutliveTheirRuntime) {
  TaskHandle kept;
  EXPECT_TRUE(kept.done());
  {
    ThreeNodes net;
    const TaskHandle handle = net.a.worker().spawn(sleep_for(net.a.worker(), 1s));
    const auto join = [&]() -> Task<> { co_await handle; };
    net.run(net.a, all(join(), join(), join()));
    EXPECT_GE(net.now(), 1s);
    net.run(net.a, join());
    kept = net.a.worker().spawn(sleep_for(net.a.worker(), 1h));
  }
  EXPECT_TRUE(kept.done());
  kept.cancel();
}

}  // namespace
}  // namespace manaq::test
