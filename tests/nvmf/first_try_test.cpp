// A host that fails over as Linux does: it closes its end of a path, and at once repeats its writes
// on another. The first path is IPv4, and the others are IPv6.
#include <deque>

#include "nvmf/raw_host.hpp"
#include "nvmf/test_store.hpp"

namespace manaq::test {
namespace {

class NvmfFirstTry : public testing::Test {
 public:
  void start(const NamespaceConfig& one, std::uint32_t workers) {
    paths.clear();
    fabric.emplace(exporting(one), Config{.workers = {workers}});
    paths.emplace_back(*fabric);
    fabric->address.address = address_of(2, Family::ipv6);
    fabric->pass(1ms);
    held.clear();
  }
  RawQueue& add_path() {
    RawQueue& io = paths.emplace_back(*fabric).io;
    fabric->pass(1ms);
    return io;
  }
  RawQueue& first() { return paths.front().io; }

  // The network keeps what the host sends on the first path, from the first frame of this size on.
  void delay_from(std::size_t frame_bytes) {
    fabric->rig.meddler = [this, frame_bytes](const Host& sender, Frame frame) {
      const bool is_ipv4 = frame[12] == 0x08 && frame[13] == 0x00;
      if (sender.number != 1 || !is_ipv4 || (held.empty() && frame.size() < frame_bytes))
        return std::vector<Frame>{std::move(frame)};
      held.push_back(std::move(frame));
      return std::vector<Frame>{};
    };
  }
  // The target never hears of it.
  void give_up_first_path() {
    fabric->pass(1ms);
    fabric->rig.meddler = [](const Host&, Frame frame) {
      return frame[12] == 0x08 ? std::vector<Frame>{} : std::vector<Frame>{std::move(frame)};
    };
    first().connection.close();
    fabric->pass(1ms);
  }
  void deliver() {
    ASSERT_FALSE(held.empty());
    for (const Frame& frame : held) fabric->rig.b.tap.put(frame);
    fabric->pass(5ms);
  }

  static Operation write(RawQueue& io, char letter, std::uint64_t block = 8) {
    return io.post(io_command(Opcode::write, block, 1, Sgl::in_capsule(512)),
                   std::string(512, letter));
  }
  static char read(RawQueue& io) {
    EXPECT_EQ(io.code_of(io_command(Opcode::read, 8, 1), io.keyed(512)), Code::success);
    return io.memory.text().front();
  }

  std::shared_ptr<TestStore> store = std::make_shared<TestStore>();
  std::optional<Fabric> fabric;
  std::deque<RawHost> paths;
  std::vector<Frame> held;
};

TEST_F(NvmfFirstTry, ThatIsWithTheStoreHoldsUpItsRepeatAndNothingElse) {
  start(namespace_on(store), 2);
  RawQueue& second = add_path();
  RawQueue& third = add_path();
  store->stall_next();
  write(first(), 'o').detach();
  give_up_first_path();
  const Operation repeat = write(second, 'n');
  EXPECT_TRUE(fabric->run(write(third, 'x', 9)));
  EXPECT_EQ(read(third), '\0');
  const Operation zeroes = third.post(io_command(Opcode::write_zeroes, 0, 9));
  fabric->pass(100ms);
  EXPECT_FALSE(repeat.done() || zeroes.done());
  store->stalled.clear();
  EXPECT_TRUE(fabric->run(fabric->a(), all(repeat, zeroes)));
  EXPECT_EQ(store->data.substr(8 * 512, 1024), std::string(512, '\0') + std::string(512, 'x'));
}

TEST_F(NvmfFirstTry, ThatBeganBeforeThereWasASecondPathCountsToo) {
  start(namespace_on(store), 2);
  store->stall_next();
  write(first(), 'o').detach();
  RawQueue& second = add_path();
  give_up_first_path();
  const Operation repeat = write(second, 'n');
  fabric->pass(100ms);
  EXPECT_FALSE(repeat.done());
  store->stalled.clear();
  EXPECT_TRUE(fabric->run(repeat));
  EXPECT_EQ(read(second), 'n');
}

TEST_F(NvmfFirstTry, WhoseDataIsLateOrNeverComesEndsBeforeItsRepeat) {
  for (const auto& [workers, comes] : {std::pair{1U, true}, {2U, true}, {1U, false}}) {
    start({.bytes = kVolumeBytes}, workers);
    RawQueue& second = add_path();
    first().memory.assign(std::string(512, 'o'));
    delay_from(512);
    first().post(io_command(Opcode::write, 8, 1, first().keyed(512))).detach();
    give_up_first_path();
    const Operation repeat = write(second, 'n');
    fabric->pass(5ms);
    EXPECT_FALSE(repeat.done());
    if (comes) deliver();
    EXPECT_TRUE(fabric->run(repeat));
    EXPECT_EQ(read(second), 'n');
  }
}

TEST_F(NvmfFirstTry, InADelayedCapsuleGoesNowhereEvenIfTheOtherPathHasGone) {
  const Range range{.blocks = 1 << 12, .first_block = 0};
  const std::array<std::function<Operation()>, 3> tries{
      [&] { return write(first(), 'o'); },
      [&] { return first().post(io_command(Opcode::write_zeroes, 7, 2)); },
      [&] {
        return first().post({.opcode = Opcode::manage_dataset,
                             .namespace_id = 1,
                             .sgl = Sgl::in_capsule(sizeof range),
                             .dword11 = kDeallocate},
                            as_text(range));
      }};
  for (const auto& first_try : tries) {
    start({.bytes = kVolumeBytes}, 1);
    RawQueue& second = add_path();
    delay_from(0);
    first_try().detach();
    give_up_first_path();
    EXPECT_TRUE(fabric->run(write(second, 'n')));
    paths.pop_back();
    fabric->pass(5ms);
    ASSERT_EQ(fabric->count("queues"), 2);
    deliver();
    EXPECT_EQ(read(add_path()), 'n');
  }
}

TEST_F(NvmfFirstTry, PathsThatLiveTakeTurnsOnOneBlockOfOneSharedNamespace) {
  start({.bytes = kVolumeBytes}, 2);
  add_path();
  add_path();
  std::set<std::uint16_t> ids;
  std::set<Uuid> nguids;
  for (RawHost& path : paths) {
    RawQueue& admin = path.admin;
    admin.code_of(identify(Subject::controller), admin.keyed(kIdentifyBytes));
    const auto controller = load<ControllerPage>(admin.memory.bytes().data());
    EXPECT_EQ(controller.cmic, 0x3);
    ids.insert(controller.cntlid);
    admin.code_of(identify(Subject::a_namespace, 1), admin.keyed(kIdentifyBytes));
    const auto space = load<NamespacePage>(admin.memory.bytes().data());
    EXPECT_EQ(space.nmic, 1);
    nguids.insert(space.nguid);
  }
  EXPECT_EQ(std::pair(ids.size(), nguids.size()), std::pair(3UL, 1UL));

  for (char letter = 'a'; letter <= 'z'; ++letter) {
    std::vector<Operation> together;
    for (RawHost& path : paths) together.push_back(write(path.io, '?'));
    EXPECT_TRUE(fabric->run(fabric->a(), all(together)));
    EXPECT_TRUE(fabric->run(write(paths[letter % 3].io, letter)));
    EXPECT_EQ(read(paths[letter % 2].io), letter);
  }
}

}  // namespace
}  // namespace manaq::test
