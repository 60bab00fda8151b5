// The initiator and the target together, on each kind of namespace and device.
#include <thread>

#include "manaq/memory_keys.hpp"
#include "nvmf/raw_host.hpp"
#include "nvmf/target/ram.hpp"

namespace manaq::test {
namespace {

enum class Medium : std::uint8_t { ram, shared_ram, direct, buffered, threads };

class NvmfIo : public testing::TestWithParam<std::tuple<Medium, Profile>> {
 protected:
  void start(TargetConfig shape = {}, const FaultConfig& faults = {}) {
    fabric_.emplace(Config{.adapter = {.profile = std::get<Profile>(GetParam())},
                           .faults = faults,
                           .workers = {medium_ == Medium::ram ? 1U : 2U}});
    NamespaceConfig one = fabric_->image();
    one.direct = medium_ != Medium::buffered;
    fabric_->disk.forbids_io_uring = medium_ == Medium::threads;
    if (medium_ == Medium::ram || medium_ == Medium::shared_ram) one.path.clear();
    shape.subsystems = exporting(one).subsystems;
    fabric_->serve(shape);
  }
  Fabric& fabric() { return *fabric_; }

 private:
  Medium medium_ = std::get<Medium>(GetParam());
  std::optional<Fabric> fabric_;
};

INSTANTIATE_TEST_SUITE_P(, NvmfIo,
                         testing::Values(std::tuple(Medium::ram, Profile::full),
                                         std::tuple(Medium::ram, Profile::minimal),
                                         std::tuple(Medium::shared_ram, Profile::minimal),
                                         std::tuple(Medium::direct, Profile::azure),
                                         std::tuple(Medium::buffered, Profile::full),
                                         std::tuple(Medium::threads, Profile::full)));

// The data must be there at the moment that the response is.
Task<> write_and_compare(Initiator& host, std::uint64_t offset, Buffer data, Buffer copy,
                         WriteOptions how) {
  co_await host.write(1, offset, data, how);
  co_await host.read(1, offset, copy);
  EXPECT_TRUE(copy.text() == data.text()) << offset;
}

TEST_P(NvmfIo, EverySizeLandsWhereItShouldAndNowhereElse) {
  for (const std::uint32_t in_capsule : {0U, 4096U}) {
    start({.in_capsule_bytes = in_capsule, .max_transfer_bytes = 128 << 10});
    Initiator host = fabric().host({.queue_depth = 4});
    EXPECT_EQ(host.subsystem().in_capsule_bytes, in_capsule);
    std::string model(kVolumeBytes, '\0');
    std::uint64_t offset = 512;
    for (const std::size_t bytes : {512, 4096, 4608, 128 << 10, (128 << 10) + 512, 2 << 20}) {
      fabric().write(host, offset,
                     model.replace(offset, bytes, noise(bytes, bytes)).substr(offset, bytes));
      offset += bytes + 512;
    }
    fabric().write(host, kVolumeBytes - 512, noise(512, 1), {.fua = true});
    model.replace(kVolumeBytes - 512, 512, noise(512, 1));
    fabric().run(fabric().a(), host.flush(1));
    EXPECT_TRUE(fabric().read(host, 0, kVolumeBytes) == model);
    if (std::filesystem::exists(fabric().image().path)) {
      EXPECT_TRUE(file_text(fabric().image().path) == model);
    }
  }
}

TEST_P(NvmfIo, ZeroingAndDeallocatingClearOnlyTheirBlocks) {
  start();
  Initiator host = fabric().host();
  std::string model = noise(kVolumeBytes, 2);
  fabric().write(host, 0, model);
  constexpr std::size_t kBytes = (1 << 20) + 1024;
  fabric().run(fabric().a(), host.write_zeroes(1, 512, kBytes, {.fua = true}));
  fabric().run(fabric().a(), host.deallocate(1, 2 << 20, kBytes));
  model.replace(512, kBytes, kBytes, '\0').replace(2 << 20, kBytes, kBytes, '\0');
  EXPECT_TRUE(fabric().read(host, 0, kVolumeBytes) == model);
}

TEST_P(NvmfIo, ManyAtOnceSurviveABadWireInOrderOrNot) {
  for (const Want out_of_order : {Want::no, Want::preferred}) {
    start({}, {.loss = 0.02, .reorder = 0.1, .duplicate = 0.02});
    Initiator host = fabric().host({.queue_depth = 16, .out_of_order = out_of_order});
    EXPECT_EQ(host.subsystem().out_of_order,
              out_of_order != Want::no && std::get<Profile>(GetParam()) == Profile::full);
    const std::string model = noise(1 << 20, 3 + raw(out_of_order));
    const Buffer data = fabric().exposed(model);
    const Buffer copy = fabric().exposed(std::string(model.size(), '?'));
    std::vector<Task<>> trips;
    std::mt19937 random(1);
    for (std::size_t offset = 0, bytes = 0; offset < model.size(); offset += bytes) {
      bytes = std::min<std::size_t>(512 * (1 + random() % 20), model.size() - offset);
      trips.push_back(write_and_compare(host, offset, data.part(offset, bytes),
                                        copy.part(offset, bytes), {.fua = random() % 16 == 0}));
    }
    fabric().run(fabric().a(), all(std::move(trips)));
    EXPECT_TRUE(copy.text() == model);
    EXPECT_EQ(host.reconnects(), 0);
  }
}

// More than a queue's allowance of buffers, too.
TEST_P(NvmfIo, AFullQueueOfLargeWritesWithOneReadAtATimeMeetsNoRnr) {
  start();
  RawHost raw(fabric(), {.responder_resources = 1});
  const std::string data = noise(512 << 10, 4);
  raw.io.memory.assign(data);
  std::vector<Operation> responses;
  for (std::uint64_t i = 0; i < raw.io.entries; ++i)
    responses.push_back(
        raw.io.post(io_command(Opcode::write, i % 8 * 1024, 1024, raw.io.keyed(512 << 10))));
  EXPECT_TRUE(fabric().run(fabric().a(), all(responses)));
  EXPECT_EQ(fabric().rig.b.device.counters().at("responder_rnr_naks"), 0);
  Initiator host = fabric().host();
  for (std::uint64_t i = 0; i < 8; ++i)
    EXPECT_TRUE(fabric().read(host, i << 19, 512 << 10) == data);
}

TEST_P(NvmfIo, DisconnectWaitsForIoAndLeavesNothing) {
  start();
  Initiator host = fabric().host();
  const Background write(fabric().a(), host.write(1, 0, fabric().exposed(noise(1 << 20, 5))));
  fabric().run(fabric().a(), host.disconnect());
  EXPECT_EQ(write.failure(), "");
  EXPECT_THAT(error_text([&] { fabric().read(host, 0, 512); }, std::errc::not_connected),
              HasSubstr("has disconnected"));
  fabric().pass(10ms);
  EXPECT_EQ(fabric().count("controllers") + fabric().count("queues"), 0);
  for (std::size_t worker = 0; worker < fabric().runtime_b->workers(); ++worker) {
    const Counters left = fabric().runtime_b->worker(worker).counters();
    EXPECT_EQ(left.at("queue_pairs") + left.at("operations") + left.at("buffers"), 0);
  }
}

// Writes 8 KiB at block 0, and loses the connection after two frames of its data.
void cut_off_a_write(Fabric& fabric, RawHost& raw, std::uint16_t blocks) {
  raw.io.memory.assign(std::string(8192, 'x'));
  int data_frames = 0;
  fabric.rig.meddler = [&](const Host&, Frame frame) {
    if (frame.size() > 1024 && ++data_frames > 2) return std::vector<Frame>{};
    return std::vector<Frame>{std::move(frame)};
  };
  raw.io.post(io_command(Opcode::write, 0, blocks, raw.io.keyed(8192))).detach();
  fabric.pass(1ms);
  ASSERT_GT(data_frames, 2);
  raw.io.connection.close();
  fabric.pass(1s);
  fabric.mend_wire();
}

TEST(NvmfTarget, NoBlockOfRamIsTornByALostConnection) {
  Fabric fabric(exporting({.bytes = 64 << 10, .block_bytes = 4096}), {.adapter = {.mtu = 1500}});
  RawHost raw(fabric);
  ASSERT_NO_FATAL_FAILURE(cut_off_a_write(fabric, raw, 2));

  Initiator host = fabric.host();
  EXPECT_TRUE(fabric.read(host, 0, 8192) == std::string(8192, '\0'));
  const std::string data = noise(64 << 10, 7);
  fabric.write(host, 0, data);
  EXPECT_TRUE(fabric.read(host, 0, data.size()) == data);
}

TEST(NvmfTarget, RamThatWorkersShareTakesAWriteOnlyOnceItHasArrived) {
  Fabric fabric(exporting(), {.adapter = {.mtu = 1500}, .workers = {2}});
  RawHost raw(fabric);
  ASSERT_NO_FATAL_FAILURE(cut_off_a_write(fabric, raw, 16));

  Initiator first = fabric.host();
  Initiator second = fabric.host({.host_nqn = "second"});
  EXPECT_TRUE(fabric.read(first, 0, 8192) == std::string(8192, '\0'));
  std::string data = noise(300 << 10, 7);
  fabric.write(first, 512, data);
  fabric.write(second, 512 + (15 << 10), std::string(1024, 'c'));  // in its capsule
  fabric.run(fabric.a(), second.write_zeroes(1, 512 + (30 << 10), 20 << 10));
  data.replace(15 << 10, 1024, 1024, 'c').replace(30 << 10, 20 << 10, 20 << 10, '\0');
  EXPECT_TRUE(fabric.read(second, 512, data.size()) == data);
}

TEST(NvmfTarget, NoBlockOfRamIsTornBetweenThreads) {
  constexpr std::size_t kBlockBytes = 4096;
  constexpr std::size_t kBytes = 16 * kBlockBytes;
  const Fabric fabric;
  const target::Ram ram(fabric.b().domain(), kBytes, target::Ram::Sharing::between_threads);
  const std::jthread writer([&](const std::stop_token& stop) {
    const std::vector ones(kBytes, std::byte{1});
    while (!stop.stop_requested()) {
      ram.copy_in(0, ones);
      ram.zero(0, kBytes);
    }
  });
  std::vector<std::byte> seen(kBytes);
  for (int round = 0; round < 20'000; ++round) {
    ram.copy_out(0, seen);
    for (std::size_t at = 0; at < kBytes; at += kBlockBytes)
      ASSERT_EQ(std::memcmp(&seen[at], &seen[at + 1], kBlockBytes - 1), 0) << "at " << at;
  }
}

TEST(NvmfTarget, DataAndResponseShareADoorbellAndIoQueuesSpreadOverWorkers) {
  Fabric fabric(exporting(), {.workers = {2}});
  Initiator first = fabric.host();
  const Initiator second = fabric.host();
  EXPECT_EQ(fabric.runtime_b->worker(0).counters().at("queue_pairs"), 3);
  EXPECT_EQ(fabric.runtime_b->worker(1).counters().at("queue_pairs"), 1);

  // A doorbell sends at once, so frames of one turn of the worker stand for one doorbell.
  const Background read(fabric.a(), first.read(1, 0, fabric.exposed(std::string(512, '?'))));
  fabric.a().poll();
  std::vector<std::uint8_t> opcodes;
  constexpr std::size_t kOpcodeOffset = 14 + 20 + 8;
  for (const Frame& frame : fabric.rig.a.tap.take()) fabric.rig.b.tap.put(frame);
  for (int turn = 0; turn < 100 && opcodes.empty(); ++turn) {
    fabric.runtime_b->worker(1).poll();
    for (const Frame& frame : fabric.rig.b.tap.take()) {
      if (frame[kOpcodeOffset] != 0x11) opcodes.push_back(frame[kOpcodeOffset]);  // no ACK
    }
  }
  EXPECT_THAT(opcodes, testing::ElementsAre(0x0A, 0x04));  // WRITE only, SEND only
}

TEST(NvmfTarget, InvalidatesAKeyOnlyIfAskedAndAble) {
  for (const Profile profile : {Profile::full, Profile::azure}) {
    Fabric fabric(exporting(), {.adapter = {.profile = profile}});
    const bool able = profile == Profile::full;
    RawHost raw(fabric, {.queues = {.memory_queue = Want::preferred}});
    const MemoryRegion region = MemoryRegion::allocate(fabric.a().domain(), 4096, kAllAccess);
    RemoteMemory remote = region.remote();
    std::optional<FastRegion> fast;
    if (able) {
      const std::array pieces{region.sge(0, 4096)};
      fast.emplace(fabric.a().domain(), 1);
      fabric.run(raw.io.connection.post(fast->registration(region, pieces, kAllAccess))).check();
      remote = fast->remote();
    }
    const auto invalidated = [&](SglType type) {
      return fabric.run(raw.io.post(io_command(Opcode::read, 0, 8, Sgl::keyed(remote, 4096, type))))
          .invalidated;
    };
    EXPECT_EQ(invalidated(SglType::keyed), std::nullopt);
    EXPECT_EQ(invalidated(SglType::keyed_invalidate),
              able ? std::optional(remote.rkey) : std::nullopt);
    EXPECT_TRUE(raw.io.connection.is_open());
  }
}

TEST(NvmfOutOfOrder, AnEndThatRequiresItTakesNoPeerWithout) {
  TargetConfig config = exporting();
  config.out_of_order = Want::no;
  Fabric fabric(config);
  EXPECT_FALSE(fabric.host({.out_of_order = Want::preferred}).subsystem().out_of_order);
  EXPECT_THAT(error_text([&] { fabric.host({.out_of_order = Want::required}); },
                         std::errc::operation_not_supported),
              HasSubstr("the peer does not offer or accept it"));
  config.out_of_order = Want::required;
  fabric.serve(config);
  EXPECT_THAT(error_text([&] { fabric.host(); }, std::errc::connection_refused),
              HasSubstr("reason 35"));
  EXPECT_TRUE(fabric.host({.out_of_order = Want::required}).subsystem().out_of_order);
}

TEST(NvmfOutOfOrder, ATargetThatRequiresItDoesNotStartOnADeviceWithout) {
  Fabric fabric(Config{.adapter = {.profile = Profile::azure}});
  EXPECT_THAT(error_text([&] { fabric.serve({.out_of_order = Want::required}); },
                         std::errc::operation_not_supported),
              HasSubstr("the device does not have it"));
}

TEST(NvmfInitiator, RefusesWhatCannotWork) {
  Fabric fabric(exporting());
  Initiator host = fabric.host();
  const auto refusal = [&](Task<> task) {
    return error_text([&] { fabric.run(fabric.a(), std::move(task)); });
  };
  const Buffer block = fabric.exposed(noise(512, 6));
  EXPECT_THAT(refusal(host.read(1, 100, block)), HasSubstr("no whole blocks of 512"));
  EXPECT_THAT(refusal(host.read(1, 0, block.first(100))), HasSubstr("no whole blocks of 512"));
  EXPECT_THAT(refusal(host.write(1, kVolumeBytes, block)), HasSubstr("it has 4194304 bytes"));
  EXPECT_THAT(refusal(host.write_zeroes(1, 512, -512UL)), HasSubstr("it has 4194304 bytes"));
  EXPECT_THAT(refusal(host.flush(2)), HasSubstr("no such namespace"));
  EXPECT_EQ(refusal(host.read(1, 0, {})), "(no error)");
}

}  // namespace
}  // namespace manaq::test
