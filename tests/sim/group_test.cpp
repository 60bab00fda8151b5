#include <memory>

#include "sim/fixture.hpp"

namespace manaq::test {
namespace {

struct Groups : testing::Test {
  // Takes so many seconds, and gives their number. A negative one fails.
  Task<std::unique_ptr<int>> step(int seconds) {
    ++started;
    if (seconds != 0) co_await net.a.worker().sleep(std::abs(seconds) * 1s);
    ++ended;
    if (seconds < 0) throw Error(std::errc::io_error, {"step", std::to_string(seconds)});
    co_return std::make_unique<int>(seconds);
  }
  std::vector<Task<std::unique_ptr<int>>> steps(std::initializer_list<int> all) {
    std::vector<Task<std::unique_ptr<int>>> tasks;
    for (const int seconds : all) tasks.push_back(step(seconds));
    return tasks;
  }
  static std::vector<std::pair<std::size_t, int>> plain(const auto& finished) {
    std::vector<std::pair<std::size_t, int>> pairs;
    for (const auto& [index, value] : finished) pairs.emplace_back(index, *value);
    return pairs;
  }

  int started = 0;
  int ended = 0;
  ThreeNodes net;
};

using testing::Pair;

TEST_F(Groups, AnyGivesTheFirstSuccessAndCancelsTheRest) {
  const auto first = net.run(net.a, any(step(5), step(-1), step(2)));
  EXPECT_EQ(first.index, 2);
  EXPECT_EQ(*first.value, 2);
  EXPECT_LT(net.now(), 3s);
  net.run_for(1min);
  EXPECT_EQ(ended, 2);
}

TEST_F(Groups, AnyStartsNoMoreOnceOneHasSucceeded) {
  EXPECT_EQ(net.run(net.a, any(step(5), step(0), step(0))).index, 1);
  EXPECT_EQ(started, 2);
}

TEST_F(Groups, TwoOfThreeComeInTheirOrder) {
  EXPECT_THAT(plain(net.run(net.a, at_least(2, step(3), step(9), step(1)))),
              ElementsAre(Pair(2, 1), Pair(0, 3)));
  EXPECT_LT(net.now(), 4s);
  EXPECT_EQ(count_of(net.a, "tasks"), 0);
}

TEST_F(Groups, TheFirstFailureComesOnceTooFewAreLeft) {
  EXPECT_THAT(error_text([&] { net.run(net.a, at_least(2, step(-2), step(9), step(-1))); },
                         std::errc::io_error),
              HasSubstr("-1"));
  EXPECT_LT(net.now(), 3s);
  EXPECT_THAT(error_text([&] { net.run(net.a, at_least(3, step(1), step(1))); }),
              HasSubstr("there are 2"));
}

TEST_F(Groups, ADeadlineIsNotBlamedOnAFailureThatWasTolerated) {
  EXPECT_THAT(
      error_text([&] { net.run(net.a, any(step(-1), step(9)).within(2s)); }, std::errc::timed_out),
      HasSubstr("2000 ms"));
}

TEST_F(Groups, AClosedConnectionIsNoAnswer) {
  Ends closed = net.connect({}, kWithInbox);
  Ends open = net.connect({}, kWithInbox);
  closed.client.close();
  net.run_for(1ms);
  send_text(open.client, "here").detach();
  EXPECT_EQ(net.run(net.b, any(closed.server.next_message(), open.server.next_message())).index, 1);
}

TEST_F(Groups, TheRestMayGoOnAndFail) {
  EXPECT_THAT(plain(net.run(net.a, at_least(1, steps({5, 1, -7}), Rest::go_on))),
              ElementsAre(Pair(1, 1)));
  EXPECT_LT(net.now(), 2s);
  net.run_for(1min);
  EXPECT_EQ(ended, 3);
  EXPECT_EQ(count_of(net.a, "tasks"), 0);
  EXPECT_THAT(net.run(net.a, at_least(0, steps({1, 2}), Rest::go_on)), testing::IsEmpty());
}

TEST_F(Groups, OfTwoMessagesAtOnceAnyTakesOneAndLeavesTheOther) {
  Ends one = net.connect({}, kWithInbox);
  Ends two = net.connect({}, kWithInbox);
  send_text(one.client, "one").detach();
  send_text(two.client, "two").detach();
  for (const char* text : {"one", "two"}) {
    const auto first = net.run(net.b, any(one.server.next_message(), two.server.next_message()));
    EXPECT_EQ(first.value.buffer.text(), text);
  }
}

TEST_F(Groups, OperationsThatAreNotNeededStayUnderWay) {
  Ends slow = net.connect();
  Ends dead = net.connect();
  Ends well = net.connect({}, kWithInbox);
  dead.client.close();
  const Operation waits = send_text(slow.client, "a");
  const Operation fails = send_text(dead.client, "bb");
  const Operation works = send_text(well.client, "ccc");

  EXPECT_EQ(net.run(net.a, any(waits, works)), 1);
  EXPECT_EQ(net.run(net.a, at_least(1, waits, fails, works)).bytes, 3);
  EXPECT_EQ(net.run(net.a, at_least(3, waits, fails, works)).status, Status::closed);
  EXPECT_THAT(error_text([&] { net.run(net.a, any(waits, waits)); }), HasSubstr("twice"));
  EXPECT_FALSE(waits.done());
  slow.server.receive(net.b.worker().buffer(1)).detach();
  EXPECT_EQ(net.run(net.a, at_least(2, waits, fails, works)).bytes, 4);
}

}  // namespace
}  // namespace manaq::test
