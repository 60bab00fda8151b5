#include <algorithm>
#include <array>
#include <numeric>

#include "async/fixture.hpp"
#include "base/bytes.hpp"

namespace manaq::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, OnEachProfile,
                         testing::Values(Profile::full, Profile::azure, Profile::minimal));

TEST_P(OnEachProfile, SendWriteAndReadCarryTheirBytesAndImmediates) {
  Connected rig({}, with_profile(GetParam()));
  const Buffer inbox = rig.b().buffer(64);
  const Operation first = rig.server.receive(inbox);
  const Operation second = rig.server.receive({});
  const Buffer lent = rig.run(rig.b(), rig.b().expose(9000));

  EXPECT_EQ(rig.run(rig.client.send(text_buffer(rig.a(), "hello"), {.immediate = 7})).check(), 5);
  EXPECT_EQ(inbox.first(rig.run(first).check()).text(), "hello");
  EXPECT_EQ(first.result().immediate, 7);
  EXPECT_FALSE(first.result().written);

  const std::string long_text(9000, 'x');
  EXPECT_TRUE(rig.run(
      rig.client.write(text_buffer(rig.a(), long_text), lent.remote(), {.immediate = 0xABCDEF01})));
  EXPECT_EQ(rig.run(second).immediate, 0xABCDEF01);
  EXPECT_TRUE(second.result().written);
  EXPECT_EQ(lent.text(), long_text);

  lent.part(100, 4).assign("read");
  const Buffer copy = rig.a().buffer(6);
  EXPECT_EQ(rig.run(rig.client.read(copy, lent.part(99, 6).remote())).check(), 6);
  EXPECT_EQ(copy.text(), "xreadx");
}

TEST(Operations, ListsGatherAndScatterAndHoldTheirBuffers) {
  Connected rig({.queues = {.max_send_sge = 3, .max_recv_sge = 2}});
  const std::array halves{rig.b().buffer(4), rig.b().buffer(8)};
  const Operation got = rig.server.receive(std::span<const Buffer>(halves));
  std::optional<Operation> sent;
  {
    const std::array parts{text_buffer(rig.a(), "one "), text_buffer(rig.a(), "two "),
                           text_buffer(rig.a(), "six")};
    sent = rig.client.send(std::span<const Buffer>(parts));
  }
  EXPECT_EQ(live(rig.a())["buffers"], 3);
  EXPECT_EQ(rig.run(*sent).bytes, 11);
  EXPECT_EQ(live(rig.a())["buffers"], 0);
  EXPECT_EQ(rig.run(got).bytes, 11);
  EXPECT_EQ(halves[0].text(), "one ");
  EXPECT_EQ(halves[1].first(7).text(), "two six");
}

TEST(Operations, AllOfOneTurnShareADoorbellPerQueue) {
  Connected rig;
  const Buffer lent = rig.run(rig.b(), rig.b().expose(64));
  const Buffer buffer = rig.a().buffer(8);
  std::vector<Operation> operations;
  for (int i = 0; i < 10; ++i) {
    rig.server.receive(rig.b().buffer(8)).detach();
    rig.client.receive(buffer).detach();
    operations.push_back(rig.client.send(buffer));
    operations.push_back(rig.client.write(buffer, lent.remote()));
    operations.push_back(rig.client.read(buffer, lent.remote()));
  }
  EXPECT_EQ(rig.client.counters().sends, 0);
  EXPECT_EQ(rig.run(rig.a(), all(operations)).check(), 240);
  const QueuePairCounters counters = rig.client.counters();
  EXPECT_EQ(counters.sends, 30);
  EXPECT_EQ(counters.send_doorbells, 1);
  EXPECT_EQ(counters.read_doorbells, 1);
  EXPECT_EQ(counters.receive_doorbells, 1);
}

TEST(Operations, AFullQueueMakesThemWaitInOrder) {
  constexpr std::uint32_t kMessages = 300;
  Connected rig({.queues = {.max_send_wr = 4, .max_recv_wr = 2}});
  std::vector<std::uint32_t> sent;
  std::vector<std::uint32_t> received;
  for (std::uint32_t i = 0; i < kMessages; ++i) {
    rig.client.send({}, {.immediate = i}).then([&sent, i](const Result& result) {
      if (result) sent.push_back(i);
    });
    rig.server.receive({}).then([&](const Result& got) { received.push_back(*got.immediate); });
  }
  ASSERT_TRUE(rig.run_until([&] { return sent.size() == kMessages; }));
  std::vector<std::uint32_t> expected(kMessages);
  std::iota(expected.begin(), expected.end(), 0);
  EXPECT_EQ(sent, expected);
  EXPECT_EQ(received, expected);
}

