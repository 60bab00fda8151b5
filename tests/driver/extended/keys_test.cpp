// The memory queue, and the keys that it makes valid and invalid.
#include <array>
#include <atomic>
#include <thread>

#include "driver/extended/pair.hpp"
#include "support/errors.hpp"

namespace manaq::test {
namespace {

constexpr std::uint32_t kPage = 4096;
constexpr unsigned kWritable = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE;
constexpr ibv_wc_status kRefused = IBV_WC_REM_ACCESS_ERR;

SendRequest fenced(SendRequest request) {
  request.flags |= IBV_SEND_FENCE;
  return request;
}

class Keys : public testing::TestWithParam<std::size_t> {
 protected:
  static QueuePairOptions options() {
    QueuePairOptions options = kFormats[GetParam()];
    options.memory_queue = Want::required;
    return options;
  }
  SendRequest registration(std::uint32_t offset = 0, std::uint32_t length = 100,
                           unsigned access = kWritable) {
    return region.registration(memory, std::array{memory.sge(offset, length)}, access);
  }

  Pair pair{options()};
  ProtectionDomain& domain = pair.rig.b.domain;
  // Peers cannot use its own key.
  MemoryRegion memory =
      MemoryRegion::allocate(domain, 8 * kPage, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND);
  FastRegion region{domain, 4};
  MemoryWindow window{domain};
};
INSTANTIATE_TEST_SUITE_P(Each, Keys, testing::Range<std::size_t>(1, kFormats.size()));

TEST_P(Keys, AFastRegionJoinsScatteredPagesWithNoCommand) {
  const std::array pieces{memory.sge(6 * kPage - 10, 10), memory.sge(kPage, 2 * kPage),
                          memory.sge(7 * kPage, 5)};
  constexpr std::uint32_t kLength = 15 + 2 * kPage;
  EXPECT_EQ(pair.run(pair.b, {region.registration(memory, pieces, kWritable)}), Statuses{kGood});
  EXPECT_EQ(pair.done[0].opcode, kWcRegisterMemory);
  EXPECT_EQ(pair.write(region.remote(), kLength), kGood);

  const auto sent = pair.a.memory.bytes();
  EXPECT_TRUE(same(memory.bytes().subspan(6 * kPage - 10, 10), sent.first(10)));
  EXPECT_TRUE(same(memory.bytes().subspan(kPage, 2 * kPage), sent.subspan(10, 2 * kPage)));
  EXPECT_TRUE(same(memory.bytes().subspan(7 * kPage, 5), sent.subspan(kLength - 5, 5)));
  EXPECT_EQ(std::ranges::count(memory.bytes(), std::byte{0}), 8 * kPage - kLength);
  EXPECT_EQ(pair.write(region.remote(1), kLength), kRefused);
}

TEST_P(Keys, PiecesAreNamedAsTheirRegionNamesThem) {
  const MemoryRegion moved(domain, memory.bytes(), IBV_ACCESS_LOCAL_WRITE, 0);
  ASSERT_EQ(pair.run(pair.b,
                     {region.registration(moved, std::array{moved.sge(kPage + 1, 16)}, kWritable)}),
            Statuses{kGood});
  EXPECT_EQ(region.remote().address, kPage + 1);
  EXPECT_EQ(pair.write(region.remote()), kGood);
  EXPECT_TRUE(same(memory.bytes().subspan(kPage + 1, 16), pair.a.memory.bytes().first(16)));
}

TEST_P(Keys, OneBatchRegistersSendsAndInvalidatesAndCompletesInOrder) {
  for (std::uint32_t round = 0; round < 300; ++round) {  // the key's variant and the ring wrap
    memory.bytes()[round] = std::byte(round | 1);
    const SendRequest first = registration(round, 1000, 0);
    const std::array sges{region.sge(0, 1000)};
    const SendRequest write{
        .sges = sges, .opcode = IBV_WR_RDMA_WRITE, .remote = pair.a.memory.remote()};
    ASSERT_EQ(pair.run(pair.b, {first, write, fenced(region.invalidation())}), Statuses(3, kGood));
    ASSERT_EQ(pair.done[2].opcode, IBV_WC_LOCAL_INV);
    ASSERT_EQ(pair.a.memory.bytes()[0], std::byte(round | 1));
  }
  const std::array stale{region.sge(0, 8)};
  EXPECT_EQ(pair.run(pair.b, {{.sges = stale}}), Statuses{IBV_WC_LOC_PROT_ERR});
}

TEST_P(Keys, AMemoryRequestThatIsDoneWaitsForTheSendBeforeItToComplete) {
  SendRequest second = registration();
  second.wr_id = 2;
  second.flags = IBV_SEND_SIGNALED;
  ASSERT_TRUE(pair.b.qp.post_send(std::array{
      SendRequest{.wr_id = 1, .opcode = IBV_WR_RDMA_WRITE, .flags = IBV_SEND_SIGNALED}, second}));
  EXPECT_TRUE(pair.b.completions().empty());
  pair.rig.settle();
  const std::vector<ibv_wc> done = pair.b.completions();
  ASSERT_EQ(done.size(), 2);
  EXPECT_EQ(std::pair(done[0].wr_id, done[1].wr_id), std::pair(1UL, 2UL));
}

TEST_P(Keys, AKeyIsRefusedAfterALocalInvalidation) {
  ASSERT_EQ(pair.run(pair.b, {registration()}), Statuses{kGood});
  const RemoteMemory old = region.remote();
  const SendRequest invalidation = region.invalidation();
  ASSERT_EQ(pair.run(pair.b, {invalidation, registration()}), Statuses(2, kGood));
  EXPECT_EQ(pair.write(region.remote()), kGood);
  EXPECT_EQ(pair.write(old), kRefused);
}

TEST_P(Keys, ASendInvalidatesTheKeyThatItNames) {
  for (const QueuePairOptions& format : kFormats) {
    for (const std::uint32_t length : {0U, 700U}) {
      Pair other(format);
      ASSERT_EQ(pair.run(pair.b, {registration()}), Statuses{kGood});
      EXPECT_EQ(other.write(region.remote()), kGood);
      const std::array sges{other.a.memory.sge(0, length)};
      const std::array buffer{other.b.memory.sge(0, 700)};
      ASSERT_TRUE(other.b.qp.post_recv({1, buffer}));
      EXPECT_EQ(
          other.run(other.a,
                    {{.sges = sges, .opcode = IBV_WR_SEND_WITH_INV, .remote = region.remote()}}),
          Statuses{kGood});
      const ibv_wc got = other.b.completions().at(0);
      EXPECT_EQ(got.wc_flags, IBV_WC_WITH_INV);
      EXPECT_EQ(std::pair(got.invalidated_rkey, got.byte_len),
                std::pair(region.remote().rkey, length));
      EXPECT_EQ(other.write(region.remote()), kRefused);
    }
  }
}

TEST_P(Keys, ASendCannotInvalidateAnOrdinaryRegion) {
  ASSERT_TRUE(pair.b.qp.post_recv(RecvRequest{}));
  EXPECT_EQ(pair.run(pair.a, {{.opcode = IBV_WR_SEND_WITH_INV, .remote = pair.b.memory.remote()}}),
            Statuses{kRefused});
  EXPECT_EQ(pair.b.completions().at(0).status, kRefused);
  Pair other(options());
  EXPECT_EQ(other.write(pair.b.memory.remote()), kGood);
}

TEST_P(Keys, ABadMemoryRequestFailsInItsTurnAndFlushesTheRest) {
  const SendRequest write{.opcode = IBV_WR_RDMA_WRITE};
  const SendRequest valid = registration();
  const SendRequest ordinary{.opcode = IBV_WR_LOCAL_INV, .remote = memory.remote()};
  const FastRegion foreign(ProtectionDomain(pair.rig.b.device), 1);
  ASSERT_EQ(pair.run(pair.b, {valid}), Statuses{kGood});
  for (const auto& [bad, code] :
       {std::pair(valid, 0x222), {ordinary, 0x221}, {foreign.invalidation(), 0x223}}) {
    Pair other(options());
    EXPECT_EQ(other.run(other.b, {write, bad, write, region.invalidation()}),
              (Statuses{kGood, IBV_WC_LOC_PROT_ERR, kFlush, kFlush}));
    EXPECT_EQ(other.done.at(1).vendor_err, code);
  }
  EXPECT_EQ(pair.write(region.remote()), kGood);
}

TEST_P(Keys, AnInvalidationEndsTheValidKeyWhateverBecameOfLaterRegistrations) {
  ASSERT_EQ(pair.run(pair.b, {registration()}), Statuses{kGood});
  const RemoteMemory valid = region.remote();
  for (int abandoned = 0; abandoned < 3; ++abandoned) std::ignore = registration();
  const SendRequest invalidation = region.invalidation();
  EXPECT_EQ(pair.run(pair.b, {invalidation, invalidation, registration()}), Statuses(3, kGood));
  EXPECT_EQ(pair.write(valid), kRefused);
}

TEST_P(Keys, AWindowEndsWithItsConnectionAndCanBeBoundAgainThroughAnother) {
  const auto binding = [&] { return window.binding(memory.sge(0, 32), IBV_ACCESS_REMOTE_WRITE); };
  ASSERT_EQ(pair.run(pair.b, {binding()}), Statuses{kGood});
  for (End* end : {&pair.a, &pair.b}) end->qp.modify({}, IBV_QP_STATE);
  connect(pair.a, pair.b);
  EXPECT_EQ(pair.write(window.remote()), kRefused);

  Pair other(options());
  const SendRequest invalidation = window.invalidation();
  EXPECT_EQ(other.run(other.b, {invalidation, binding()}), Statuses(2, kGood));
  EXPECT_EQ(other.write(window.remote()), kGood);
}

TEST_P(Keys, AFailedSendDoesNotBlameTheRegistrationBeforeIt) {
  const std::array bad{ibv_sge{1, 1, 1}};
  ASSERT_TRUE(pair.b.qp.post_send(registration()));
  EXPECT_EQ(pair.run(pair.b, {{.sges = bad}, fenced(region.invalidation())}),
            (Statuses{IBV_WC_LOC_PROT_ERR, kFlush}));
}

TEST_P(Keys, AWindowOpensItsRangeToItsOwnQueuePair) {
  ASSERT_EQ(pair.run(pair.b, {window.binding(memory.sge(kPage - 8, 32), IBV_ACCESS_REMOTE_WRITE)}),
            Statuses{kGood});
  EXPECT_EQ(pair.done[0].opcode, IBV_WC_BIND_MW);
  EXPECT_EQ(pair.write(window.remote(), 32), kGood);
  EXPECT_TRUE(same(memory.bytes().subspan(kPage - 8, 32), pair.a.memory.bytes().first(32)));
  EXPECT_EQ(Pair(options()).write(window.remote()), kRefused);

  const SendRequest invalidation = window.invalidation();
  ASSERT_EQ(
      pair.run(pair.b, {invalidation, window.binding(memory.sge(0, 32), IBV_ACCESS_REMOTE_WRITE)}),
      Statuses(2, kGood));
  EXPECT_EQ(pair.write(window.remote(1), 32), kRefused);
}

TEST_P(Keys, AWindowOfType1IsBoundAgainAndEndsWithItsRegion) {
  MemoryWindow wide(domain, IBV_MW_TYPE_1);
  const auto bind = [&](unsigned access) {
    EXPECT_EQ(pair.run(pair.b, {wide.binding(memory.sge(0, 32), access)}), Statuses{kGood});
    return wide.remote();
  };
  EXPECT_EQ(Pair(options()).write(bind(IBV_ACCESS_REMOTE_READ)), kRefused);
  const RemoteMemory old = bind(IBV_ACCESS_REMOTE_WRITE);
  EXPECT_EQ(Pair(options()).write(bind(IBV_ACCESS_REMOTE_WRITE)), kGood);
  EXPECT_EQ(Pair(options()).write(old), kRefused);
  memory = MemoryRegion::allocate(domain, kPage, 0);
  EXPECT_EQ(pair.write(wide.remote()), kRefused);
}

TEST_P(Keys, ABindNeedsTheRangeAndTheRightsOfItsRegion) {
  const MemoryRegion constant = MemoryRegion::allocate(domain, kPage, IBV_ACCESS_MW_BIND);
  for (const ibv_sge& part :
       {memory.sge(8 * kPage - 1, 2), pair.b.memory.sge(0, 1), constant.sge(0, 1)}) {
    Pair other(options());
    EXPECT_EQ(other.run(other.b, {window.binding(part, IBV_ACCESS_REMOTE_WRITE)}),
              Statuses{IBV_WC_MW_BIND_ERR});
  }
  ASSERT_EQ(pair.run(pair.b, {window.binding(memory.sge(0, 1), 0)}), Statuses{kGood});
  EXPECT_EQ(pair.run(pair.b, {window.binding(memory.sge(0, 1), 0)}), Statuses{IBV_WC_MW_BIND_ERR});
}

TEST_P(Keys, PiecesThatCannotBeRegisteredAreNamed) {
  const auto refusal = [&](const std::vector<ibv_sge>& pieces) {
    return error_text([&] { std::ignore = region.registration(memory, pieces, kWritable); });
  };
  EXPECT_TRUE(
      refusal({memory.sge(8 * kPage, 1)}).ends_with("piece 0 is empty, or not in the region"));
  EXPECT_TRUE(
      refusal({memory.sge(0, 10), memory.sge(kPage, 10)}).ends_with("at the edges of pages"));
  EXPECT_TRUE(
      refusal({memory.sge(1, 4 * kPage)}).ends_with("it takes 5 pages, and the region has 4"));
  FastRegion foreign(ProtectionDomain(pair.rig.b.device), 1);
  EXPECT_TRUE(error_text([&] {
                std::ignore = foreign.registration(memory, std::array{memory.sge(0, 1)}, 0);
              }).ends_with("in another domain"));
  EXPECT_NE(refusal({}).find("0 bytes"), std::string::npos);
  EXPECT_EQ(Pair(kFormats[1]).b.qp.post_send(registration()).status, PostStatus::bad_opcode);
}

// The peer's WRITEs land through one context, and another invalidates their key.
TEST(KeysAcrossThreads, NothingLandsOnceAnInvalidationHasCompleted) {
  Config config;
  config.port.kind = PortKind::none;
  const Time now{};
  Host host(1, config, now);
  const Context other(host.device);
  End manager(host, other, {.memory_queue = Want::required});
  manager.qp.connect({address_of(1), manager.qp.number()});
  const MemoryRegion memory = MemoryRegion::allocate(host.domain, kPage, IBV_ACCESS_LOCAL_WRITE);
  FastRegion region(host.domain, 1);
  const auto manage = [&](SendRequest request) {
    request.flags = IBV_SEND_SIGNALED;
    ASSERT_TRUE(manager.qp.post_send(request));
    ASSERT_EQ(manager.completions().at(0).status, kGood);
  };
  for (int round = 0; round < 5; ++round) {
    manage(region.registration(memory, std::array{memory.sge(0, kPage)}, kWritable));
    End writer(host);
    writer.qp.connect({address_of(1), writer.qp.number()});
    std::ranges::fill(writer.memory.bytes(), std::byte{1});
    std::atomic<int> written = 0;
    std::jthread peer([&, to = region.remote()] {
      const std::array sges{writer.memory.sge(0, kPage)};
      while (writer.qp.state() == IBV_QPS_RTS) {
        std::ignore = writer.qp.post_send(
            {.sges = sges, .opcode = IBV_WR_RDMA_WRITE, .flags = IBV_SEND_SIGNALED, .remote = to});
        written += static_cast<int>(writer.completions().size());
      }
    });
    while (written < 10) std::this_thread::yield();
    manage(region.invalidation());
    std::ranges::fill(memory.bytes(), std::byte{0});
    peer.join();
    EXPECT_EQ(std::ranges::count(memory.bytes(), std::byte{0}), kPage);
  }
}

}  // namespace
}  // namespace manaq::test
