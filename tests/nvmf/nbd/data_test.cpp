// Requests of any length, at any offset.
#include "nvmf/nbd/nbd_rig.hpp"

namespace manaq::test {
namespace {

TEST(NbdData, ChangesThatShareBlocksAllLandFromAnyConnection) {
  constexpr std::size_t kBytes = 5 * 4096;
  for (const std::uint32_t block : {512, 4096}) {
    NbdRig rig;
    rig.serve(exporting({.bytes = kBytes, .block_bytes = block}));
    rig.open();
    std::array clients{RawClient(rig), RawClient(rig), RawClient(rig)};
    std::string model(kBytes, '\0');
    std::mt19937 random(block);
    for (int round = 0; round < 12; ++round) {
      // No two have a byte in common, so the outcome has no order.
      std::vector<std::tuple<RawClient*, std::uint64_t, std::string>> pending;
      for (std::size_t at = 0, length = 0; at < kBytes; at += length) {
        length = std::min(kBytes - at, 1 + random() % (random() % 8 == 0 ? 9000 : 400));
        RawClient& client = clients.at(random() % 3);
        const std::uint16_t command = std::array{kRead, kWrite, kWrite, kZeroes}[random() % 4];
        const std::string data = command == kWrite ? noise(length, random()) : "";
        if (command != kRead)
          model.replace(at, length, data + std::string(length - data.size(), 0));
        pending.emplace_back(&client, client.post(command, at, length, data),
                             command == kRead ? model.substr(at, length) : "");
      }
      for (const auto& [client, cookie, expected] : pending) {
        const RawClient::Reply reply = client->await(cookie);
        ASSERT_TRUE(reply.error == 0 && reply.data == expected);
      }
      ASSERT_TRUE(clients[0].read(0, kBytes) == model);
    }
  }
}

TEST(NbdData, APartialWriteDoesNotUndoAWholeOne) {
  NbdRig rig;
  rig.serve(exporting());
  rig.open();
  RawClient client(rig);
  const std::uint64_t partial = client.post(kWrite, 100, 1, "p");
  client.write(0, std::string(512, 'w'));
  client.await(partial);
  EXPECT_EQ(client.read(0, 100) + client.read(101, 411), std::string(511, 'w'));
}

TEST(NbdData, ARequestMayBeLongerThanTheBudget) {
  NbdRig rig;
  rig.serve(exporting({.bytes = 6 << 20}));
  rig.open();
  RawClient client(rig);
  const std::string data = noise((5 << 20) + 3, 1);
  client.write(77, data);
  const std::array cookies{client.post(kRead, 77, 10), client.post(kRead, 77, data.size()),
                           client.post(kRead, 87, 10)};
  EXPECT_EQ(client.await(cookies[2]).data, data.substr(10, 10));
  EXPECT_TRUE(client.await(cookies[1]).data == data);
  EXPECT_EQ(client.await(cookies[0]).data, data.substr(0, 10));
}

TEST(NbdData, ATrimTakesOnlyItsWholeBlocks) {
  NbdRig rig;
  rig.serve(exporting({.bytes = 2048}));
  rig.open();
  RawClient client(rig);
  client.write(0, std::string(2048, 'x'));
  EXPECT_EQ(client.error_of(kTrim, 1, 510), 0);
  EXPECT_EQ(client.error_of(kTrim, 511, 1024, "", kWithFua), 0);
  EXPECT_EQ(client.read(0, 2048), std::string(2048, 'x').replace(512, 512, 512, '\0'));
}

TEST(NbdData, ATargetNeedNotHaveZeroesOrDeallocation) {
  NbdRig rig;
  ForeignTarget target(rig, 4096);
  rig.open();
  RawClient client(rig);
  client.write(0, std::string(4096, 'x'));
  EXPECT_EQ(client.error_of(kZeroes, 100, 3000, "", kWithFua), 0);
  EXPECT_EQ(target.volumes[1].durable.substr(100, 3000), std::string(3000, '\0'));
  EXPECT_EQ(client.read(0, 4096), std::string(4096, 'x').replace(100, 3000, 3000, '\0'));
  EXPECT_EQ(client.error_of(kTrim, 0, 4096), 0);
}

}  // namespace
}  // namespace manaq::test
