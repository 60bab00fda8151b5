#include <poll.h>

#include <filesystem>
#include <set>
#include <stdexcept>

#include "sim/fixture.hpp"

namespace manaq::test {
namespace {

using Trace = std::vector<std::pair<Duration, std::vector<std::byte>>>;

// SENDs, WRITEs and READs among three nodes under every fault, with a restart.
std::pair<Trace, std::uint64_t> trace_of(std::uint64_t seed) {
  Trace trace;
  ThreeNodes net({.seed = seed,
                  .network = {.jitter = 20us, .loss = 0.05, .reorder = 0.05, .duplicate = 0.05},
                  .config = {.faults = {.corrupt = 0.02}, .workers = {.count = 2}}});
  net.observe([&](const Node&, std::span<const std::byte> frame) {
    trace.emplace_back(net.now(), std::vector(frame.begin(), frame.end()));
  });
  for (Node* client : {&net.a, &net.c, &net.a}) {
    Ends ends = net.connect(*client, {}, kWithPool);
    const Buffer target = net.run(net.b, net.b.worker().expose(20'000));
    const Buffer local = client->worker().buffer(20'000);
    const Operation write = ends.client.write(local, target.remote());
    const Operation read = ends.client.read(local, target.remote());
    const Operation send = send_text(ends.client, std::to_string(net.random(1000)));
    EXPECT_TRUE(net.run(*client, all(write, read, send)));
    client->restart();
  }
  return {trace, net.digest()};
}

TEST(Simulation, TheSameSeedGivesTheSameFramesAtTheSameTimes) {
  std::set<std::uint64_t> digests;
  for (const std::uint64_t seed : {1, 2, 3}) {
    const auto first = trace_of(seed);
    EXPECT_GT(first.first.size(), 50);
    EXPECT_TRUE(trace_of(seed) == first);
    digests.insert(first.second);
  }
  EXPECT_EQ(digests.size(), 3);
}

TEST(Simulation, IdleTimeTakesNoTurns) {
  ThreeNodes net;
  const Ends ends = net.connect({.keep_alive = {}}, {.keep_alive = {}});
  net.run_for(1min);
  int turns = 0;
  const TaskHandle sleeper = net.a.worker().spawn(sleep_for(net.a.worker(), 24h * 365));
  EXPECT_TRUE(net.run_until([&] { return ++turns, sleeper.done(); }, Duration::max()));
  EXPECT_LT(turns, 10);
  EXPECT_EQ(net.a.worker().now().time_since_epoch(), net.now());
}

TEST(Simulation, StartsNoThreadAndKeepsNoDescriptor) {
  const auto entries = [](const char* folder) {
    return std::ranges::distance(std::filesystem::directory_iterator(folder),
                                 std::filesystem::directory_iterator());
  };
  const auto threads = entries("/proc/self/task");
  const auto descriptors = entries("/proc/self/fd");
  {
    ThreeNodes net;
    const Ends ends = net.connect();
    EXPECT_EQ(net.run(net.a, net.a.worker().offload([] { return 3; })), 3);
    EXPECT_EQ(entries("/proc/self/task"), threads);
  }
  EXPECT_EQ(entries("/proc/self/fd"), descriptors);
}

TEST(Simulation, ARoundTripTakesTheDelayTwice) {
  ThreeNodes net({.network = {.delay = 3ms}});
  Ends ends = net.connect({}, kWithInbox);
  net.run_for(1s);
  const Duration start = net.now();
  EXPECT_TRUE(net.run(net.a, result_of(ends.client.send({}))));
  EXPECT_LT(abs(net.now() - start - 6ms), 5us);
}

TEST(Simulation, EachFaultShowsAtTheAdapters) {
  for (const auto& [network, counter] :
       {std::pair(NetworkOptions{.loss = 0.2}, "responder_out_of_sequence"),
        {{.reorder = 0.2}, "responder_out_of_sequence"},
        {{.duplicate = 0.2}, "responder_duplicates"},
        {{.jitter = 1ms}, nullptr}}) {
    ThreeNodes net;
    Ends ends = net.connect();
    const Buffer target = net.run(net.b, net.b.worker().expose(200'000));
    net.set_network(network);
    EXPECT_TRUE(net.run(
        net.a, result_of(ends.client.write(net.a.worker().buffer(200'000), target.remote()))));
    EXPECT_EQ(count_of(net.b, counter != nullptr ? counter : "responder_out_of_sequence") != 0,
              counter != nullptr);
  }
}

TEST(Simulation, APartitionCutsOnlyItsSideAndHeals) {
  ThreeNodes net;
  Ends from_a = net.connect({}, kWithInbox);
  Ends from_c = net.connect(net.c, {}, kWithInbox);
  net.partition({&net.a});
  const Operation cut_off = send_text(from_a.client, "a");
  send_text(from_c.client, "c").detach();
  EXPECT_EQ(net.next(from_c.server).buffer.text(), "c");
  EXPECT_EQ(net.next(from_a.server, 100ms).status, Status::timed_out);

  net.heal();
  net.cut(net.b, net.a);
  EXPECT_EQ(net.next(from_a.server).buffer.text(), "a");
  EXPECT_EQ(net.run(net.a, result_of(cut_off)).wc_status, IBV_WC_RETRY_EXC_ERR);
}

TEST(Simulation, ACrashIsSilentTakesNoTimeAndMayComeFromItsOwnTask) {
  ThreeNodes net;
  Ends ends = net.connect();
  int frames = 0;
  net.observe([&](const Node& sender, auto) { frames += &sender == &net.a ? 1 : 0; });
  const auto last_act = [&]() -> Task<> {
    co_await net.a.worker().sleep(1ms);
    send_text(ends.client, "never").detach();
    net.a.crash();
  };
  net.run(net.a, last_act());
  EXPECT_LT(net.now(), 5ms);
  net.run_for(1s);
  EXPECT_EQ(frames, 0);
  EXPECT_TRUE(ends.server.is_open());
  EXPECT_THAT(error_text([&] { std::ignore = net.a.worker(); }), HasSubstr("has crashed"));
}

TEST(Simulation, ACrashedTaskTakesNoFurtherStep) {
  int steps = 0;
  ThreeNodes net;
  Ends ends = net.connect({}, kWithInbox);
  const auto server = [&](Worker& worker) -> Task<> {
    Timer timer(worker, [&] { ++steps; });
    timer.start(2ms);
    co_await ends.server.next_message();
    ++steps;
  };
  net.b.worker().spawn(server(net.b.worker()));
  net.run_for(1ms);
  net.b.crash();
  EXPECT_EQ(steps, 0);
}

TEST(Simulation, AFailureCrashesItsNodeAndARunThatThrowsHasEndedItsTask) {
  ThreeNodes net;
  const auto failing = [](Worker& worker) -> Task<> {
    co_await worker.sleep(1ms);
    throw std::logic_error("a bug");
  };
  net.b.worker().spawn(failing(net.b.worker()));
  EXPECT_THROW(net.run(net.a, sleep_for(net.a.worker(), 1s)), std::logic_error);
  EXPECT_FALSE(net.b.is_running());
  EXPECT_EQ(count_of(net.a, "tasks"), 0);
  EXPECT_THROW(net.run(net.a, sleep_for(net.a.worker(), 1s), 1ms), Error);
  EXPECT_EQ(count_of(net.a, "tasks"), 0);
}

TEST(Simulation, ARestartRunsMainAgainOnEachWorker) {
  int starts = 0;
  Simulation simulation({.config = {.workers = {.count = 3}}});
  Node& node = simulation.add_node("2001:db8::1", [&](Worker& worker) -> Task<> {
    ++starts;
    for (;;) co_await worker.sleep({});  // time must pass all the same
  });
  simulation.run_for(10us);
  node.restart();
  simulation.run_for(10us);
  EXPECT_EQ(starts, 6);
}

TEST(Simulation, DatagramsFindTheirSocket) {
  ThreeNodes net;
  DatagramSocket server = net.run(net.b, net.b.worker().open_datagram_socket());
  DatagramSocket client = net.run(net.a, net.a.worker().open_datagram_socket());
  const Recipient to =
      net.run(net.a, net.a.worker().look_up({net.b.address(), net.run(net.b, server.publish(0))}));
  const Buffer buffer = net.b.worker().buffer(64);
  const Operation receive = server.receive(buffer);
  client.send(net.a.worker().buffer(2).assign("hi"), to).detach();
  EXPECT_EQ(DatagramSocket::datagram(buffer, net.run(net.b, result_of(receive))).text(), "hi");
}

TEST(Simulation, MistakesAreNamed) {
  EXPECT_THAT(error_text([] { Simulation({.network = {.loss = 2}}); }), HasSubstr("loss is 2"));
  EXPECT_THAT(error_text([] { Simulation({.network = {.delay = -1s}}); }), HasSubstr("delay"));
  ThreeNodes net;
  ThreeNodes other;
  EXPECT_THAT(error_text([&] { net.add_node("10.0.0.1"); }), HasSubstr("there is one"));
  EXPECT_THAT(error_text([&] { net.add_node("0.0.0.0"); }), HasSubstr("no address"));
  EXPECT_THAT(error_text([&] { net.cut(net.a, other.b); }), HasSubstr("another simulation"));
  EXPECT_THAT(
      error_text([&] { net.run(net.a, sleep_for(net.a.worker(), 2s), 1s); }, std::errc::timed_out),
      HasSubstr("not ended"));
  EXPECT_THAT(error_text([&] { net.run(net.a, net.a.worker().ready(0, POLLIN)); },
                         std::errc::operation_not_supported),
              HasSubstr("no real time"));
  const auto nested = [&]() -> Task<> {
    co_await net.a.worker().sleep(1ms);
    net.run_for(1s);
  };
  EXPECT_THAT(error_text([&] { net.run(net.a, nested()); }), HasSubstr("own tasks"));
}

}  // namespace
}  // namespace manaq::test
