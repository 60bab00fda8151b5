// Memory of every kind and shape, on a bus that maps it in one piece and on one that scatters it.
#include <rte_mbuf.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstring>

#include "driver/objects/slot.hpp"
#include "hw/gdma_commands.hpp"

namespace manaq::test {
namespace {

using std::errc;

bool same(std::span<const std::byte> one, std::span<const std::byte> other) {
  return one.size() == other.size() && std::memcmp(one.data(), other.data(), one.size()) == 0;
}

class Memory : public testing::TestWithParam<bool> {
 protected:
  Memory() { loop.connect(); }

  Device open() {
    slot.scatters_pages = GetParam();
    return slot.open();
  }

  ibv_wc_status run(ibv_wr_opcode opcode, std::span<const ibv_sge> local,
                    RemoteMemory remote = {}) {
    EXPECT_TRUE(loop.a.post_send({.wr_id = 1, .sges = local, .opcode = opcode, .remote = remote}));
    const auto done = slot.collect(loop.cq, opcode == IBV_WR_SEND ? 2 : 1);
    const auto own = std::ranges::find(done, 1U, &ibv_wc::wr_id);
    return own != done.end() ? own->status : IBV_WC_GENERAL_ERR;
  }

  ibv_wc_status run(ibv_wr_opcode opcode, const ibv_sge& local, RemoteMemory remote) {
    return run(opcode, {&local, 1}, remote);
  }

  // Has a peer write all of `memory`, and read it back.
  void expect_round_trip(std::span<std::byte> memory) {
    const auto length = static_cast<std::uint32_t>(memory.size());
    const MemoryRegion region(loop.domain, memory, kAllAccess);
    const auto other = MemoryRegion::allocate(loop.domain, 2 * memory.size(), kAllAccess);
    fill(other.bytes().first(length), length);
    ASSERT_EQ(run(IBV_WR_RDMA_WRITE, other.sge(0, length), region.remote()), IBV_WC_SUCCESS);
    EXPECT_TRUE(same(memory, other.bytes().first(length)));
    ASSERT_EQ(run(IBV_WR_RDMA_READ, other.sge(length, length), region.remote()), IBV_WC_SUCCESS);
    EXPECT_TRUE(same(memory, other.bytes().last(length)));
  }

  void reconnect() {
    for (QueuePair* qp : {&loop.a, &loop.b}) move_to(*qp, IBV_QPS_RESET);
    loop.connect();
  }