TEST(Operations, ASendCompletesWhileALaterOneOfItsBatchWaitsForAReceive) {
  Connected rig;
  rig.server.receive({}).detach();
  const Operation first = rig.client.send({});
  const Operation second = rig.client.send({});
  EXPECT_TRUE(rig.run(first));
  EXPECT_FALSE(second.done());
}

TEST(Operations, ABadOneIsRefusedAndItsNeighboursGoOn) {
  Connected rig;
  const Buffer buffer = rig.a().buffer(8);
  const std::array<Buffer, 2> too_many{buffer, buffer};
  rig.server.receive({}).detach();
  const Operation before = rig.client.send({});
  const Operation bad = rig.client.send(std::span<const Buffer>(too_many));
  EXPECT_EQ(rig.run(bad).status, Status::refused);
  EXPECT_EQ(bad.result().refusal, PostStatus::too_many_sges);
  EXPECT_THAT(error_text([&] { bad.result().check(); }), testing::HasSubstr("more SGEs"));
  EXPECT_TRUE(rig.run(before));

  rig.server.receive({}).detach();
  EXPECT_TRUE(rig.run(rig.client.send({})));
}

TEST(Operations, ABadOneThatNobodyHearsOfClosesTheConnectionBeforeTheNextIsSent) {
  Connected rig;
  const Operation got = rig.server.receive({});
  rig.client.send({}, {.immediate = 1, .invalidate = 1}).detach();
  EXPECT_EQ(rig.run(rig.client.send({})).status, Status::closed);
  EXPECT_THAT(rig.client.why_closed(), testing::HasSubstr("refused"));
  EXPECT_FALSE(rig.run(got));
}

TEST(Operations, APayloadKeepsItsBuffer) {
  Connected rig;
  const Payload payload = text_buffer(rig.a(), "kept");
  const Buffer other = text_buffer(rig.a(), "lost");
  const Buffer inbox = rig.b().buffer(4);
  rig.server.receive(inbox).detach();
  rig.run(rig.client.send(payload));
  EXPECT_EQ(inbox.text(), "kept");
}

TEST(Operations, AFailureNamesItsCauseAndClosesBothEnds) {
  Connected rig;
  const Buffer buffer = rig.a().buffer(8);
  const Buffer not_exposed = rig.b().buffer(8);
  rig.server.receive({}).detach();
  const Operation theirs = rig.server.receive({});
  const Operation good = rig.client.send({});
  const Operation bad = rig.client.write(buffer, not_exposed.remote());
  const Operation behind = rig.client.send({});

  EXPECT_EQ(rig.run(rig.a(), all(good, bad, behind)).wc_status, IBV_WC_REM_ACCESS_ERR);
  EXPECT_TRUE(good.result());
  EXPECT_EQ(bad.result().status, Status::failed);
  EXPECT_EQ(behind.result().status, Status::closed);
  EXPECT_THAT(rig.client.why_closed(), testing::HasSubstr("remote access error"));
  EXPECT_EQ(rig.run(theirs).status, Status::closed);
}

TEST(Operations, AConnectionThatGrantsNoAccessRefusesEvenAGoodKey) {
  Connected rig({.access = 0});
  const Buffer lent = rig.run(rig.b(), rig.b().expose(8));
  EXPECT_EQ(rig.run(rig.client.write(text_buffer(rig.a(), "x"), lent.remote())).status,
            Status::failed);
  EXPECT_EQ(lent.text(), std::string(8, 0));
}

TEST(Operations, OneThatStillWaitsIsCancelledAlone) {
  Connected rig({.queues = {.max_send_wr = 1}});
  const Operation first = rig.client.send({}, {.immediate = 1});
  const Operation second = rig.client.send({}, {.immediate = 2}).within(1ms);
  const Operation third = rig.client.send({}, {.immediate = 3});
  const Operation fourth = rig.client.send({}, {.immediate = 4});
  third.cancel();
  EXPECT_FALSE(third.done());  // never inside the call
  EXPECT_EQ(rig.run(third).status, Status::cancelled);
  EXPECT_EQ(rig.run(second).status, Status::timed_out);

  EXPECT_EQ(rig.run(rig.server.receive({})).immediate, 1);
  EXPECT_EQ(rig.run(rig.server.receive({})).immediate, 4);
  EXPECT_TRUE(rig.run(rig.a(), all(first, fourth)));
}

