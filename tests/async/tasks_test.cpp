#include <algorithm>
#include <deque>
#include <random>
#include <stdexcept>

#include "async/fixture.hpp"

namespace manaq::test {
namespace {

Task<int> twice(int value) { co_return 2 * value; }

Task<> fail_after(Worker& worker, Duration delay, const char* text) {
  co_await worker.sleep(delay);
  throw std::runtime_error(text);
}

std::string thrown_by(const std::function<void()>& action) {
  try {
    action();
  } catch (const std::exception& error) {
    return error.what();
  }
  return "(nothing)";
}

TEST(Tasks, AMillionThatNeverWaitNeedNoStack) {
  WorkerRig rig;
  const auto sum = []() -> Task<std::int64_t> {
    std::int64_t total = 0;
    for (int i = 0; i < 1'000'000; ++i) total += co_await twice(1);
    co_return total;
  };
  EXPECT_EQ(rig.run(rig.a(), sum()), 2'000'000);
}

TEST(Tasks, AllRunsThemSideBySideAndWaitsPastAFailure) {
  WorkerRig rig;
  std::vector<Task<>> tasks;
  tasks.push_back(fail_after(rig.a(), 3s, "second"));
  tasks.push_back(fail_after(rig.a(), 2s, "first"));
  testing::internal::CaptureStderr();
  EXPECT_EQ(thrown_by([&] { rig.run(rig.a(), all(std::move(tasks))); }), "first");
  EXPECT_THAT(testing::internal::GetCapturedStderr(), testing::HasSubstr("second"));
  EXPECT_GE(rig.rig.now, 3s);
  EXPECT_LT(rig.rig.now, 4s);
  rig.run(rig.a(), all(std::vector<Task<>>()));
}

TEST(Tasks, ASpawnedOnesExceptionComesOutOfThePollAndStopsTheWorker) {
  Connected rig;
  const Operation pending = rig.client.receive({});
  rig.a().spawn(fail_after(rig.a(), 1ms, "boom"));
  EXPECT_EQ(thrown_by([&] { rig.pass(1s); }), "boom");
  EXPECT_EQ(rig.run(pending).status, Status::closed);
  EXPECT_TRUE(rig.a().stopping());
}

TEST(Tasks, ACallbacksExceptionDoesSoTooAndItsBatchStillCompletes) {
  Connected rig;
  rig.server.receive({}).then([](const Result&) { throw std::runtime_error("bang"); });
  const Operation next = rig.server.receive({});
  rig.client.send({}).detach();
  rig.client.send({}).detach();
  EXPECT_EQ(thrown_by([&] { rig.pass(1s); }), "bang");
  EXPECT_TRUE(rig.run(next));
}

TEST(Tasks, OneMayNotPollItsOwnWorker) {
  WorkerRig rig;
  const auto poll = [](Worker& worker) -> Task<> {
    co_await worker.sleep({});
    worker.poll();
  };
  EXPECT_THAT(error_text([&] { rig.run(rig.a(), poll(rig.a())); }), testing::HasSubstr("its own"));
}

TEST(Tasks, OneThatIsAlwaysReadyStarvesNobody) {
  Connected rig;
  rig.a().spawn([](Worker& worker) -> Task<> {
    for (;;) co_await worker.sleep({});
  }(rig.a()));
  rig.server.receive({}).detach();
  EXPECT_TRUE(rig.run(rig.client.send({})));
}

TEST(Timers, FireOnceInTheOrderOfTheirTimesUnlessStopped) {
  WorkerRig rig;
  std::mt19937 random(1);
  std::deque<Timer> timers;
  std::vector<Duration> delays(200);
  std::vector<Duration> fired;
  for (Duration& delay : delays) {
    timers.emplace_back(rig.a(), [&] {
      EXPECT_GE(rig.rig.now, delay);
      fired.push_back(delay);
    });
  }
  for (int moves = 0; moves < 600; ++moves) {
    const std::size_t i = random() % timers.size();
    delays[i] = random() % 4 == 0 ? 0us : std::chrono::microseconds(1 + random() % 5000);
    delays[i] == 0us ? timers[i].stop() : timers[i].start(delays[i]);
  }
  rig.pass(10ms);
  std::erase(delays, 0us);
  std::ranges::sort(delays);
  EXPECT_EQ(fired, delays);
}

TEST(Conditions, WakeTheirTasksInOrderOrTimeOutOrCancelThem) {
  WorkerRig rig;
  std::optional<Condition> changed(rig.a());
  std::string story;
  const auto wait = [](Condition& condition, Instant deadline, char name,
                       std::string& told) -> Task<> {
    try {
      const bool notified = co_await condition.wait(deadline);
      told += {name, notified ? '+' : '-'};
    } catch (const Error&) {
      told += {name, '!'};
    }
  };
  rig.a().spawn(wait(*changed, rig.a().now() + 1ms, 'a', story));
  for (const char name : {'b', 'c', 'd'})
    rig.a().spawn(wait(*changed, Instant::max(), name, story));
  rig.pass(2ms);
  changed->notify_one();
  changed->notify_one();
  changed.reset();
  EXPECT_EQ(story, "a-");
  rig.step();
  EXPECT_EQ(story, "a-b+c+d!");
}

TEST(Pollers, RunOnceATurnBeforeItsDoorbells) {
  Connected rig;
  int calls = 0;
  std::optional<Poller> poller(std::in_place, rig.a(), [&] {
    rig.client.receive({}).detach();
    return ++calls == 1;
  });
  rig.a().poll();
  rig.a().poll();
  poller.reset();
  rig.a().poll();
  EXPECT_EQ(calls, 2);
  EXPECT_EQ(rig.client.counters().receives, 2);
}

}  // namespace
}  // namespace manaq::test
