// The handshake, bad requests, and clients that misbehave.
#include <list>

#include "nvmf/nbd/nbd_rig.hpp"

namespace manaq::test {
namespace {

using OptionAnswer = std::pair<std::uint64_t, std::string>;

OptionAnswer answer_to(RawClient& client, std::uint32_t option) {
  EXPECT_EQ(client.take(12), big<8>(0x3e889045565a9) + big<4>(option));
  const std::uint64_t type = number_in(client.take(4));
  return {type, client.take(number_in(client.take(4)))};
}

struct RamRig : NbdRig {
  explicit RamRig(const NamespaceConfig& config = {.bytes = kVolumeBytes}) {
    serve(exporting(config));
    open();
  }
};

TEST(NbdHandshake, ListsDescribesAndGoes) {
  RamRig rig;
  RawClient client(rig, false);
  client.greet();
  const std::string description = std::string("namespace 1 of ") + kNqn;
  client.send_option(3, "");
  EXPECT_EQ(answer_to(client, 3), OptionAnswer(2, big<4>(0) + description));
  EXPECT_EQ(answer_to(client, 3), OptionAnswer(1, ""));
  for (const std::uint32_t option : {6, 7}) {
    client.send_option(option, big<4>(0) + big<2>(2) + big<2>(2) + big<2>(99));
    for (const std::string& info :
         {big<2>(0) + big<8>(kVolumeBytes) + big<2>(0x16D),
          big<2>(3) + big<4>(1) + big<4>(4096) + big<4>(32 << 20), big<2>(2) + description})
      EXPECT_EQ(answer_to(client, option), OptionAnswer(3, info));
    EXPECT_EQ(answer_to(client, option), OptionAnswer(1, ""));
  }
  EXPECT_EQ(client.read(0, 3), std::string(3, '\0'));
}

TEST(NbdHandshake, RefusesABadOptionAndGoesOn) {
  RamRig rig;
  RawClient client(rig, false);
  client.greet(1);
  const auto error_for = [&](std::uint32_t option, const std::string& data) {
    client.send_option(option, data);
    return answer_to(client, option).first - 0x8000'0000;
  };
  EXPECT_EQ(error_for(8, ""), 1);
  EXPECT_EQ(error_for(3, "x"), 3);
  for (const std::string& data : {big<4>(0), big<4>(~0U) + big<2>(0), big<4>(0) + big<2>(1)})
    EXPECT_EQ(error_for(7, data), 3);
  EXPECT_EQ(error_for(7, big<4>(1) + "x" + big<2>(0)), 6);
  EXPECT_EQ(error_for(7, std::string(300'000, 'x')), 9);
  client.send_option(1, "");
  EXPECT_EQ(client.take(134), big<8>(kVolumeBytes) + big<2>(0x16D) + std::string(124, '\0'));
}

TEST(NbdHandshake, DropsWhomItCannotAnswer) {
  RamRig rig;
  for (const std::string& bytes : {big<4>(4), big<4>(3) + std::string(16, 'x'),
                                   big<4>(3) + "IHAVEOPT" + big<4>(1) + big<4>(1) + "x"}) {
    RawClient client(rig, false);
    client.take(18);
    client.send(bytes);
    EXPECT_TRUE(client.is_dropped());
  }
  RawClient patient(rig);
  RawClient silent(rig, false);
  silent.take(18);
  rig.serve_for(61s);
  EXPECT_TRUE(silent.is_dropped());
  EXPECT_EQ(patient.error_of(kFlush), 0);
}

TEST(NbdRequests, ABadOneGetsAnErrorAndChangesNothing) {
  RamRig rig;
  RawClient client(rig);
  EXPECT_EQ(client.error_of(kRead, kVolumeBytes - 1, 2), 22);
  EXPECT_EQ(client.error_of(kRead, -1, 2), 22);
  EXPECT_EQ(client.error_of(kTrim, kVolumeBytes, 512), 22);
  EXPECT_EQ(client.error_of(kWrite, kVolumeBytes - 1, 2, "xx"), 28);
  EXPECT_EQ(client.error_of(kZeroes, 1, kVolumeBytes), 28);
  EXPECT_EQ(client.error_of(kWrite, kVolumeBytes - 1, 1, "x", 0x80), 22);
  EXPECT_EQ(client.error_of(77), 22);
  for (const std::uint16_t command : {kRead, kWrite, kTrim, kZeroes})
    EXPECT_EQ(client.error_of(command, kVolumeBytes, 0), 0);
  EXPECT_EQ(client.read(kVolumeBytes - 2, 2), std::string(2, '\0'));
  client.send(std::string(28, 'x'));
  EXPECT_TRUE(client.is_dropped());
}

TEST(NbdRequests, AReadOnlyExportTakesNoChange) {
  for (const bool by_target : {true, false}) {
    NbdRig rig;
    rig.serve(exporting({.bytes = 4096, .read_only = by_target}));
    rig.open({.read_only = !by_target});
    RawClient client(rig);
    EXPECT_EQ(client.flags, 0x107);
    EXPECT_EQ(client.error_of(kWrite, 0, 1, "x"), 1);
    EXPECT_EQ(client.error_of(kTrim, 0, 512), 1);
    EXPECT_EQ(client.error_of(kZeroes, 0, 512), 1);
    EXPECT_EQ(client.read(0, 1), std::string(1, '\0'));
  }
}

TEST(NbdClients, OneThatReadsNothingOrStopsHalfwayHoldsUpOnlyItself) {
  RamRig rig;
  RawClient other(rig);
  RawClient deaf(rig);
  for (int i = 0; i < 8; ++i) deaf.post(kRead, 0, 1 << 20);
  const std::uint64_t last = deaf.post(kWrite, 0, 4, "late");
  RawClient halfway(rig);
  halfway.post(kWrite, 0, 100, "half");
  rig.serve_for(100ms);

  other.write(4, "more");
  EXPECT_EQ(other.error_of(kFlush), 0);
  halfway.hang_up();
  EXPECT_TRUE(rig.serve_until([&] { return rig.server->clients() == 2; }));
  EXPECT_EQ(other.read(0, 8), big<4>(0) + "more");  // its budget is spent
  EXPECT_EQ(deaf.await(last).error, 0);
  EXPECT_EQ(other.read(0, 8), "latemore");
}

TEST(NbdClients, WhatOneSentBeforeItLeftIsCarriedOut) {
  RamRig rig;
  RawClient client(rig);
  client.post(kRead, 0, 1 << 20);
  client.post(kWrite, 0, 4, "last");
  client.post(kDisconnect);
  client.hang_up();
  EXPECT_TRUE(rig.serve_until([&] { return rig.server->clients() == 0; }));
  EXPECT_EQ(RawClient(rig).read(0, 4), "last");
}

TEST(NbdClients, OneTooManyIsDropped) {
  RamRig rig;
  std::list<RawClient> clients;
  while (clients.size() < nbd::Server::kMaxClients) clients.emplace_back(rig);
  EXPECT_TRUE(RawClient(rig, false).is_dropped());
  clients.pop_front();
  ASSERT_TRUE(rig.serve_until([&] { return rig.server->clients() == clients.size(); }));
  EXPECT_EQ(RawClient(rig).size, kVolumeBytes);
}

}  // namespace
}  // namespace manaq::test
