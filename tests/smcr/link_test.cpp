// What a peer may send on the link.
#include "smcr/everywhere.hpp"
#include "smcr/puppet.hpp"

namespace manaq::test {
namespace {

TEST_P(Everywhere, AnImpossibleCdcAbortsOnlyItsConnection) {
  Net net(listing_loopback(sides()));
  Puppet puppet(net, version());
  Puppet::Leg kept = puppet.open();
  using Spoiler = void (*)(cdc::Message&);
  const std::vector<std::pair<Spoiler, const char*>> cases{
      {[](cdc::Message& bad) { bad.producer.offset = 3; }, "producer cursor 0:3"},
      {[](cdc::Message& bad) { bad.producer.offset = kSmallRing; }, "producer cursor 0:16384"},
      {[](cdc::Message& bad) { bad.producer.wrap = 1; }, "producer cursor 1:4"},
      {[](cdc::Message& bad) { bad.consumer.offset = 1; }, "consumer cursor 0:1"},
      {[](cdc::Message& bad) { bad.consumer.wrap = 0xFFFF; }, "consumer cursor 65535:0"},
      {[](cdc::Message& bad) { bad.length = 45; }, "claims to have 45"}};
  for (const auto& [spoil, cause] : cases) {
    Puppet::Leg leg = puppet.open();
    puppet.write(leg, "good");
    cdc::Message bad = Puppet::cdc_for(leg, 4);
    bad.state = cdc::kDoneWriting;
    spoil(bad);
    puppet.send(bytes_of(bad));
    EXPECT_EQ(net.read(*leg.stream, 4), bytes_from("good"));
    EXPECT_THAT(net.failure_of(leg.stream->peek(), std::errc::protocol_error), HasSubstr(cause));
    puppet.settle();
    ASSERT_FALSE(puppet.cdcs.empty());
    EXPECT_EQ(puppet.cdcs.back().token, leg.confirm.element.token);
    EXPECT_EQ(puppet.cdcs.back().state, cdc::kAbort);
    puppet.write(leg, "a WRITE that was on its way still finds the RMB");
  }
  puppet.write(kept, "kept");
  EXPECT_EQ(net.read(*kept.stream, 4), bytes_from("kept"));
}

TEST_P(Everywhere, StrayMessagesAreDropped) {
  Net net(listing_loopback(sides()));
  Puppet puppet(net, version());
  Puppet::Leg leg = puppet.open();
  const cdc::Message stale = Puppet::cdc_for(leg, 0);
  puppet.write(leg, "kept");
  puppet.send(bytes_of(stale));
  puppet.send(bytes_of(cdc::Message{.sequence = 9, .token = 999, .state = cdc::kAbort}));
  puppet.send(bytes_of(llc::Any{puppet.header(llc::Type{15})}));
  puppet.send(bytes_of(llc::Any{puppet.header(llc::Type::delete_link)}).first(43));
  puppet.send({});
  puppet.settle();
  EXPECT_EQ(net.at_server("dropped_messages"), 4);
  EXPECT_EQ(net.read(*leg.stream, 4), bytes_from("kept"));
  net.finish(leg.stream->close());
}

TEST(Link, AnswersThatThePeerDoesNotTakeDoNotPileUp) {
  Net net(listing_loopback());
  Puppet puppet(net);
  Puppet::Leg leg = puppet.open();
  puppet.listens = false;
  for (int i = 0; i < 3000; ++i)
    puppet.send(bytes_of(llc::Any{puppet.header(llc::Type::test_link)}));
  puppet.write(leg, "flows");
  EXPECT_EQ(net.read(*leg.stream, 5), bytes_from("flows"));
  EXPECT_LT(net.b().counters().at("operations"), 1100);
}

TEST(Link, AnUpdateThatIsAskedForComesForOneByte) {
  Net net(listing_loopback());
  Puppet puppet(net);
  Puppet::Leg leg = puppet.open();
  puppet.write(leg, "x");
  net.read(*leg.stream, 1);
  puppet.settle();
  EXPECT_TRUE(puppet.cdcs.empty());
  cdc::Message request = Puppet::cdc_for(leg, 1);
  request.flags = cdc::kUpdateWanted;
  puppet.send(bytes_of(request));
  net.drive([&] { return !puppet.cdcs.empty(); });
  EXPECT_EQ(puppet.cdcs[0].consumer.offset, 1U);
}

TEST(Link, WritesGoToThePeersElementAndSayWhenItIsFull) {
  Net net(listing_loopback());
  Puppet puppet(net);
  Puppet::Leg leg = puppet.propose();
  const Buffer two_elements = net.finish(net.a().expose(2 * kSmallRing));
  leg.confirm.element = {.rmb = two_elements.remote(), .index = 2, .token = 1};
  puppet.confirm(leg);
  const Bytes data = random_bytes(kSmallRing);
  net.finish(leg.stream->write(data));
  net.drive([&] { return !puppet.cdcs.empty() && puppet.cdcs.back().producer.wrap == 1; });
  EXPECT_EQ(puppet.cdcs.back().flags, cdc::kWriterBlocked);
  EXPECT_TRUE(std::ranges::equal(two_elements.bytes().last(kSmallRing), data));
}

TEST_P(Everywhere, ASecondLinkIsRefusedAndDataStillFlows) {
  Net net(listing_loopback(sides()));
  Puppet puppet(net, version());
  Puppet::Leg leg = puppet.open();
  const auto rejection = puppet.ask<llc::AddLink>(
      bytes_of(llc::AddLink{.header = puppet.header(llc::Type::add_link), .link = 2}));
  EXPECT_EQ(rejection.header.flags, 0xC0);
  EXPECT_EQ(rejection.header.length[1], version() == 1 ? 1 : 0);
  EXPECT_EQ(rejection.link, 2);
  const auto unknown = puppet.ask<llc::DeleteLink>(
      bytes_of(llc::DeleteLink{.header = puppet.header(llc::Type::delete_link), .link = 2}));
  EXPECT_EQ(unknown.reason, llc::kNoSuchLink);
  puppet.write(leg, "flows");
  EXPECT_EQ(net.read(*leg.stream, 5), bytes_from("flows"));
  puppet.ask(bytes_of(llc::DeleteLink{.header = puppet.header(llc::Type::delete_link), .link = 1}));
  EXPECT_THAT(net.failure_of(leg.stream->peek(), std::errc::connection_reset),
              HasSubstr("deleted"));
}

TEST_P(Everywhere, DeletingTheRmbOfAnOpenConnectionAbortsIt) {
  Net net(listing_loopback(sides()));
  Puppet puppet(net, version());
  Puppet::Leg leg = puppet.open();
  const llc::DeleteRkey request{.header = puppet.header(llc::Type::delete_rkey),
                                .count = 2,
                                .rkeys = {leg.rmb.remote().rkey, 12345}};
  const auto response = puppet.ask<llc::DeleteRkey>(bytes_of(request).first(44));
  EXPECT_EQ(response.header.flags, llc::kResponse | llc::kNegative);
  EXPECT_EQ(response.unknown, version() == 1 ? 0x40 : 1);
  EXPECT_THAT(net.failure_of(leg.stream->reserve(), std::errc::protocol_error), HasSubstr("RMB"));
}

TEST(Link, NoLongRequestFollowsOneThatIsUnanswered) {
  Net net(listing_loopback());
  Puppet puppet(net);
  const auto abort_together = [&](std::span<Puppet::Leg> legs) {
    for (Puppet::Leg& leg : legs) {
      cdc::Message abort = Puppet::cdc_for(leg);
      abort.state = cdc::kAbort;
      puppet.send(bytes_of(abort));
    }
    net.pass(30s);  // every request is given up
  };
  std::vector<Puppet::Leg> legs;
  while (legs.size() < 24) legs.push_back(puppet.open());
  puppet.answers = false;
  abort_together(std::span(legs).first(12));
  abort_together(std::span(legs).last(12));
  EXPECT_THAT(puppet.deletion_lengths, testing::ElementsAre(8 + 4 * 12, 44, 44));
}

struct Kind {
  Profile profile;
  std::uint32_t max_recv_sge;
  std::uint64_t receive_memory;
};

// A version 2 link to a server with one of the layouts.
class Layouts : public testing::TestWithParam<Kind> {
 protected:
  // Confirms so many RMBs, and returns the request that deletes them.
  Bytes deletion(std::uint8_t count) {
    const std::size_t bytes = std::max(44, 8 + 4 * count);
    llc::DeleteRkey request{.header = puppet_.header(llc::Type::delete_rkey, bytes),
                            .count = count};
    for (std::size_t i = 0; i < count; ++i) {
      request.rkeys[i] = ++last_key_;
      puppet_.confirm_rkey({.rkey = last_key_});
    }
    return {bytes_of(request).begin(), bytes_of(request).begin() + bytes};
  }
  // A key that is not as it was sent is unknown.
  int unknown_keys() { return puppet_.response<llc::DeleteRkey>().unknown; }
  [[nodiscard]] static bool shares() { return GetParam().receive_memory < 100'000; }

  Net net_{listing_loopback({.server = {.max_recv_sge = GetParam().max_recv_sge},
                             .config = {.adapter = {.profile = GetParam().profile}}})};
  Puppet puppet_{net_};
  Puppet::Leg leg_ = puppet_.open();
  std::uint32_t last_key_ = 0xA000'0000;
};

INSTANTIATE_TEST_SUITE_P(, Layouts,
                         testing::Values(Kind{Profile::full, 2, 20'480},
                                         Kind{Profile::azure, 2, 20'480},
                                         Kind{Profile::full, 1, 524'288},
                                         Kind{Profile::minimal, 2, 524'288}));

TEST_P(Layouts, FollowFromTheDeviceAndBothRunVersion2) {
  EXPECT_EQ(leg_.stream->transport().version, 2);
  EXPECT_EQ(net_.at_server("receive_memory"), GetParam().receive_memory);
}

TEST_P(Layouts, KeyListsOfEachLengthArriveWholeOneAfterAnother) {
  const std::vector<Bytes> requests{deletion(9), deletion(10), deletion(255), deletion(255)};
  for (const Bytes& request : requests) {
    puppet_.send(request);
    EXPECT_EQ(unknown_keys(), 0) << request.size();
  }
  puppet_.send(requests.back());
  EXPECT_EQ(unknown_keys(), 255);
}

// The protocol allows one request at a time, so this peer and the next break it.
TEST_P(Layouts, TwoLongRequestsBackToBackArriveWhole) {
  for (int round = 0; round < 2; ++round) {
    const std::vector<Bytes> requests{deletion(255), deletion(100)};
    for (const Bytes& request : requests) puppet_.send(request);
    EXPECT_EQ(unknown_keys(), 0);
    EXPECT_EQ(unknown_keys(), 0);
  }
  EXPECT_EQ(net_.at_server("long_messages"), 4);
}

TEST_P(Layouts, AThirdLongRequestIsNeverMixedWithTheFirst) {
  const std::vector<Bytes> requests{deletion(100), deletion(100), deletion(100)};
  for (const Bytes& request : requests) puppet_.send(request);
  EXPECT_EQ(unknown_keys(), shares() ? 91 : 0);
  EXPECT_EQ(unknown_keys(), 0);
  EXPECT_EQ(unknown_keys(), 0);
  EXPECT_EQ(net_.at_server("overwritten_messages"), shares() ? 1 : 0);
}

TEST_P(Layouts, ACountBeyondTheMessageReadsNothingMore) {
  Bytes request = deletion(200);
  // The same bytes as another type leave all the keys in whichever buffer takes them.
  Bytes decoy = request;
  store(decoy.data(), puppet_.header(llc::Type::request_add_link, decoy.size()));
  for (int slot = 0; slot < 64; ++slot) puppet_.ask(decoy);
  request.resize(8 + 4 * 12);
  puppet_.send(request);
  EXPECT_EQ(unknown_keys(), 188);
}

TEST_P(Layouts, OffersOfALinkAreAnsweredAtEveryLength) {
  for (const llc::Type type : {llc::Type::add_link, llc::Type::request_add_link}) {
    for (const std::size_t bytes : {44, 45, 60, 88, 4152, 8192}) {
      Bytes request = random_bytes(bytes);
      store(request.data(), puppet_.header(type, bytes));
      const llc::Any response = puppet_.ask(request);
      EXPECT_EQ(response.header.flags, type == llc::Type::add_link ? 0xC0 : 0x80);
      EXPECT_EQ(response.body, load<llc::Any>(request.data()).body);
    }
  }
  EXPECT_EQ(net_.at_server("long_messages"), 10);
  puppet_.write(leg_, "flows");
  EXPECT_EQ(net_.read(*leg_.stream, 5), bytes_from("flows"));
}

}  // namespace
}  // namespace manaq::test
