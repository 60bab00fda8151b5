#include <deque>

#include "sim/fixture.hpp"

namespace manaq::test {
namespace {

struct InboxKind {
  Profile profile;
  ConnectionOptions options;
};

struct Inboxes : testing::TestWithParam<InboxKind> {
  const ConnectionOptions& options = GetParam().options;
  ThreeNodes net{posing_as(GetParam().profile)};
};

INSTANTIATE_TEST_SUITE_P(Each, Inboxes,
                         testing::Values(InboxKind{Profile::full, kWithInbox},
                                         InboxKind{Profile::full, kWithPool},
                                         InboxKind{Profile::azure, kWithInbox},
                                         InboxKind{Profile::azure, kWithPool},
                                         InboxKind{Profile::minimal, kWithPool}));

void send_numbers(Connection& connection, int count) {
  for (int i = 0; i < count; ++i) send_text(connection, std::to_string(i)).detach();
}

// Keeps them all, so a buffer that was posted again too early would show.
Task<> expect_numbers(const Connection& connection, int count, Duration pause = {}) {
  std::vector<Buffer> kept;
  while (std::ssize(kept) < count) {
    const InboxMessage message = co_await connection.next_message();
    message.check();
    kept.push_back(message.buffer);
    if (pause != Duration{}) co_await connection.worker().sleep(pause);
  }
  for (int i = 0; i < count; ++i) EXPECT_EQ(kept[i].text(), std::to_string(i));
}

TEST_P(Inboxes, AFastSenderWaitsWithNoRnrNakAndFewFrames) {
  Ends ends = net.connect({}, options);
  send_numbers(ends.client, 500);
  net.run(net.b, expect_numbers(ends.server, 500, 1ms));
  EXPECT_EQ(count_of(net.b, "responder_rnr_naks"), 0);
  EXPECT_LT(count_of(net.a, "tx_packets"), 2 * 500);
  EXPECT_LT(net.now(), 560ms);
}

TEST_P(Inboxes, CarryBothWaysUnderFaults) {
  Ends ends = net.connect(options, options);
  net.set_network({.jitter = 5us, .loss = 0.05, .reorder = 0.05, .duplicate = 0.05});
  send_numbers(ends.client, 300);
  send_numbers(ends.server, 300);
  net.run(net.b, expect_numbers(ends.server, 300));
  net.run(net.a, expect_numbers(ends.client, 300));
}

TEST_P(Inboxes, WorkOneSendAndOneReceiveDeep) {
  ConnectionOptions shallow = options;
  shallow.queues = {.max_send_wr = 1, .max_recv_wr = 1};
  Ends ends = net.connect(shallow, shallow);
  send_numbers(ends.client, 50);
  net.run(net.b, expect_numbers(ends.server, 50));
  EXPECT_EQ(count_of(net.b, "responder_rnr_naks"), 0);
}

TEST_P(Inboxes, OneThatIsNotReadHoldsUpNoOther) {
  std::deque<Ends> unread;
  for (int i = 0; i < 6; ++i) {
    unread.push_back(net.connect({}, options));
    send_numbers(unread.back().client, 100);
  }
  Ends read = net.connect(net.c, {}, options);
  send_numbers(read.client, 200);
  net.run(net.b, expect_numbers(read.server, 200), 100ms);
  net.run_for(10s);
  for (const Ends& ends : unread) net.run(net.b, expect_numbers(ends.server, 100));
  EXPECT_EQ(count_of(net.b, "responder_rnr_naks"), 0);
}

TEST_P(Inboxes, AWaitThatTimesOutKeepsTheConnectionAndTheMessage) {
  Ends ends = net.connect({}, options);
  EXPECT_EQ(net.next(ends.server, 5ms).status, Status::timed_out);
  const auto limited = [&] { net.run(net.b, expect_numbers(ends.server, 1).within(5ms)); };
  EXPECT_THAT(error_text(limited, std::errc::timed_out), HasSubstr("5 ms"));
  send_text(ends.client, "late").detach();
  EXPECT_EQ(net.next(ends.server).buffer.text(), "late");
}

TEST_P(Inboxes, WhatWasAcknowledgedIsThereAfterTheEnd) {
  Ends ends = net.connect({}, options);
  EXPECT_TRUE(net.run(net.a, result_of(send_text(ends.client, "last"))));
  ends.client.close();
  net.run(net.b, ends.server.closed());
  EXPECT_EQ(net.next(ends.server).buffer.text(), "last");
  EXPECT_EQ(net.next(ends.server).status, Status::closed);
}

TEST_P(Inboxes, GiveImmediatesAndSpendNoCreditOnAPlainWrite) {
  Ends ends = net.connect({}, options);
  const Buffer target = net.run(net.b, net.b.worker().expose(4));
  const Buffer source = net.a.worker().buffer(4).assign("data");
  for (int i = 0; i < 20; ++i) ends.client.write(source, target.remote()).detach();
  ends.client.write(source, target.remote(), {.immediate = 7}).detach();
  ends.client.send(source, {.immediate = 8}).detach();
  ends.client.send({}).detach();

  const InboxMessage written = net.next(ends.server);
  EXPECT_TRUE(written.written && written.immediate == 7 && written.bytes == 4);
  EXPECT_EQ(written.buffer.size(), 0);
  EXPECT_EQ(target.text(), "data");
  const InboxMessage sent = net.next(ends.server);
  EXPECT_TRUE(!sent.written && sent.immediate == 8 && sent.buffer.text() == "data");
  const InboxMessage empty = net.next(ends.server);
  EXPECT_TRUE(empty && !empty.immediate && empty.bytes == 0);
}

TEST_P(Inboxes, ThreeTasksTakeTurnsAndAllHearOfTheEnd) {
  Ends ends = net.connect({}, options);
  std::vector<std::string> got;
  const auto reader = [&]() -> Task<> {
    while (const InboxMessage message = co_await ends.server.next_message())
      got.emplace_back(message.buffer.text());
  };
  const TaskHandle readers = net.b.worker().spawn(all(reader(), reader(), reader()));
  send_numbers(ends.client, 4);
  net.run_for(1ms);
  ends.server.close();
  net.run_for(1ms);
  EXPECT_THAT(got, ElementsAre("0", "1", "2", "3"));
  EXPECT_TRUE(readers.done());
}

TEST_P(Inboxes, LeaveNothingBehindAndAPoolLosesNoReceive) {
  {
    Ends kept = net.connect({}, options);
    for (int i = 0; i < 40; ++i) {
      Ends ends = net.connect({}, options);
      send_numbers(ends.client, 20);
      net.run_for(i * 1us);
    }
    send_numbers(kept.client, 100);
    net.run(net.b, expect_numbers(kept.server, 100), 100ms);
  }
  net.run_for(1s);
  for (const char* name : {"buffers", "operations", "queue_pairs", "tasks"}) {
    EXPECT_EQ(count_of(net.a, name), 0) << name;
    EXPECT_EQ(count_of(net.b, name), 0) << name;
  }
}

TEST_P(Inboxes, APeerThatKeepsToNoCreditsIsSlowedAndLosesNothing) {
  Ends ends = net.connect({.initiator_depth = 0}, options);
  send_numbers(ends.client, 100);
  net.run(net.b, expect_numbers(ends.server, 100, 1ms));
  EXPECT_LT(count_of(net.b, "responder_rnr_naks"), 200);
}

TEST_P(Inboxes, EndWithTheirDeviceAndKeepWhatHadCome) {
  Ends ends = net.connect(options, options);
  EXPECT_TRUE(net.run(net.a, result_of(send_text(ends.client, "last"))));
  net.b.worker().device().give_up("a test asks for that");
  send_text(ends.server, "never").detach();
  EXPECT_EQ(net.next(ends.server).buffer.text(), "last");
  EXPECT_EQ(net.next(ends.server).status, Status::closed);
}

TEST_P(Inboxes, TooLongAMessageIsNamed) {
  Ends ends = net.connect({}, options);
  send_text(ends.client, std::string(65, 'x')).detach();
  EXPECT_EQ(net.next(ends.server).status, Status::closed);
  if (GetParam().profile == Profile::minimal) return;  // its device gives no cause
  EXPECT_THAT(ends.server.why_closed(), HasSubstr("longer than the inbox's 64 message_bytes"));
}

TEST(Pools, IdleConnectionsHoldNoReceive) {
  ThreeNodes net;
  std::deque<Ends> all;
  for (int i = 0; i < 100; ++i) all.push_back(net.connect({}, kWithPool));
  // Each has a word for its credits.
  EXPECT_EQ(count_of(net.b, "buffers"), 100 + kWithPool.inbox.shared_receives);
  for (Ends& ends : all) send_numbers(ends.client, 8);
  for (const Ends& ends : all) net.run(net.b, expect_numbers(ends.server, 8));
  EXPECT_LE(count_of(net.b, "buffers"), 100 + 2 * kWithPool.inbox.shared_receives);
}

TEST(Pools, AFloodThatNobodyReadsIsCutOffAndWhatCameStays) {
  ThreeNodes net;
  Ends flooding = net.connect({.initiator_depth = 0}, kWithPool);
  Ends other = net.connect(net.c, {}, kWithPool);
  send_numbers(flooding.client, 1000);
  net.run_for(1ms);
  send_numbers(other.client, 100);
  net.run(net.b, expect_numbers(other.server, 100), 2s);
  EXPECT_THAT(flooding.server.why_closed(), HasSubstr("used up the shared receives"));
  net.run(net.b, expect_numbers(flooding.server, 8 + 32));
}

TEST(InboxUse, PrivateDataArrivesAsItWasSent) {
  ThreeNodes net;
  const std::vector<std::byte> data(44, std::byte{7});
  ConnectionOptions options = kWithInbox;
  options.private_data = data;
  const Ends ends = net.connect(options, options);
  for (const Connection* end : {&ends.client, &ends.server}) {
    EXPECT_THAT(end->private_data().first(44), testing::Each(std::byte{7}));
    EXPECT_THAT(end->private_data().subspan(44), testing::Each(std::byte{0}));
  }
}

TEST(InboxUse, MistakesAreNamed) {
  ThreeNodes net;
  Ends ends = net.connect({}, kWithInbox);
  EXPECT_THAT(error_text([&] { ends.server.receive({}).detach(); }), HasSubstr("next_message"));
  EXPECT_THAT(error_text([&] { std::ignore = net.next(ends.client); }), HasSubstr("no inbox"));
  const auto refusal = [&](const ConnectionOptions& options) {
    return error_text([&] { net.run(net.a, net.a.worker().connect("10.0.0.2", 1, options)); });
  };
  EXPECT_THAT(refusal({.inbox = {.shared_receives = 1}}), HasSubstr("no message_bytes"));
  const std::vector<std::byte> data(45);
  EXPECT_THAT(refusal({.private_data = data, .inbox = kWithInbox.inbox}), HasSubstr("holds 44"));
}

}  // namespace
}  // namespace manaq::test
