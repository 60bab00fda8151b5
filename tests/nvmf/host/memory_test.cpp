// Lists of segments, and what the target can reach of them.
#include "nvmf/host/host_rig.hpp"

namespace manaq::test {
namespace {

constexpr std::size_t kRoom = 1 << 20;

// The same place in each kind of memory.
struct Memories {
  explicit Memories(HostRig& rig)
      : exposed(rig.run(rig.a(), rig.a().expose(kRoom))),
        pooled(rig.a().buffer(kRoom)),
        region(MemoryRegion::allocate(rig.a().domain(), kRoom, kAllAccess)) {}

  // Pieces of every kind and of odd lengths, and where their bytes are.
  void cut(std::size_t bytes, std::mt19937& random) {
    list.clear();
    places.clear();
    for (std::size_t at = 0; at < bytes; at += list.back().size()) {
      const std::size_t length =
          std::min(bytes - at, random() % std::array{3UL, 700UL, 9000UL, 150'000UL}[random() % 4]);
      const std::size_t kind = random() % 4;
      const std::array all{exposed.bytes(), pooled.bytes(), region.bytes(), std::span(heap)};
      places.push_back(all[kind].subspan(at, length));
      list.push_back(std::array<Segment, 4>{exposed.part(at, length), pooled.part(at, length),
                                            Segment::lent(region, at, length),
                                            places.back()}[kind]);
    }
  }
  void fill(std::string_view text) const {
    for (const std::span<std::byte> place : places) {
      std::ranges::copy(std::as_bytes(std::span(text)).first(place.size()), place.begin());
      text.remove_prefix(place.size());
    }
  }
  [[nodiscard]] std::string text() const {
    std::string all;
    for (const std::span<std::byte> place : places)
      all.append(reinterpret_cast<const char*>(place.data()), place.size());
    return all;
  }

  Buffer exposed;
  Buffer pooled;
  MemoryRegion region;
  std::vector<std::byte> heap = std::vector<std::byte>(kRoom);
  std::vector<Segment> list;
  std::vector<std::span<std::byte>> places;
};

TEST(NvmfMemory, AnyListIsWrittenAndReadOnEachProfile) {
  for (const Profile profile : {Profile::full, Profile::azure, Profile::minimal}) {
    HostRig rig(Config{.adapter = {.profile = profile}});
    const std::uint32_t block = profile == Profile::full ? 512 : 4096;
    rig.serve(exporting({.bytes = kVolumeBytes, .block_bytes = block}));
    Initiator host = rig.host({.queue_depth = 3});
    Memories memories(rig);
    std::mt19937 random(block);
    for (int round = 0; round < 12; ++round) {
      const std::string data = noise(block * (1 + random() % (round < 4 ? 2 : 100)), round);
      memories.cut(data.size(), random);
      memories.fill(data);
      rig.run(rig.a(), host.writev(1, block, memories.list));
      ASSERT_TRUE(rig.read(host, block, data.size()) == data);
      memories.cut(data.size(), random);
      memories.fill(std::string(data.size(), '?'));
      rig.run(rig.a(), host.readv(1, block, memories.list));
      ASSERT_TRUE(memories.text() == data);
    }
  }
}

TEST(NvmfMemory, TheTargetLearnsOnlyOfWhatIsLent) {
  HostRig rig;
  ForeignTarget target(rig);
  Initiator host = rig.host();
  Memories memories(rig);
  const std::array<Segment, 4> list{memories.exposed.first(8192), memories.pooled.first(8192),
                                    Segment::lent(memories.region, 512, 8192),
                                    memories.region.bytes().last(8192)};
  std::vector<RemoteMemory> told;
  for (const Segment& segment : list) {
    rig.run(rig.a(), host.readv(1, 0, std::span(&segment, 1)));
    told.push_back(target.sgls.back().remote());
  }
  const auto is = [](RemoteMemory memory) {
    return testing::FieldsAre(memory.address, memory.rkey);
  };
  EXPECT_THAT(told[0], is(memories.exposed.remote()));
  EXPECT_THAT(told[2], is(memories.region.remote(512)));
  EXPECT_THAT(told[1], is(told[3]));  // the staging buffer
  EXPECT_THAT(told[1].rkey,
              testing::Not(testing::AnyOf(memories.pooled.sge().lkey, told[0].rkey, told[2].rkey)));
}

TEST(NvmfMemory, AListSurvivesARestartOfATargetThatThenTakesLess) {
  HostRig rig;
  TargetConfig config = exporting(rig.image());
  rig.serve(config);
  Initiator host = rig.host({.queue_depth = 4});
  Memories memories(rig);
  std::mt19937 random(1);
  memories.cut(kRoom, random);
  memories.fill(noise(kRoom, 1));
  const Background write(rig.a(), host.writev(1, 0, memories.list));
  ASSERT_TRUE(rig.run_until([&] { return host.paths()[0].commands != 0; }));
  config.max_transfer_bytes = 8192;
  rig.serve(config);
  EXPECT_TRUE(rig.finishes({write}));
  EXPECT_EQ(host.reconnects(), 2);
  EXPECT_TRUE(file_text(rig.image().path).substr(0, kRoom) == noise(kRoom, 1));
}

TEST(NvmfMemory, RefusesWhatCannotWork) {
  HostRig rig;
  rig.serve(exporting());
  Initiator host = rig.host();
  Memories memories(rig);
  const std::array list{Segment::read_only(std::span(memories.heap).first(500)),
                        Segment(memories.pooled.first(12))};
  const auto refusal = [&](Task<> task) {
    return error_text([&] { rig.run(rig.a(), std::move(task)); });
  };
  EXPECT_EQ(refusal(host.writev(1, 0, list)), "(no error)");
  EXPECT_EQ(refusal(host.readv(1, 0, {})), "(no error)");
  EXPECT_THAT(refusal(host.readv(1, 0, list)), HasSubstr("a segment is read-only"));
  EXPECT_THAT(refusal(host.writev(1, 0, std::span(list).first(1))), HasSubstr("no whole blocks"));
  EXPECT_THAT(error_text([&] { std::ignore = Segment::lent(memories.region, kRoom, 1); }),
              HasSubstr("it has 1048576 bytes"));
}

}  // namespace
}  // namespace manaq::test
