// The driver on the vfio-user bus, against the real manaq-softnic.
#include <sys/mman.h>

#include <linux/vfio.h>
#include <rte_mbuf.h>

#include <algorithm>
#include <csignal>
#include <fstream>
#include <set>
#include <thread>

#include "bus/vfio_user/private_memory.hpp"
#include "bus/vfio_user/shared_memory.hpp"
#include "bus/vfio_user_connection.hpp"
#include "driver/objects/device.hpp"
#include "softnic/server/listener.hpp"
#include "softnic/server/served.hpp"
#include "support/paths.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;
namespace wire = bus::vfio_user;

std::size_t own_descriptors() {
  return static_cast<std::size_t>(
      std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
}

TEST(Memory, OnTheStackAndTheHeapIsReachedByMessages) {
  constexpr std::uint32_t kBytes = 20'001;
  const Served served;
  Loop loop(served.config());
  std::array<std::byte, kBytes> stack{};
  std::vector<std::byte> heap(kBytes + 2);
  const MemoryRegion on_stack(loop.domain, stack, kAnyAccess);
  const MemoryRegion on_heap(loop.domain, std::span(heap).subspan(1, kBytes), kAnyAccess);
  const auto shared = MemoryRegion::allocate(loop.domain, kBytes, kAnyAccess);

  fill(stack, 1);
  EXPECT_EQ(loop.run(IBV_WR_RDMA_WRITE, on_stack.sge(0, kBytes), on_heap.remote()), IBV_WC_SUCCESS);
  EXPECT_EQ(loop.run(IBV_WR_RDMA_READ, shared.sge(0, kBytes), on_heap.remote()), IBV_WC_SUCCESS);
  EXPECT_TRUE(std::ranges::equal(stack, on_heap.bytes()));
  EXPECT_TRUE(std::ranges::equal(stack, shared.bytes()));
  EXPECT_EQ(heap.front() | heap.back(), std::byte{0});
}

TEST(Memory, ThatIsConstantOrInAMempoolCanBeUsed) {
  static constexpr std::string_view kText = "a literal, in pages that nobody can write";
  const Served served;
  Loop loop(served.config());
  const std::unique_ptr<rte_mempool, void (*)(rte_mempool*)> pool(
      rte_pktmbuf_pool_create("served", 64, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY),
      rte_mempool_free);
  const MempoolRegion mbufs(loop.domain, *pool);
  const auto text = MemoryRegion::read_only(loop.domain, std::as_bytes(std::span(kText)));
  const rte_mbuf* mbuf = rte_pktmbuf_alloc(pool.get());
  const std::array room{mbufs.tailroom(*mbuf)};
  const std::array data{text.sge(0, kText.size())};
  ASSERT_TRUE(loop.responder.post_recv({.sges = room}));
  ASSERT_TRUE(loop.requester.post_send({.sges = data}));
  const ibv_wc received = loop.completions(1).at(0);
  ASSERT_EQ(received.status, IBV_WC_SUCCESS);
  EXPECT_EQ(std::string_view(rte_pktmbuf_mtod(mbuf, const char*), received.byte_len), kText);
}

TEST(Memory, IsOutOfReachOnceItsRegionIsGone) {
  const Served served;
  Loop loop(served.config());
  std::array<std::byte, 64> target{};
  const RemoteMemory gone = MemoryRegion(loop.domain, target, kAnyAccess).remote();
  const auto source = MemoryRegion::allocate(loop.domain, target.size(), 0);
  fill(source.bytes(), 1);
  EXPECT_EQ(loop.run(IBV_WR_RDMA_WRITE, source.sge(0, 64), gone), IBV_WC_REM_ACCESS_ERR);
  EXPECT_EQ(target, decltype(target){});
}

TEST(Memory, ThatIsAllocatedCostsNoDescriptorAndComesBackZeroed) {
  const Served served;
  const Loop loop(served.config());
  const std::size_t ours = own_descriptors();
  const std::size_t theirs = served.descriptors();
  for (int round = 0; round < 2; ++round) {
    std::vector<MemoryRegion> regions;
    while (regions.size() < 40) {
      const auto bytes =
          regions.emplace_back(MemoryRegion::allocate(loop.domain, 5000, kAnyAccess)).bytes();
      ASSERT_EQ(std::ranges::count(bytes, std::byte{0}), 5000);
      fill(bytes, 1);
    }
    EXPECT_EQ(own_descriptors(), ours);
    EXPECT_EQ(served.descriptors(), theirs);
  }
}

TEST(Memory, ThatIsWithdrawnKeepsItsContentsAndPartsFromTheFile) {
  wire::SharedMemory memory;
  const bus::Pages pages = memory.allocate(2 * kPageBytes);
  const wire::SharedMemory::Place place = memory.find(pages.bytes()).value();
  const int file = place.file->descriptor().get();
  const auto offset = static_cast<off_t>(place.offset);
  const std::string first(2 * kPageBytes, 'a');
  const std::string second(2 * kPageBytes, 'b');
  ASSERT_EQ(pwrite(file, first.data(), first.size(), offset), std::ssize(first));
  memory.withdraw();
  ASSERT_EQ(pwrite(file, second.data(), second.size(), offset), std::ssize(second));
  EXPECT_EQ(std::ranges::count(pages.bytes(), std::byte{'a'}), std::ssize(first));
  EXPECT_FALSE(wire::SharedMemory().find(pages.bytes()));
}

TEST(Memory, IsSharedWithOneServerAtATime) {
  std::optional<wire::SharedMemory> first(std::in_place);
  wire::SharedMemory second;
  wire::SharedMemory third;
  const bus::Pages pages = first->allocate(kPageBytes);
  EXPECT_FALSE(second.find(pages.bytes()));
  first.reset();
  EXPECT_TRUE(second.find(pages.bytes()));
  EXPECT_FALSE(third.find(pages.bytes()));
  second.pass_on();
  EXPECT_FALSE(second.find(pages.bytes()));
  EXPECT_TRUE(third.find(pages.bytes()));
}

TEST(Memory, IsGivenToTheServerOnlyAsItWasMapped) {
  std::array<std::byte, 16> memory{};
  std::array<std::byte, 8> data{};
  wire::PrivateMemory table;
  table.add(100, memory, bus::DmaAccess::read);
  EXPECT_TRUE(table.read(108, data));
  EXPECT_FALSE(table.read(109, data));
  EXPECT_FALSE(table.read(99, data));
  EXPECT_FALSE(table.write(100, data));
  table.remove(100);
  EXPECT_FALSE(table.read(100, data));
}

TEST(Threads, RingAndRegisterAtOnce) {
  const Served served;
  const Loop first(served.config());
  const auto work = [&](unsigned seed) {
    CompletionQueue cq(Context(first.device), 16);
    QueuePair qp(first.domain, cq, cq);
    qp.connect({.address = first.device.addresses()[0], .qpn = qp.number()}, {.timeout = 18});
    for (unsigned round = 0; round < 20; ++round) {
      std::vector<std::byte> bytes(20'000);
      const MemoryRegion memory(first.domain, bytes, kAnyAccess);
      fill(memory.bytes().first(10'000), seed + round);
      const std::array half{memory.sge(0, 10'000)};
      ASSERT_TRUE(qp.post_send({.sges = half,
                                .opcode = IBV_WR_RDMA_WRITE,
                                .flags = IBV_SEND_SIGNALED,
                                .remote = memory.remote(10'000)}));
      ibv_wc done{};
      ASSERT_TRUE(eventually([&] { return cq.poll({&done, 1}) == 1; }));
      ASSERT_TRUE(std::ranges::equal(memory.bytes().first(10'000), memory.bytes().last(10'000)));
    }
  };
  const std::array threads{std::jthread(work, 100), std::jthread(work, 200),
                           std::jthread(work, 300)};
}

// SENDs that find no receive are tried for ever, so they stay outstanding and keep the server busy.
void expect_all_to_fail_when(Loop& loop, const std::function<void()>& blow) {
  constexpr std::uint64_t kEach = 50;
  std::vector<std::byte> bytes(kPageBytes);
  const MemoryRegion memory(loop.domain, bytes, kAnyAccess);
  const std::array all{memory.sge(0, kPageBytes)};
  for (std::uint64_t id = 0; id < kEach; ++id) {
    ASSERT_TRUE(loop.requester.post_send({.wr_id = id, .sges = all, .flags = IBV_SEND_SIGNALED}));
    ASSERT_TRUE(loop.requester.post_recv({.wr_id = kEach + id, .sges = all}));
  }
  blow();
  std::set<std::uint64_t> failed;
  for (const ibv_wc& done : loop.completions(2 * kEach)) {
    if (done.status != IBV_WC_SUCCESS) failed.insert(done.wr_id);
  }
  EXPECT_EQ(failed.size(), 2 * kEach);
  EXPECT_TRUE(eventually([&] {
    const std::optional<Event> event = loop.device.next_event();
    return event && event->type == IBV_EVENT_DEVICE_FATAL;
  }));
  EXPECT_HAS(failure_of([&] { std::ignore = loop.device.counters(); }), "the device is lost");
}

TEST(Loss, OfAKilledServerFailsAllWorkAndTheDeviceOpensAgain) {
  Served served;
  {
    Loop loop(served.config());
    expect_all_to_fail_when(loop, [&] { served.end(SIGKILL); });
  }
  EXPECT_HAS(failure_of([&] { Device{served.config()}; }), "nobody listens on it");
  served.start();  // on the stale socket
  expect_to_work(served);
}

TEST(Loss, OfAStalledServerFailsAllWorkAndTheDeviceOpensAgain) {
  const Served served;
  Config config = served.config();
  config.device.command_timeout = 2s;
  {
    Loop loop(config);
    expect_all_to_fail_when(loop, [&] { served.signal(SIGSTOP); });
    const bus::Pages later = driver_of(loop.device)->control().dma().allocate(kPageBytes);
    EXPECT_NE(madvise(later.bytes().data(), kPageBytes, MADV_REMOVE), 0) << "it is not shared";
  }
  config.device.command_timeout = 50ms;
  EXPECT_HAS(failure_of([&] { Device{config}; }), "has not answered for 50 ms");
  served.signal(SIGCONT);
  expect_to_work(served);
}

TEST(Opening, SaysWhatIsWrongWithTheSocket) {
  const Served served;
  const auto failure_at = [&](const std::string& path) {
    Config config = served.config();
    config.device.name = "vfio-user:" + path;
    return failure_of([&] { Device{config}; });
  };
  const std::string other = served.socket() + "2";
  EXPECT_HAS(failure_at(other),
             "no such socket\n  remedy: start a server with `manaq-softnic --socket " + other);
  std::ofstream(other) << "text";
  EXPECT_HAS(failure_at(other), "it is not a socket");
  EXPECT_HAS(failure_at(""), "vfio-user:SOCKET");
  EXPECT_HAS(failure_at(std::string(200, 'x')), "its path has 200 characters");
  {
    const Device first(served.config());
    EXPECT_HAS(failure_at(served.socket()), "another client has the adapter");
    EXPECT_FALSE(first.counters().empty());
  }
  expect_to_work(served);
}

TEST(Opening, RefusesAnotherKindOfDevice) {
  const ScratchFolder folder;
  const softnic::Listener listener(folder.path() + "/socket");
  const std::jthread server([&] {
    Descriptor caller;
    ASSERT_TRUE(eventually([&] { return static_cast<bool>(caller = listener.accept()); }));
    wire::Connection client(std::move(caller), 1min);
    client.reply(client.receive().header, {wire::Version{}.encode()});
    client.reply(client.receive().header,
                 {bytes_of(wire::DeviceInfo{.flags = VFIO_DEVICE_FLAGS_PCI})});
    const wire::Message read = client.receive();
    client.reply(read.header, {read.payload, bytes_of(0x0010'1B36U)});
    EXPECT_TRUE(eventually([&] { return client.peer_has_closed(); }));
  });
  Config config;
  config.device.name = "vfio-user:" + folder.path() + "/socket";
  EXPECT_HAS(failure_of([&] { Device{config}; }), "it is 1b36:0010, not MANA (1414:00ba)");
}

Launch perf_on(const Served& served, const std::string& arguments) {
  return launch_of(built("manaq-perf"),
                   fmt::format("{} --json --verify -u 18 --device vfio-user:{} "
                               "--set port.socket={}",
                               arguments, served.socket(), served.link()));
}

void expect_verified(const Outcome& outcome) {
  EXPECT_EQ(outcome.status, 0) << outcome.err;
  EXPECT_HAS(outcome.out, R"("errors":0,"verified":true)");
}

TEST(Perf, StartsAnEmbeddedPeerOnTheServersLink) {
  const Served served;
  for (const char* test : {"send-lat -n 20", "send-lat -c UD -n 20", "send-bw -s 9000 -n 200",
                           "write-bw -s 64k -b -n 50", "read-bw -s 64k -n 50"}) {
    SCOPED_TRACE(test);
    expect_verified(Process(perf_on(served, test)).finish());
  }
}

TEST(Perf, JoinsTwoServers) {
  const Served first;
  const Served second("--set device.addresses=192.0.2.2 --set port.socket=" + first.link());
  Process listener(perf_on(first, "write-bw -n 100 --listen --bind 127.0.0.1 -p 0"));
  const std::string line = listener.await_err();
  const std::string port = line.substr(line.rfind(' '));
  expect_verified(
      Process(perf_on(second, "write-bw -n 100 --connect 127.0.0.1 -p" + port)).finish());
  expect_verified(listener.finish());
}

TEST(Perf, KilledUnderLoadLeavesTheServerFitForTheNext) {
  const Served served;
  {
    const Process perf(perf_on(served, "write-bw -a -b -D 0.2"));
    std::ignore = perf.await_out();
    EXPECT_GT(served.mappings_of("manaq-dma"), 0U);
  }
  EXPECT_TRUE(eventually([&] { return served.mappings_of("manaq-dma") == 0; }));
  expect_verified(Process(perf_on(served, "write-bw -n 100")).finish());
}

TEST(Perf, FailsWhenTheServerIsKilledUnderLoad) {
  Served served;
  Process perf(perf_on(served, "write-bw -a -D 0.2"));
  std::ignore = perf.await_out();
  served.end(SIGKILL);
  const Outcome outcome = perf.finish();
  EXPECT_EQ(outcome.status, 1);
  EXPECT_HAS(outcome.err, "the device is lost");
}

TEST(Perf, HasNoSecondEndForAPciFunctionUnlessOneIsConfigured) {
  const Outcome outcome =
      Process(launch_of(built("manaq-perf"), "send-lat --device vfio:no-such-address")).finish();
  EXPECT_EQ(outcome.status, 2);
  EXPECT_HAS(outcome.err, "no link to another is configured");
}

}  // namespace
}  // namespace manaq::test
