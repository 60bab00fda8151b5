// Data between two of our own ends.
#include <sys/resource.h>

#include <cstring>
#include <deque>

#include "smcr/everywhere.hpp"

namespace manaq::test {
namespace {

INSTANTIATE_TEST_SUITE_P(, Everywhere,
                         testing::Combine(testing::Values(Profile::full, Profile::azure,
                                                          Profile::minimal),
                                          testing::Values(smc::Versions::v1, smc::Versions::v2)));

std::size_t any_size(std::minstd_rand& random) {
  return 1 + random() % (std::size_t{1} << random() % 17);
}

Task<> write_in_pieces(Stream& stream, std::span<const std::byte> data, unsigned seed) {
  for (std::minstd_rand random(seed); !data.empty();) {
    std::size_t bytes = std::min(any_size(random), data.size());
    if (random() % 2 == 0) {
      co_await stream.write(data.first(bytes));
    } else {
      const std::span<std::byte> room = co_await stream.reserve();
      bytes = std::min(bytes, room.size());
      std::memcpy(room.data(), data.data(), bytes);
      stream.commit(bytes);
    }
    data = data.subspan(bytes);
  }
  stream.shutdown();
}

// With pauses, so that the rings fill.
Task<Bytes> read_in_pieces(Worker& worker, Stream& stream, unsigned seed) {
  Bytes all;
  Bytes piece(1 << 16);
  for (std::minstd_rand random(seed);;) {
    if (random() % 16 == 0) co_await worker.sleep(50us);
    const std::size_t most = any_size(random);
    const bool borrows = random() % 2 == 0;
    std::span<const std::byte> got;
    if (borrows) {
      const std::size_t least = std::min<std::size_t>(any_size(random), kSmallRing);
      got = co_await stream.peek(least);
      got = got.first(std::min(most, got.size()));
    } else {
      const std::size_t bytes = co_await stream.read(std::span(piece).first(most));
      got = std::span(piece).first(bytes);
    }
    if (got.empty()) co_return all;
    all.insert(all.end(), got.begin(), got.end());
    if (borrows) stream.consume(got.size());
  }
}

// Random pieces go both ways on every pair at once, and then all close.
void exchange_on(Net& net, std::vector<std::pair<Stream, Stream>>& pairs, std::size_t bytes,
                 unsigned seed) {
  std::deque<Bytes> sent;
  std::vector<Net::Started<Bytes>> received;
  for (auto& [client, server] : pairs) {
    for (const auto& [from, to] : {std::pair(&client, &server), std::pair(&server, &client)}) {
      net.start(write_in_pieces(*from, sent.emplace_back(random_bytes(bytes, seed)), seed + 1));
      received.push_back(net.start(read_in_pieces(net.a(), *to, ++seed + 7)));
    }
  }
  for (std::size_t i = 0; i < sent.size(); ++i)
    EXPECT_TRUE(net.finish(received[i]) == sent[i]) << "direction " << i << ", seed " << seed;
  std::vector<Net::Started<void>> closes;
  for (auto& [client, server] : pairs)
    closes.insert(closes.end(), {net.start(client.close()), net.start(server.close())});
  for (const auto& close : closes) net.finish(close);
}

std::vector<std::pair<Stream, Stream>> pairs_at_once(Net& net, std::size_t count) {
  std::vector<Net::Started<Stream>> calls(count);
  for (auto& call : calls) call = net.start(net.client->connect(net.listener->local()));
  std::map<std::uint16_t, Stream> accepted;
  while (accepted.size() < count) {
    Stream stream = net.finish(net.listener->accept());
    accepted.emplace(stream.transport().peer.port, std::move(stream));
  }
  std::vector<std::pair<Stream, Stream>> pairs;
  for (const auto& call : calls) {
    Stream stream = net.finish(call);
    Stream& other = accepted.at(stream.transport().local.port);
    pairs.emplace_back(std::move(stream), std::move(other));
  }
  return pairs;
}

void await_no_connections(Net& net) {
  net.drive([&] { return net.at_client("connections") + net.at_server("connections") == 0; });
}

TEST_P(Everywhere, RandomPiecesArriveWholeThroughUnequalRings) {
  for (const auto& [client_ring, server_ring] : {std::pair(1, 8), std::pair(4, 1)}) {
    Sides unequal = sides();
    unequal.client.ring_bytes *= client_ring;
    unequal.server.ring_bytes *= server_ring;
    Net net(unequal);
    auto pairs = pairs_at_once(net, 1);
    EXPECT_EQ(pairs[0].first.transport().version, version());
    EXPECT_EQ(pairs[0].second.transport().version, version());
    exchange_on(net, pairs, 1'000'000, client_ring);
  }
}

TEST_P(Everywhere, PacketFaultsChangeNothing) {
  Sides stormy = sides();
  stormy.config.faults = {.loss = 0.02, .reorder = 0.02, .duplicate = 0.02, .corrupt = 0.01};
  Net net(stormy);
  auto pairs = pairs_at_once(net, 4);
  exchange_on(net, pairs, 300'000, 5);
  EXPECT_EQ(net.at_client("fallbacks"), 0);
  EXPECT_GT(net.rig.a.device.counters().at("requester_sequence_naks"), 0);
}

TEST_P(Everywhere, TwentyAtOnceAndThreeHundredInARowShareOneLink) {
  Net net(sides());
  auto pairs = pairs_at_once(net, 20);
  exchange_on(net, pairs, 5000, 1);
  for (int i = 0; i < 300; ++i) {
    auto [client, server] = net.pair();
    ASSERT_TRUE(net.carries(client, server, 10));
    net.finish(client.close());
    net.finish(server.close());
  }
  await_no_connections(net);
  EXPECT_EQ(net.at_server("first_contacts"), 1);
  EXPECT_EQ(net.at_server("fallbacks"), 0);
  EXPECT_EQ(net.at_client("add_links_rejected"), version() == 1 ? 1 : 0);
  pairs.clear();
  // The receives, and a message at most. More may be on their way just now.
  net.drive([&] { return net.b().counters().at("buffers") <= 3; });
}

TEST(Streams, AThousandShareOneLinkGroup) {
  rlimit files{};
  getrlimit(RLIMIT_NOFILE, &files);
  files.rlim_cur = files.rlim_max;
  if (files.rlim_max < 4096 || setrlimit(RLIMIT_NOFILE, &files) != 0)
    GTEST_SKIP() << "skipped: it needs 4,096 descriptors";
  Sides roomy;
  roomy.config.adapter.profile = Profile::azure;
  roomy.client.max_connections = roomy.server.max_connections = 1000;
  roomy.client.max_recv_sge = 1;
  Net net(roomy);
  auto pairs = pairs_at_once(net, 1000);
  EXPECT_EQ(net.at_server("link_groups"), 1);
  EXPECT_EQ(net.at_server("connections"), 1000);
  EXPECT_EQ(pairs.back().first.transport().version, 2);
  exchange_on(net, pairs, 20'000, 3);
  await_no_connections(net);
  // Their RMBs were deleted in long messages, between ends with different layouts.
  for (const smc::Stack* stack : {&*net.client, &*net.server}) {
    EXPECT_GT(stack->counters().at("long_messages"), 2);
    EXPECT_EQ(stack->counters().at("overwritten_messages"), 0);
  }
}

TEST(Streams, AFullLinkGroupGetsASecond) {
  Sides tight;
  tight.client.max_connections = 16;
  Net net(tight);
  auto pairs = pairs_at_once(net, 17);
  EXPECT_EQ(net.at_client("link_groups"), 2);
  exchange_on(net, pairs, 1000, 1);
}

TEST_P(Everywhere, SingleBytesAndWholeRingsArrive) {
  Net net(sides());
  auto [client, server] = net.pair();
  for (const std::size_t bytes : {kSmallRing, 1U, 1U, kSmallRing, kSmallRing - 2, kSmallRing + 1})
    EXPECT_TRUE(net.carries(client, server, bytes)) << bytes;
}

TEST_P(Everywhere, AStalledReaderHoldsUpOnlyItsOwnWriter) {
  Net net(sides());
  auto [client, server] = net.pair();
  auto [other_client, other_server] = net.pair();
  const Bytes data = random_bytes(5 * kSmallRing);
  EXPECT_THAT(net.failure_of(client.write(data, net.a().now() + 20ms), std::errc::timed_out),
              HasSubstr("the deadline has passed"));
  ASSERT_EQ(client.written(), 2 * kSmallRing);  // both rings are full
  EXPECT_TRUE(net.carries(other_client, other_server));
  net.start(client.write(std::span(data).subspan(client.written())));
  EXPECT_TRUE(net.read(server, data.size()) == data);
}

// 65,536 laps of the smallest ring. Each lap's data differs.
TEST(Streams, TheWrapCounterOverflows) {
  if (!MANAQ_FAST_BUILD) GTEST_SKIP() << "skipped: 1 GiB takes too long in this build";
  Net net;
  auto [client, server] = net.pair();
  const Bytes data = random_bytes(61 * kSmallRing + 1);
  const std::size_t rounds = (std::size_t{kSmallRing} << 16) / data.size() + 2;
  const auto write = [&](Stream& stream) -> Task<> {
    for (std::size_t i = 0; i < rounds; ++i) co_await stream.write(data);
  };
  const auto count_right = [&](Stream& stream) -> Task<std::size_t> {
    std::size_t right = 0;
    while (right < rounds * data.size()) {
      const std::span<const std::byte> got = co_await stream.peek();
      const std::size_t bytes = std::min(got.size(), data.size() - right % data.size());
      if (std::memcmp(got.data(), &data[right % data.size()], bytes) != 0) break;
      stream.consume(bytes);
      right += bytes;
    }
    co_return right;
  };
  net.start(write(client));
  EXPECT_EQ(net.finish(count_right(server)), rounds * data.size());
}

TEST(Streams, WritesOfOneTurnShareOneWriteOneCdcAndOneDoorbell) {
  Net net;
  auto [client, server] = net.pair();
  net.pass(1ms);
  const Counters before = net.client->counters();
  const Bytes data = random_bytes(1000);
  for (std::size_t i = 0; i < data.size(); i += 10)
    net.start(client.write(std::span(data).subspan(i, 10)));
  EXPECT_TRUE(net.read(server, data.size()) == data);
  EXPECT_EQ(net.at_client("sends") - before.at("sends"), 2);
  EXPECT_EQ(net.at_client("send_doorbells") - before.at("send_doorbells"), 1);
}

// The one byte is too little to report, and the writer could never fill the ring without it.
TEST(Streams, APeekWaitsForAWholeRingAcrossItsEnd) {
  for (const Sides& sides : {Sides{}, plain_tcp()}) {
    Net net(sides);
    auto [client, server] = net.pair();
    const Bytes data = random_bytes(kSmallRing + 1);
    net.finish(client.write(std::span(data).first(100)));
    net.read(server, 1);
    const auto record = net.start(server.peek(kSmallRing));
    net.pass(1ms);
    EXPECT_FALSE(record->ended);
    net.finish(client.write(std::span(data).subspan(100)));
    EXPECT_TRUE(std::ranges::equal(net.finish(record), std::span(data).subspan(1)));
  }
}

TEST(Streams, APeekComesShortOnlyAtACleanEnd) {
  Net net;
  auto [client, server] = net.pair();
  net.finish(client.write(bytes_from("half")));
  client.shutdown();
  EXPECT_EQ(net.finish(server.peek(8)).size(), 4);
  net.finish(server.write(bytes_from("half")));
  net.finish(server.flush());
  server.abort();
  EXPECT_THAT(net.failure_of(client.peek(8), std::errc::connection_reset), HasSubstr("aborted"));
  EXPECT_EQ(net.read(client, 4), bytes_from("half"));
}

TEST(Streams, DeadlinesLeaveEverythingWorking) {
  Net net;
  EXPECT_THAT(net.failure_of(net.listener->accept(net.b().now() + 1ms), std::errc::timed_out),
              HasSubstr("cannot accept on 127.0.0.1:"));
  auto [client, server] = net.pair();
  EXPECT_THAT(net.failure_of(client.peek(1, net.a().now() + 1ms), std::errc::timed_out),
              HasSubstr("cannot read from 127.0.0.1:"));
  EXPECT_TRUE(net.carries(client, server));
}

TEST(Streams, MisuseIsNamed) {
  Net net;
  auto [client, server] = net.pair();
  Stream& stream = client;
  EXPECT_THAT(error_text([&] { stream.consume(1); }), HasSubstr("fewer were lent"));
  EXPECT_THAT(error_text([&] { stream.commit(kSmallRing + 1); }), HasSubstr("fewer were lent"));
  EXPECT_THAT(net.failure_of(stream.peek(kSmallRing + 1), std::errc::invalid_argument),
              HasSubstr("a peek takes 1 to 16384 bytes"));
  stream.shutdown();
  EXPECT_THAT(net.failure_of(stream.reserve(), std::errc::invalid_argument),
              HasSubstr("shut down"));
  const auto refusal = [&](const smc::Options& options) {
    return error_text([&] { const smc::Stack stack(net.a(), options); });
  };
  EXPECT_THAT(refusal({.eid = "no spaces"}), HasSubstr("an EID has"));
  EXPECT_THAT(refusal({.ring_bytes = 20'000}), HasSubstr("a power of two"));
  EXPECT_THAT(refusal({.max_connections = 3}), HasSubstr("is 16"));
}

TEST(Streams, PlainTcpCarriesRandomPiecesToo) {
  Net net(plain_tcp());
  auto pairs = pairs_at_once(net, 2);
  EXPECT_THAT(pairs[0].first.transport().fallback, HasSubstr("no version in common"));
  exchange_on(net, pairs, 1'000'000, 9);
}

TEST(Streams, BothVersionsWorkOverIpv6) {
  for (const smc::Versions versions : {smc::Versions::v1, smc::Versions::v2}) {
    Net net({.client = {.versions = versions}});
    try {
      net.listener = net.server->listen({IpAddress::parse("::1")});
    } catch (const Error& error) {
      GTEST_SKIP() << "skipped: " << error.what();
    }
    auto [client, server] = net.pair();
    EXPECT_EQ(client.transport().fallback, "");
    EXPECT_TRUE(net.carries(client, server));
  }
}

Task<unsigned> version_with(Net& net, smc::Options options) {
  smc::Stack stack(net.a(), std::move(options));
  const Stream stream = co_await stack.connect(net.listener->local());
  co_return stream.transport().version;
}

// g++ 12.2 destroys the members of these temporaries twice.
Task<unsigned> sum_of_versions(Net& net, std::string eid) {
  const unsigned one =
      co_await version_with(net, {.eid = eid, .peers = std::vector(3, loopback())});
  const unsigned other = co_await version_with(net, {.eid = "AN-EID-TOO-LONG-FOR-ITS-OWN-ROOM"});
  const unsigned usual = co_await version_with(net, {});
  co_return one + other + usual;
}

TEST(Streams, OptionsMayBeWrittenInsideAnAwait) {
  const std::string eid = "AN-EID-TOO-LONG-FOR-ITS-OWN-ROOM";
  Net net({.server = {.eid = eid}});
  EXPECT_EQ(net.finish(sum_of_versions(net, eid)), 2 + 2 + 1);
}

}  // namespace
}  // namespace manaq::test
