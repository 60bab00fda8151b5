// A target that crashes, and loses all that was not durable.
#include "nvmf/nbd/nbd_rig.hpp"

namespace manaq::test {
namespace {

constexpr std::size_t kDiskBytes = 32 << 10;

struct Crashing : NbdRig {
  explicit Crashing(const nbd::DiskOptions& options = {.flush_after = 24h}) {
    paths.resize(1);
    open(options);
  }
  [[nodiscard]] const std::string& durable() const { return foreign.volumes.at(1).durable; }

  ForeignTarget foreign{*this, kDiskBytes};
};

TEST(NbdRestart, NoReadAndNoFlushOnAnyConnectionShowsALoss) {
  Crashing rig;
  std::array clients{RawClient(rig), RawClient(rig), RawClient(rig)};
  std::string model(kDiskBytes, '\0');
  std::mt19937 random(1);
  for (int step = 0; step < 400; ++step) {
    RawClient& client = clients.at(random() % 3);
    const std::size_t grain = random() % 2 == 0 ? 1 : 512;
    const std::size_t at = random() % kDiskBytes / grain * grain;
    const std::size_t length = std::min(kDiskBytes - at, (1 + random() % (6000 / grain)) * grain);
    const std::size_t choice = random() % 16;
    const std::uint16_t command = choice < 9 ? kWrite : std::array{kRead, kZeroes}[choice % 2];
    const std::string data = command == kWrite ? noise(length, step) : "";
    const bool fua = command != kRead && random() % 4 == 0;
    const std::uint64_t cookie =
        choice == 15 ? client.post(kFlush) : client.post(command, at, length, data, fua);
    if (random() % 8 == 0) {
      rig.serve_for(1us * (random() % 8));
      rig.foreign.crash();
    }
    const RawClient::Reply reply = client.await(cookie);
    ASSERT_EQ(reply.error, 0) << step;
    if (choice == 15) {
      ASSERT_TRUE(rig.durable() == model) << step;
    } else if (command == kRead) {
      ASSERT_TRUE(reply.data == model.substr(at, length)) << step;
    } else {
      model.replace(at, length, data + std::string(length - data.size(), '\0'));
      ASSERT_TRUE(!fua || rig.durable().substr(at, length) == model.substr(at, length)) << step;
    }
  }
}

TEST(NbdRestart, ClosingSucceedsIfAllThatWasLostHasBeenWrittenAgain) {
  Crashing rig;
  RawClient client(rig);
  for (const bool fua : {false, true})
    ASSERT_EQ(client.await(client.post(kWrite, 0, 512, noise(512, 1), fua)).error, 0);
  rig.foreign.crash();
  EXPECT_NO_THROW(rig.run(rig.a(), rig.disk->close()));
}

TEST(NbdRestart, AFlushAfterOneThatFailedSendsTheWritesAgain) {
  Crashing rig;
  RawClient client(rig);
  client.write(0, "data");
  rig.foreign.flushes_to_fail = 1;
  EXPECT_EQ(client.error_of(kFlush), 5);
  EXPECT_EQ(client.error_of(kFlush), 0);
  EXPECT_EQ(rig.durable().substr(0, 4), "data");
}

TEST(NbdRestart, WhatIsKeptIsBoundedInSizeAndAge) {
  Crashing rig({.most_unflushed = 8192, .flush_after = 5s});
  RawClient client(rig);
  const std::string data = noise(kDiskBytes, 1);
  for (std::size_t at = 0; at < 24 << 10; at += 1024) client.write(at, data.substr(at, 1024));
  EXPECT_TRUE(rig.durable().starts_with(data.substr(0, 16 << 10)));
  client.write(24 << 10, data.substr(24 << 10, 512));
  rig.serve_for(6s);
  EXPECT_TRUE(rig.durable().starts_with(data.substr(0, (24 << 10) + 512)));

  // With no room, and no flush that would make some, a write must fail.
  rig.foreign.flushes_to_fail = 1000;
  client.write(0, data);
  EXPECT_EQ(client.error_of(kWrite, 0, 1, "x"), 5);
  rig.foreign.flushes_to_fail = 0;
  rig.run(rig.a(), rig.disk->close());
  EXPECT_TRUE(rig.durable() == data);
}

TEST(NbdRestart, AnotherDiskGetsNothingAndALargerOneIsForNewClients) {
  Crashing rig;
  RawClient client(rig);
  client.write(0, "data");
  rig.foreign.volumes[1].uuid = {{2}};
  rig.foreign.crash();
  EXPECT_EQ(client.error_of(kFlush), 5);
  EXPECT_EQ(client.error_of(kWrite, 0, 1, "x"), 5);
  EXPECT_EQ(client.error_of(kRead, 0, 5 << 10), 5);
  EXPECT_TRUE(rig.foreign.blocks() == std::string(kDiskBytes, '\0'));

  rig.foreign.volumes[1] = {{{1}}, std::string(2 * kDiskBytes, '\0')};
  rig.foreign.announce_change();
  rig.serve_for(100ms);
  EXPECT_EQ(client.read(0, 4), "data");
  EXPECT_EQ(client.error_of(kRead, kDiskBytes, 1), 22);
  RawClient(rig).write(2 * kDiskBytes - 3, "end");
  EXPECT_TRUE(rig.foreign.blocks().ends_with("end"));
}

}  // namespace
}  // namespace manaq::test
