// A namespace on a store of the program's own.
#include "nvmf/raw_host.hpp"
#include "nvmf/test_store.hpp"

namespace manaq::test {
namespace {

using testing::ElementsAre;

class NvmfStore : public testing::Test {
 public:
  std::shared_ptr<TestStore> store = std::make_shared<TestStore>();
  Fabric fabric{exporting(namespace_on(store)), {.workers = {2}}};
};

TEST_F(NvmfStore, GetsEachCommandOnTheWorkerOfItsQueue) {
  Initiator first = fabric.host();
  std::string model = noise(kVolumeBytes, 1);
  fabric.write(first, 0, model);
  fabric.write(first, 512, model.replace(512, 512, 512, 'c').substr(512, 512));  // in its capsule
  fabric.run(fabric.a(), first.write_zeroes(1, 4096, (600 << 10) + 512));
  model.replace(4096, (600 << 10) + 512, (600 << 10) + 512, '\0');
  fabric.run(fabric.a(), first.deallocate(1, 0, 4096));
  EXPECT_TRUE(store->data == model);
  EXPECT_THAT(store->workers, ElementsAre(1));

  Initiator second = fabric.host({.host_nqn = "second"});
  EXPECT_TRUE(fabric.read(second, 0, kVolumeBytes) == model);
  EXPECT_THAT(store->workers, ElementsAre(0, 1));
}

TEST_F(NvmfStore, OneCommandThatWaitsHoldsUpNoOther) {
  Initiator host = fabric.host();
  store->stall_next();
  const Background slow(fabric.a(), host.write(1, 0, fabric.exposed(noise(512, 2))));
  fabric.write(host, 512, noise(512, 3), {.fua = true});
  EXPECT_THAT(store->calls, ElementsAre("write", "flush"));
  EXPECT_FALSE(slow.ended());
  store->stalled.clear();
  ASSERT_TRUE(fabric.run_until([&] { return slow.ended(); }));
  EXPECT_EQ(fabric.read(host, 0, 1024), noise(512, 2) + noise(512, 3));
}

TEST_F(NvmfStore, WhatItThrowsIsTheStatusOfThatCommand) {
  RawHost raw(fabric);
  const auto answer = [&](Opcode opcode, const auto& failure) {
    store->fail = [&] { throw failure; };  // NOLINT(misc-throw-by-value-catch-by-reference)
    const Response response = raw.io.call(io_command(opcode, 0, 1, raw.io.keyed(512)));
    store->fail = {};
    return std::pair(response.code(), response.may_retry());
  };
  const auto system = [](int number) { return std::system_error(number, std::system_category()); };
  EXPECT_EQ(answer(Opcode::write, system(EDQUOT)), std::pair(Code::capacity_exceeded, false));
  EXPECT_EQ(answer(Opcode::write_zeroes, Error(std::errc::read_only_file_system, {})),
            std::pair(Code::write_protected, false));
  EXPECT_EQ(answer(Opcode::read, system(EAGAIN)), std::pair(Code::namespace_not_ready, true));
  EXPECT_EQ(answer(Opcode::read, std::out_of_range("bug")), std::pair(Code::read_error, false));
  EXPECT_EQ(answer(Opcode::flush, 7), std::pair(Code::write_fault, false));
  EXPECT_EQ(raw.io.code_of(io_command(Opcode::read, 0, 1), raw.io.keyed(512)), Code::success);
}

TEST_F(NvmfStore, IsDrainedFlushedAndReleasedWhenTheTargetGoes) {
  Initiator host = fabric.host();
  store->stall_next();
  const Background write(fabric.a(), host.write(1, 0, fabric.exposed(noise(512, 4))));
  fabric.pass(10ms);
  fabric.target.reset();
  fabric.pass(10ms);
  store->stalled.clear();
  EXPECT_TRUE(fabric.run_until([&] { return store.use_count() == 1; }));
  EXPECT_THAT(store->calls, ElementsAre("write", "flush"));
}

TEST_F(NvmfStore, IsFlushedWhenTheRuntimeStopsAndAFailureIsReported) {
  Initiator host = fabric.host();
  store->stall_next();
  const Background write(fabric.a(), host.write(1, 0, fabric.exposed(noise(512, 4))));
  fabric.pass(10ms);
  store->fail = [] { throw Error(std::errc::io_error, {"flush the log", "it is gone"}); };
  fabric.runtime_b->stop();
  EXPECT_THAT(
      error_text([&] { fabric.run(fabric.b(), fabric.target->stop()); }, std::errc::io_error),
      HasSubstr("cannot flush the log"));
}

TEST_F(NvmfStore, IsTheSameDiskAfterARestartOnlyWithAUuid) {
  const auto names = [&](const NamespaceConfig& one) {
    fabric.serve(exporting(one));
    const NamespaceInfo info = fabric.host().find(1);
    return std::pair(info.uuid, info.nguid);
  };
  NamespaceConfig one = namespace_on(store);
  EXPECT_NE(names(one), names(one));
  one.uuid = Uuid{{7}};
  EXPECT_EQ(names(one), std::pair(one.uuid, one.uuid));
  EXPECT_THAT(error_text([&] { names({.store = store}); }), HasSubstr("its store has no size"));
  EXPECT_THAT(error_text([&] { names({.path = "disk.img", .store = store}); }),
              HasSubstr("both a file and a store"));
}

TEST(NvmfRam, NeedsNoBuffer) {
  Fabric fabric(exporting());
  Initiator host = fabric.host();
  const std::uint64_t idle = fabric.b().counters().at("buffers");
  std::uint64_t most = 0;
  fabric.rig.meddler = [&](const Host&, Frame frame) {
    most = std::max(most, fabric.b().counters().at("buffers"));
    return std::vector<Frame>{std::move(frame)};
  };
  const std::string data = noise(64 << 10, 5);
  fabric.write(host, 0, data);
  fabric.write(host, data.size(), data, {.fua = true});
  EXPECT_TRUE(fabric.read(host, 0, 2 * data.size()) == data + data);
  fabric.mend_wire();
  EXPECT_EQ(most, idle);
}

}  // namespace
}  // namespace manaq::test