TEST_P(OnEachProfile, ADeadlineOnTheDeviceClosesTheConnectionBeforeTheBufferIsFree) {
  Connected rig({}, with_profile(GetParam()));
  const Buffer buffer = text_buffer(rig.b(), "untouched");
  const Time start = rig.rig.now;
  const Operation late = rig.server.receive(buffer).within(5ms);
  const Operation other = rig.server.receive({});
  EXPECT_EQ(rig.run(late).status, Status::timed_out);
  EXPECT_GE(rig.rig.now - start, 5ms);
  EXPECT_EQ(rig.run(other).status, Status::closed);

  EXPECT_FALSE(rig.run(rig.client.send(text_buffer(rig.a(), "too late!"))));
  EXPECT_EQ(buffer.text(), "untouched");
}

TEST(Operations, ADeadlineThatIsMetLeavesNothingBehind) {
  Connected rig;
  rig.server.receive({}).within(1s).detach();
  EXPECT_TRUE(rig.run(rig.client.send({}).within(1s)));
  const Operation reused = rig.client.receive({});
  rig.pass(2s);
  EXPECT_FALSE(reused.done());
  EXPECT_TRUE(rig.server.is_open());
}

TEST(Operations, WaitingForAWhileLeavesItUnderWay) {
  Connected rig;
  const Operation got = rig.server.receive({});
  EXPECT_EQ(rig.run(rig.b(), got.wait_for(1ms)), std::nullopt);
  rig.client.send({}, {.immediate = 9}).detach();
  EXPECT_EQ(rig.run(rig.b(), got.wait_for(1s)).value().immediate, 9);
}

TEST(Operations, ACallbackComesAtOnceIfItIsDoneAndASecondListenerIsRefused) {
  Connected rig;
  const Operation got = rig.server.receive({});
  int calls = 0;
  got.then([&](const Result&) { ++calls; });
  EXPECT_THAT(error_text([&] { got.then([](const Result&) {}); }), testing::HasSubstr("already"));
  rig.client.send({}).detach();
  rig.run(got);
  got.then([&](const Result&) { ++calls; });
  EXPECT_EQ(calls, 2);
}

TEST(Operations, AtomicsGiveWhatWasThereBefore) {
  Connected rig;
  const Buffer word = rig.run(rig.b(), rig.b().expose(8, IBV_ACCESS_REMOTE_ATOMIC));
  const Buffer before = rig.a().buffer(24);
  rig.client.fetch_add(before.part(0, 8), word.remote(), 5).detach();
  rig.client.compare_swap(before.part(8, 8), word.remote(), 4, 1).detach();
  EXPECT_TRUE(rig.run(rig.client.compare_swap(before.part(16, 8), word.remote(), 5, 9)));
  using Words = std::array<std::uint64_t, 3>;
  EXPECT_EQ(load<Words>(before.bytes().data()), (Words{0, 5, 5}));
  EXPECT_EQ(load<std::uint64_t>(word.bytes().data()), 9);
}

TEST(Operations, APeerUsesAFastKeyAndTakesItBackWithItsAnswer) {
  Connected rig({.queues = {.memory_queue = Want::required}});
  const auto memory = MemoryRegion::allocate(rig.a().domain(), 4096, IBV_ACCESS_LOCAL_WRITE);
  FastRegion region(rig.a().domain(), 1);
  const std::array piece{memory.sge(0, 4)};
  EXPECT_TRUE(rig.run(rig.client.post(region.registration(memory, piece, kAllAccess))));

  const Buffer data = text_buffer(rig.b(), "data");
  const Operation answer = rig.client.receive({});
  const Operation impossible = rig.server.write(data, region.remote(), {.invalidate = 1});
  rig.server.write(data, region.remote()).detach();
  rig.server.send({}, {.invalidate = region.remote().rkey}).detach();
  EXPECT_EQ(rig.run(answer).invalidated, region.remote().rkey);
  EXPECT_EQ(impossible.result().refusal, PostStatus::bad_opcode);
  EXPECT_TRUE(std::ranges::equal(memory.bytes().first(4), data.bytes()));
  EXPECT_EQ(rig.run(rig.server.write(data, region.remote())).wc_status, IBV_WC_REM_ACCESS_ERR);
}

TEST(Buffers, OneIsNotGivenOutAgainWhileAnOperationHasIt) {
  Connected rig;
  const std::byte* taken = nullptr;
  {
    const Buffer buffer = rig.b().buffer(100);
    taken = buffer.bytes().data();
    rig.server.receive(buffer.first(10)).detach();
  }
  rig.pass(1ms);
  const Buffer other = rig.b().buffer(100);
  EXPECT_NE(other.bytes().data(), taken);
  rig.run(rig.client.send({}));
  EXPECT_EQ(rig.b().buffer(100).bytes().data(), taken);
}