  Slot slot;
  Device device = open();
  Loop loop{device, {IBV_QPT_RC, 128, 128, 5, 5, true}};
};

INSTANTIATE_TEST_SUITE_P(Mapped, Memory, testing::Bool(), [](const auto& scattered) {
  return scattered.param ? "Scattered" : "InOnePiece";
});

TEST_P(Memory, OnTheStackAndTheHeapWorks) {
  std::array<std::byte, 5000> stack{};
  expect_round_trip(stack);
  std::vector<std::byte> heap(70'001);
  expect_round_trip(heap);
}

TEST_P(Memory, WorksAtAnyAlignmentAndSparesItsNeighbours) {
  const bus::Pages pages = bus::Pages::anonymous(4 * kPageBytes);
  for (const std::size_t offset : {0, 1, 4095}) {
    for (const std::size_t length : {1, 2, 4095, 4096, 4097, 8193}) {
      SCOPED_TRACE(testing::Message() << length << " bytes at " << offset);
      const std::span<std::byte> part = pages.bytes().subspan(offset, length);
      expect_round_trip(part);
      std::ranges::fill(part, std::byte{0});
      EXPECT_TRUE(same(pages.bytes(), std::vector<std::byte>(pages.bytes().size())));
    }
  }
}

TEST_P(Memory, ThatIsLargeTakesSeveralCommandsOnlyIfItIsScattered) {
  unsigned further_commands = 0;
  slot.on_response = [&](std::uint32_t code, std::byte*) {
    further_commands += code == hw::AddPages::kCommand.code ? 1 : 0;
  };
  const bus::Pages pages = bus::Pages::anonymous(1100 * kPageBytes);
  expect_round_trip(pages.bytes().subspan(123, 1050 * kPageBytes));
  EXPECT_EQ(further_commands > 0, GetParam());

  // The first command holds 504 pages, and each further one 505.
  for (const std::size_t count : {504, 505, 1009, 1010}) {
    const MemoryRegion region(loop.domain, pages.bytes().first(count * kPageBytes), kAllAccess);
    const std::size_t last = region.bytes().size() - 64;
    fill(loop.memory.bytes().first(64), static_cast<unsigned>(count));
    ASSERT_EQ(run(IBV_WR_RDMA_WRITE, loop.memory.sge(0, 64), region.remote(last)), IBV_WC_SUCCESS);
    EXPECT_TRUE(same(region.bytes().last(64), loop.memory.bytes().first(64))) << count;
  }
  slot.on_response = {};
}

TEST_P(Memory, IsFoundAtAnIovaThatLiesElsewhereInAHugePageOrAtZero) {
  constexpr std::size_t kBytes = 4 << 20;
  const bus::Pages pages = bus::Pages::anonymous(kBytes + kPageBytes);
  const std::span<std::byte> memory = pages.bytes().subspan(100, kBytes);
  for (const std::uint64_t iova : {manaq::address_of(memory.data()) + kPageBytes, 0UL}) {
    const MemoryRegion region(loop.domain, memory, kAllAccess, iova);
    EXPECT_EQ(region.remote().address, iova);
    fill(loop.memory.bytes().first(64), static_cast<unsigned>(iova));
    for (const std::size_t offset : {std::size_t{0}, kBytes - 64}) {
      ASSERT_EQ(run(IBV_WR_RDMA_WRITE, loop.memory.sge(0, 64), region.remote(offset)),
                IBV_WC_SUCCESS);
      EXPECT_TRUE(same(memory.subspan(offset, 64), loop.memory.bytes().first(64)));
    }
  }
  const MemoryRegion read_only(loop.domain, memory, IBV_ACCESS_REMOTE_READ, 0);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, loop.memory.sge(0, 1), read_only.remote()),
            IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Memory, EndsWhereItWasRegisteredAndNotWithItsPage) {
  const MemoryRegion part(loop.domain, loop.memory.bytes().subspan(100, 50), kAllAccess);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, loop.memory.sge(0, 51), part.remote()), IBV_WC_REM_ACCESS_ERR);
  reconnect();
  RemoteMemory before = part.remote();
  --before.address;
  EXPECT_EQ(run(IBV_WR_RDMA_READ, loop.memory.sge(0, 1), before), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Memory, OutlivesARegionThatOverlapsIt) {
  std::optional<MemoryRegion> first(std::in_place, loop.domain, loop.memory.bytes().first(6000),
                                    kAllAccess);
  const MemoryRegion second(loop.domain, loop.memory.bytes().subspan(3000, 6000), kAllAccess);
  const RemoteMemory stale = first->remote();
  first.reset();
  const std::span<std::byte> source = loop.memory.bytes().subspan(20'000, 6000);
  fill(source, 1);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, loop.memory.sge(20'000, 6000), second.remote()), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(second.bytes(), source));
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, loop.memory.sge(0, 1), stale), IBV_WC_REM_ACCESS_ERR);
}

TEST_P(Memory, ThatIsReadOnlyIsReadAndNeverWritten) {
  const bus::Pages pages = bus::Pages::anonymous(2 * kPageBytes);
  fill(pages.bytes(), 2);
  ASSERT_EQ(mprotect(pages.bytes().data(), pages.bytes().size(), PROT_READ), 0);
  EXPECT_TRUE(fails([&] { MemoryRegion(loop.domain, pages.bytes(), IBV_ACCESS_LOCAL_WRITE); },
                    errc::bad_address, "not writable"));

  const auto region = MemoryRegion::read_only(loop.domain, pages.bytes(), IBV_ACCESS_REMOTE_READ);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, region.sge(0, 8192), loop.memory.remote()), IBV_WC_SUCCESS);
  EXPECT_EQ(run(IBV_WR_RDMA_READ, loop.memory.sge(8192, 8192), region.remote()), IBV_WC_SUCCESS);
  EXPECT_TRUE(same(loop.memory.bytes().first(8192), pages.bytes()));
  EXPECT_TRUE(same(loop.memory.bytes().subspan(8192, 8192), pages.bytes()));
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, loop.memory.sge(0, 8), region.remote()), IBV_WC_REM_ACCESS_ERR);
  reconnect();
  EXPECT_EQ(run(IBV_WR_RDMA_READ, region.sge(0, 8), loop.memory.remote()), IBV_WC_LOC_PROT_ERR);
}

