// A queue for each worker, on the same controllers.
#include "nvmf/host/host_rig.hpp"

namespace manaq::test {
namespace {

struct ThreeWorkers : HostRig {
  ThreeWorkers() : HostRig(Config{.workers = {3}}) {
    serve(exporting(image()));
    hosts.push_back(host({.queues = 3}));
    for (const std::size_t index : {1, 2}) hosts.push_back(join(index));
  }

  [[nodiscard]] Worker& worker(std::size_t index) const { return runtime_a->worker(index); }
  Initiator join(std::size_t index) {
    return run(worker(index), Initiator::join(worker(index), hosts.back().group()));
  }
  [[nodiscard]] std::uint64_t count(const char* name) const { return target->counters().at(name); }

  std::vector<Initiator> hosts;
};

TEST(NvmfGroup, SharesItsControllersAndRidesThroughARestart) {
  ThreeWorkers rig;
  EXPECT_EQ(rig.count("controllers"), 2);
  EXPECT_EQ(rig.count("queues"), 2 * (1 + 3));
  constexpr std::size_t kBytes = 256 << 10;
  std::vector<Background> writes;
  for (std::size_t i = 0; i < 3; ++i)
    writes.emplace_back(rig.worker(i), rig.writing(rig.hosts[i], i * kBytes, noise(kBytes, i)));
  rig.serve(exporting(rig.image()));
  EXPECT_TRUE(rig.finishes(writes));
  EXPECT_TRUE(rig.read(rig.hosts[0], 0, 3 * kBytes) ==
              noise(kBytes, 0) + noise(kBytes, 1) + noise(kBytes, 2));
  EXPECT_TRUE(rig.run_until([&] { return rig.count("queues") == 8; }));
}

TEST(NvmfGroup, EachFlushAnswersForTheWritesOfAll) {
  ThreeWorkers rig;
  const auto flush = [&](std::size_t i) {
    return error_text([&] { rig.run(rig.worker(i), rig.hosts[i].flush(1)); },
                      std::errc::state_not_recoverable);
  };
  rig.write(rig.hosts[0], 0, noise(512, 1));
  EXPECT_EQ(flush(1), "(no error)");
  rig.serve(exporting(rig.image()));
  EXPECT_EQ(flush(0), "(no error)");
  rig.write(rig.hosts[0], 0, noise(512, 2));
  rig.serve(exporting(rig.image()));
  for (const std::size_t i : {2, 1, 0}) {
    EXPECT_THAT(flush(i), HasSubstr("may have lost them"));
    EXPECT_EQ(flush(i), "(no error)");
  }
}

TEST(NvmfGroup, LastsUntilItsLastInitiatorLeaves) {
  ThreeWorkers rig;
  EXPECT_THAT(error_text([&] { rig.join(1); }), HasSubstr("all 3 of their queues are taken"));
  rig.run(rig.a(), rig.hosts[0].disconnect());
  rig.pass(20s);
  rig.hosts[0] = rig.join(0);
  rig.write(rig.hosts[0], 0, noise(512, 1));
  EXPECT_EQ(rig.hosts[2].reconnects(), 0);

  for (const std::size_t i : {0, 2, 1}) rig.run(rig.worker(i), rig.hosts[i].disconnect());
  EXPECT_TRUE(rig.run_until([&] { return rig.count("queues") == 0; }, 100ms));
  EXPECT_THAT(error_text([&] { rig.join(1); }, std::errc::not_connected),
              HasSubstr("they have disconnected"));
  for (const std::size_t i : {0, 1, 2}) EXPECT_EQ(rig.worker(i).counters().at("tasks"), 0);
}

TEST(NvmfGroup, NeedsAllTheQueuesThatItAsksFor) {
  HostRig rig;
  ForeignTarget target(rig);
  target.most_queues = 2;
  EXPECT_THAT(
      error_text([&] { rig.host({.queues = 3}); }, std::errc::resource_unavailable_try_again),
      HasSubstr("it grants 2 of 3 I/O queues"));
}

constexpr std::size_t kStripeBytes = 64 << 10;

Task<> write_stripe(Worker& worker, InitiatorGroup group) {
  Initiator host = co_await Initiator::join(worker, group);
  const Buffer data = worker.buffer(kStripeBytes).assign(noise(kStripeBytes, worker.index()));
  co_await host.write(1, worker.index() * kStripeBytes, data);
  co_await host.disconnect();
}

Task<> write_stripes(Runtime& runtime, Target& target) {
  Worker& worker = runtime.worker();
  const Endpoint local{worker.device().addresses().front(), (co_await target.start()).port};
  Initiator host = co_await Initiator::connect(worker, local, kNqn, {.queues = 4});
  std::size_t ended = 0;
  Condition changed(worker);
  const auto count = [&] {
    ++ended;
    changed.notify_all();
  };
  for (std::size_t i = 0; i < runtime.workers(); ++i) {
    runtime.worker(i).submit([&, group = host.group()](Worker& own) -> Task<> {
      co_await write_stripe(own, group);
      co_await own.call(worker, count);
    });
  }
  while (ended != runtime.workers()) co_await changed.wait();
  co_await host.disconnect();
  co_await target.stop();
}

TEST(NvmfGroup, WorksAcrossThreads) {
  const ScratchFolder folder;
  const std::string path = folder.path() + "/disk.img";
  Runtime runtime({.port = {.kind = PortKind::none}, .workers = {3}});
  Target target(runtime, exporting({.path = path, .bytes = 3 * kStripeBytes}));
  runtime.run([&](Worker& worker) -> Task<> {
    if (worker.index() == 0) co_await write_stripes(runtime, target);
  });
  EXPECT_TRUE(file_text(path) ==
              noise(kStripeBytes, 0) + noise(kStripeBytes, 1) + noise(kStripeBytes, 2));
}

}  // namespace
}  // namespace manaq::test