TEST(Buffers, ThePoolGrowsAndItsPiecesAreAlignedAndApart) {
  Connected rig;
  std::vector<Buffer> buffers;
  for (const std::size_t size : {0, 1, 64, 65, 4096, 100'000, 3, 1'000'000, 5000}) {
    const Buffer& buffer = buffers.emplace_back(rig.a().buffer(size));
    EXPECT_EQ(buffer.sge().addr % (size >= 4096 ? 4096 : 64), 0);
    std::ranges::fill(buffer.bytes(), static_cast<std::byte>(buffers.size()));
  }
  for (std::size_t i = 0; i < buffers.size(); ++i) {
    const Buffer copy = rig.b().buffer(buffers[i].size());
    const Operation got = rig.server.receive(copy);
    rig.client.send(buffers[i]).detach();
    EXPECT_EQ(rig.run(got).check(), buffers[i].size());
    EXPECT_EQ(copy.text(), std::string(copy.size(), static_cast<char>(i + 1)));
  }
}

TEST(Buffers, BytesBeyondTheEndAreRefused) {
  const WorkerRig rig;
  const Buffer buffer = rig.a().buffer(4);
  constexpr auto kCode = std::errc::result_out_of_range;
  EXPECT_EQ(error_text([&] { buffer.assign("hello"); }, kCode),
            "cannot use 5 bytes at offset 0 of a buffer: it has 4 bytes");
  EXPECT_THAT(error_text([&] { std::ignore = buffer.part(2, SIZE_MAX); }, kCode),
              testing::HasSubstr("4 bytes"));
  EXPECT_THAT(error_text([&] { std::ignore = rig.a().buffer(std::size_t{1} << 32); }),
              testing::HasSubstr("2 GiB"));
}

struct Sockets : WorkerRig {
  using WorkerRig::WorkerRig;

  DatagramSocket one = run(a(), a().open_datagram_socket());
  DatagramSocket other = run(b(), b().open_datagram_socket());
  Recipient to_other = run(a(), a().recipient(address_of(2), other.number()));
};

TEST_P(OnEachProfile, ADatagramFindsAPublishedSocketAndIsAnswered) {
  Sockets rig(with_profile(GetParam()));
  const std::uint16_t port = rig.run(rig.b(), rig.other.publish(0));
  const Buffer inbox = rig.b().buffer(100);
  const Operation got = rig.other.receive(inbox);
  const Endpoint published{address_of(2, Family::ipv6), port};
  rig.one
      .send(text_buffer(rig.a(), "ping"), rig.run(rig.a(), rig.a().look_up(published)),
            {.immediate = 5})
      .detach();
  EXPECT_EQ(DatagramSocket::datagram(inbox, rig.run(got)).text(), "ping");
  EXPECT_EQ(got.result().immediate, 5);
  EXPECT_EQ(got.result().source_qpn, rig.one.number());

  const Buffer reply = rig.a().buffer(100);
  const Operation answer = rig.one.receive(reply);
  rig.other.send(inbox.assign("pong"), rig.run(rig.b(), rig.other.sender(inbox, got.result())))
      .detach();
  EXPECT_EQ(DatagramSocket::datagram(reply, rig.run(answer)).text(), "pong");

  rig.other.close();
  rig.pass(1ms);
  EXPECT_THROW(rig.run(rig.a(), rig.a().look_up(published)), Rejection);
}

TEST_P(OnEachProfile, ADatagramSocketOutlivesADeadlineWithItsOtherReceives) {
  Sockets rig(with_profile(GetParam()));
  const Buffer abandoned = text_buffer(rig.b(), std::string(100, '-'));
  const Buffer kept = rig.b().buffer(100);
  const Operation late = rig.other.receive(abandoned).within(1ms);
  const Operation wanted = rig.other.receive(kept);
  EXPECT_EQ(rig.run(late).status, Status::timed_out);
  rig.pass(1ms);
  EXPECT_TRUE(rig.other.is_open());

  rig.one.send(text_buffer(rig.a(), "still here"), rig.to_other).detach();
  EXPECT_EQ(DatagramSocket::datagram(kept, rig.run(wanted)).text(), "still here");
  EXPECT_EQ(abandoned.text(), std::string(100, '-'));
}

}  // namespace
}  // namespace manaq::test