TEST_P(Memory, ThatCannotBeRegisteredIsRefusedWithTheReason) {
  const Usage before = slot.usage();
  const auto refused = [&](std::span<std::byte> memory, unsigned access, errc code,
                           const char* words) {
    return fails([&] { MemoryRegion(loop.domain, memory, access); }, code, words);
  };
  const std::span<std::byte> good = loop.memory.bytes();
  EXPECT_TRUE(refused({}, 0, errc::invalid_argument, "0 bytes are not between 1 and"));
  EXPECT_TRUE(refused({good.data(), std::size_t{1} << 60}, 0, errc::invalid_argument, "between"));
  EXPECT_TRUE(refused(good, IBV_ACCESS_REMOTE_WRITE, errc::invalid_argument, "LOCAL_WRITE"));
  EXPECT_TRUE(refused(good, IBV_ACCESS_ON_DEMAND, errc::operation_not_supported, "flags 0x40"));
  EXPECT_NO_THROW(MemoryRegion(loop.domain, good, IBV_ACCESS_RELAXED_ORDERING));
  EXPECT_TRUE(fails([&] { MemoryRegion::read_only(loop.domain, good, IBV_ACCESS_LOCAL_WRITE); },
                    errc::invalid_argument, "allow writes"));

  const bus::Pages pages = bus::Pages::anonymous(3 * kPageBytes);
  std::byte* const middle = &pages.bytes()[kPageBytes];
  ASSERT_EQ(mprotect(middle, kPageBytes, PROT_NONE), 0);
  EXPECT_TRUE(refused(pages.bytes(), 0, errc::bad_address, "not readable"));
  ASSERT_EQ(munmap(middle, kPageBytes), 0);
  EXPECT_TRUE(refused(pages.bytes(), 0, errc::bad_address, "not mapped"));
  EXPECT_EQ(slot.usage(), before);
}

// WQEs of three units meet every page boundary of their rings, and the rings' ends, at each offset.
TEST_P(Memory, OfRingsIsFollowedAcrossPagesAndAroundTheEnd) {
  constexpr std::uint32_t kParts = 4;
  constexpr std::uint32_t kPart = 10;
  const std::span<std::byte> bytes = loop.memory.bytes();
  std::array<ibv_sge, kParts> from{};
  std::array<ibv_sge, kParts> to{};
  for (std::uint32_t i = 0; i < kParts; ++i) {
    from[i] = loop.memory.sge(i * kPart, kPart);
    to[i] = loop.memory.sge(kPageBytes - 15 + i * kPart, kPart);
  }
  for (unsigned round = 0; round < 1600; ++round) {
    const bool reads = round >= 1000;
    fill(bytes.first(kParts * kPart), round);
    ASSERT_TRUE(reads || loop.b.post_recv({.sges = to}));
    ASSERT_EQ(reads ? run(IBV_WR_RDMA_READ, to, loop.memory.remote()) : run(IBV_WR_SEND, from),
              IBV_WC_SUCCESS)
        << round;
    ASSERT_TRUE(same(bytes.first(kParts * kPart), bytes.subspan(kPageBytes - 15, kParts * kPart)))
        << round;
  }
}

