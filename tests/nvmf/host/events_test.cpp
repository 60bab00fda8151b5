// Namespaces that change while a host is connected.
#include "nvmf/host/host_rig.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;
using testing::FieldsAre;

auto has_bytes(std::uint64_t bytes) {
  return testing::Optional(testing::Field(&NamespaceInfo::bytes, bytes));
}

struct Changing : HostRig {
  Changing() { paths.resize(1); }

  std::vector<NamespaceChange> announce() {
    foreign.announce_change();
    return run(a(), initiator.next_changes());
  }
  std::string refusal_of_write() {
    return error_text([&] { write(initiator, 0, noise(512, 1)); }, std::errc::no_such_device);
  }

  ForeignTarget foreign{*this, 4096};
  Initiator initiator = host();
};

TEST(NvmfEvents, ANewOrLargerNamespaceIsUsedOnceItIsAdopted) {
  Changing rig;
  const NamespaceInfo& known = rig.initiator.find(1);
  rig.foreign.blocks().resize(8192);
  rig.foreign.volumes[7] = {{{7}}, std::string(512, 'x')};
  const std::vector<NamespaceChange> changes = rig.announce();
  ASSERT_THAT(changes, ElementsAre(FieldsAre(1, has_bytes(8192), true),
                                   FieldsAre(7, has_bytes(512), false)));
  EXPECT_EQ(known.bytes, 4096);
  rig.write(rig.initiator, 0, noise(512, 1));

  for (const NamespaceChange& change : changes) rig.initiator.adopt(change);
  rig.write(rig.initiator, 4096, noise(512, 2));
  EXPECT_EQ(rig.foreign.blocks().substr(4096, 512), noise(512, 2));
  EXPECT_EQ(rig.read(rig.initiator, 0, 512, 7), std::string(512, 'x'));
  EXPECT_EQ(rig.initiator.reconnects(), 0);
}

TEST(NvmfEvents, NothingIsWrittenToADiskThatTheProgramDoesNotKnow) {
  Changing rig;
  rig.foreign.blocks().resize(2048);
  EXPECT_THAT(rig.announce(), ElementsAre(FieldsAre(1, has_bytes(2048), true)));
  EXPECT_THAT(rig.refusal_of_write(), HasSubstr("is not the one that it was"));
  rig.foreign.volumes.clear();
  EXPECT_THAT(rig.announce(), ElementsAre(FieldsAre(1, std::nullopt, false)));
  rig.foreign.volumes[1] = {{{2}}, std::string(4096, 'x')};
  const std::vector<NamespaceChange> changes = rig.announce();
  ASSERT_THAT(changes, ElementsAre(FieldsAre(1, has_bytes(4096), false)));
  EXPECT_THAT(rig.refusal_of_write(), HasSubstr("is not the one that it was"));
  EXPECT_EQ(rig.foreign.blocks(), std::string(4096, 'x'));

  rig.initiator.adopt(changes[0]);
  EXPECT_EQ(rig.refusal_of_write(), "(no error)");
  EXPECT_EQ(rig.foreign.blocks().substr(0, 512), noise(512, 1));
}

TEST(NvmfEvents, AChangeWhileTheConnectionWasLostIsToldToo) {
  Changing rig;
  rig.foreign.volumes[2] = {{{2}}, std::string(512, 'x')};
  rig.foreign.crash();
  EXPECT_THAT(rig.run(rig.a(), rig.initiator.next_changes()),
              ElementsAre(FieldsAre(2, has_bytes(512), false)));
  rig.run(rig.a(), rig.initiator.disconnect());
  EXPECT_THAT(
      error_text([&] { rig.run(rig.a(), rig.initiator.next_changes()); }, std::errc::not_connected),
      HasSubstr("has disconnected"));
}

}  // namespace
}  // namespace manaq::test
