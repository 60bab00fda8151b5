// Deadlines and cancelling, for the tasks of the initiator and the target.
#include "manaq/simulation.hpp"
#include "nvmf/fixture.hpp"

namespace manaq::test {
namespace {

TEST(NvmfCancelling, EndsIoThatWaitsForAPathAndLeavesTheInitiatorWorking) {
  Fabric fabric(exporting());
  Initiator host = fabric.host();
  const Buffer block = fabric.exposed(noise(512, 1));
  fabric.cut_wire();
  fabric.pass(20s);
  const Time start = fabric.rig.now;
  const auto write = [&] { fabric.run(fabric.a(), host.write(1, 0, block).within(1s)); };
  EXPECT_THAT(error_text(write, std::errc::timed_out), HasSubstr("1000 ms"));
  EXPECT_LT(fabric.rig.now - start, 2s);
  fabric.mend_wire();
  EXPECT_EQ(fabric.read(host, 0, 512), std::string(512, '\0'));
}

Task<> use_once(Worker& worker, Endpoint target) {
  co_await discover(worker, target);
  Initiator host = co_await Initiator::connect(worker, target, kNqn);
  const Buffer data = co_await worker.expose(64 << 10);
  co_await all(host.write(1, 0, data), host.read(1, 1 << 20, data), host.flush(1));
  co_await host.disconnect();
}

// The sanitizers judge this too.
TEST(NvmfCancelling, AtAnyMomentLeavesNothingBehind) {
  Simulation simulation;
  Node& client = simulation.add_node("10.0.0.1");
  Node& server = simulation.add_node("10.0.0.2");
  Target target(server.runtime(), opened(exporting()));
  const Endpoint address{server.address(), simulation.run(server, target.start()).port};
  int cancelled = 0;
  for (Duration delay = 1us;; delay += 7us, ++cancelled) {
    const TaskHandle handle = client.worker().spawn(use_once(client.worker(), address));
    simulation.run_for(delay);
    if (handle.done()) break;
    handle.cancel();
    simulation.run_for(1s);
    ASSERT_EQ(client.worker().counters().at("tasks"), 0) << delay.count();
    ASSERT_EQ(target.counters().at("queues"), 0) << delay.count();
  }
  EXPECT_GT(cancelled, 20);
}

TEST(NvmfCancelling, EitherEndOfASimulationMayCrashAtAnyMoment) {
  int failures = 0;
  for (Duration delay = 1us; delay < 500us; delay += 13us) {
    Simulation simulation;
    Node& server = simulation.add_node("10.0.0.2");
    Node& client = simulation.add_node("10.0.0.1");
    std::optional<Target> target(std::in_place, server.runtime(), opened(exporting()));
    const Endpoint address{server.address(), simulation.run(server, target->start()).port};
    const Background use(client.worker(), use_once(client.worker(), address));
    simulation.run_for(delay);
    target.reset();
    server.crash();
    client.crash();
    ASSERT_TRUE(use.ended());
    failures += use.failure().empty() ? 0 : 1;
  }
  EXPECT_GT(failures, 10);
}

}  // namespace
}  // namespace manaq::test