using Pool = std::unique_ptr<rte_mempool, decltype(&rte_mempool_free)>;

Pool make_pool(const char* name) {
  return {rte_pktmbuf_pool_create(name, 255, 0, 0, RTE_MBUF_DEFAULT_BUF_SIZE, SOCKET_ID_ANY),
          rte_mempool_free};
}

std::span<std::byte> data_of(const rte_mbuf& segment) {
  return {rte_pktmbuf_mtod(&segment, std::byte*), segment.data_len};
}

TEST_P(Memory, OfEveryMbufOfAPoolIsSentAndReceivedInPlace) {
  const Pool pool = make_pool("in_place");
  ASSERT_NE(pool, nullptr);
  const MempoolRegion region(loop.domain, *pool);
  std::array<rte_mbuf*, 255> mbufs{};
  ASSERT_EQ(rte_pktmbuf_alloc_bulk(pool.get(), mbufs.data(), mbufs.size()), 0);

  // A chain of three goes into two.
  for (std::size_t first = 0; first < mbufs.size(); first += 5) {
    rte_mbuf* chain = mbufs[first];
    for (std::size_t i = 0; i < 3; ++i) {
      rte_pktmbuf_append(mbufs[first + i], 1000);
      fill(data_of(*mbufs[first + i]), static_cast<unsigned>(first + i));
      ASSERT_TRUE(i == 0 || rte_pktmbuf_chain(chain, mbufs[first + i]) == 0);
    }
    std::vector<ibv_sge> from;
    for (const rte_mbuf* segment = chain; segment != nullptr; segment = segment->next)
      from.push_back(region.data(*segment));
    rte_mbuf& head = *mbufs[first + 3];
    rte_mbuf& tail = *mbufs[first + 4];
    rte_pktmbuf_append(&head, 48);
    const std::array to{region.tailroom(head), region.tailroom(tail)};
    ASSERT_EQ(to[0].length, 2000U);

    ASSERT_TRUE(loop.b.post_recv({.sges = to}));
    ASSERT_EQ(run(IBV_WR_SEND, from), IBV_WC_SUCCESS);
    rte_pktmbuf_append(&head, 2000);
    rte_pktmbuf_append(&tail, 1000);
    EXPECT_TRUE(same(data_of(head).subspan(48, 1000), data_of(*chain)));
    EXPECT_TRUE(same(data_of(head).last(1000), data_of(*chain->next)));
    EXPECT_TRUE(same(data_of(tail), data_of(*chain->next->next)));
  }
}

TEST_P(Memory, OfAnotherPoolOrAnEmptyOneIsRefused) {
  const Pool pool = make_pool("registered");
  const Pool other = make_pool("other");
  const MempoolRegion region(loop.domain, *pool);
  // Not one at either end of its pool, which may share a page with the registered one.
  std::array<rte_mbuf*, 100> strangers{};
  ASSERT_EQ(rte_pktmbuf_alloc_bulk(other.get(), strangers.data(), strangers.size()), 0);
  rte_pktmbuf_append(strangers.back(), 8);
  EXPECT_EQ(run(IBV_WR_RDMA_WRITE, region.data(*strangers.back()), loop.memory.remote()),
            IBV_WC_LOC_PROT_ERR);

  const Pool empty(rte_mempool_create_empty("empty", 8, 64, 0, 0, SOCKET_ID_ANY, 0),
                   rte_mempool_free);
  EXPECT_TRUE(fails([&] { MempoolRegion(loop.domain, *empty); }, errc::invalid_argument,
                    "mempool empty: it is not populated"));
}

}  // namespace
}  // namespace manaq::test
