// The bytes of each command to uverbs, and what the driver makes of the answers and events.
#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <thread>

#include "api/renewable.hpp"
#include "async/reactor_pool.hpp"
#include "driver/uverbs/fake_kernel.hpp"
#include "manaq/gsi.hpp"
#include "manaq/inspection.hpp"
#include "manaq/memory_keys.hpp"
#include "support/errors.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

const IpAddress kPeer = IpAddress::parse("10.0.0.5");

// The handles are 0 for the domain, 1 for the CQ and 2 for the first queue pair.
class KernelCommands : public testing::Test {
 protected:
  QueuePair new_qp(const QueuePairOptions& options = {.max_send_wr = 16, .max_recv_wr = 8}) {
    return {domain_, cq_, cq_, options};
  }
  QueuePair connected_qp(const QueuePairOptions& options = {.max_send_wr = 16, .max_recv_wr = 8}) {
    QueuePair qp = new_qp(options);
    qp.connect({.address = kPeer, .qpn = 0x345, .psn = 0x111}, {.psn = 0x222});
    return qp;
  }
  ibv_event_type next_event() {
    std::array<pollfd, 1> readable{{{device_.event_fd(), POLLIN, 0}}};
    EXPECT_TRUE(wait_for_any(readable, 1min));
    return device_.next_event().value().type;
  }
  std::vector<ibv_wc> completions(std::size_t count) {
    std::vector<ibv_wc> all(count + 1);
    std::size_t got = 0;
    for (const Instant end = std::chrono::steady_clock::now() + 1min;
         got < count && std::chrono::steady_clock::now() < end;)
      got += cq_.poll(std::span(all).subspan(got));
    all.resize(got + cq_.poll(std::span(all).subspan(got)));
    return all;
  }

  std::shared_ptr<FakeKernel> kernel_ = std::make_shared<FakeKernel>();
  Device device_ = device_on(kernel_);
  Context context_{device_};
  ProtectionDomain domain_{device_};
  CompletionQueue cq_{context_, 100};
  std::vector<Request> opening_ = kernel_->take();
};

TEST_F(KernelCommands, OpeningGetsAContextAndItsEventFileFirst) {
  const auto method = [](std::uint16_t object, std::uint16_t number, std::uint16_t length) {
    return Record(40)
        .u16(0, 40)
        .u16(2, object)
        .u16(4, number)
        .u16(6, 1)
        .u32(16, 20)
        .u16(26, length)
        .u16(28, 1);
  };
  EXPECT_THAT(kernel_->methods, ElementsAre(method(0, 3, 4), method(16, 0, 0)));
  ASSERT_EQ(opening_.size(), 4);
  const auto ring = opening_[3].driver_input.get<std::uint64_t>(0);
  const auto channel = opening_[3].input.get<std::uint32_t>(24);
  EXPECT_EQ(ring % 4096, 0);
  EXPECT_NE(channel, ~0U);
  EXPECT_THAT(opening_, ElementsAre(Request{1, 8, 176}, Request{17, 8, 4}, Request{3, 8, 4},
                                    Request{18, Record(32).u32(16, 128).u32(24, channel), 8,
                                            Record(16).u64(0, ring).u16(8, 1), 8}));
}

TEST_F(KernelCommands, TheLimitsAreTheDevicesAndTheInterfaces) {
  const Limits& limits = device_.limits();
  EXPECT_EQ(std::tuple(limits.max_qp, limits.max_qp_wr, limits.max_cq, limits.max_cqe,
                       limits.max_mr, limits.max_pd, limits.max_send_sge, limits.max_recv_sge),
            std::tuple(32'000U, 2048U, 31'000U, 2048U, 60'000U, 30'000U, 15U, 15U));
  EXPECT_EQ(std::tuple(limits.max_qp_rd_atom, limits.max_qp_init_rd_atom, limits.ack_delay),
            std::tuple(16, 8, 16));
  EXPECT_EQ(limits.active_mtu, IBV_MTU_1024);
  EXPECT_EQ(limits.max_msg_sz, 16U << 20);
  EXPECT_EQ(limits.mbit_s, 200'000);
  kernel_->write_file("sys/class/net/eth0/mtu", "4096");
  EXPECT_EQ(device_on(kernel_).limits().active_mtu, IBV_MTU_2048);
}

TEST_F(KernelCommands, ContextsTakeTheVectorsInTurn) {
  for (const std::uint32_t vector : {1, 0, 1}) {
    const CompletionQueue cq(Context(device_), 1);
    const std::vector<Request> requests = kernel_->take();
    EXPECT_EQ(requests.back().input.get<std::uint32_t>(20), vector);
    EXPECT_EQ(requests.back().input.get<std::uint32_t>(16), 64);
  }
}

TEST_F(KernelCommands, ARegionIsNamedByItsAddress) {
  std::vector<std::byte> memory(10'000);
  const std::uint64_t start = address_of(&memory[3]);
  const std::uint64_t iova = 0x7000'0000 + start % 4096;
  {
    const MemoryRegion region(domain_, std::span(memory).subspan(3),
                              7 | IBV_ACCESS_RELAXED_ORDERING, iova);
    EXPECT_EQ(std::pair(region.lkey(), region.rkey()), std::pair(0x103U, 0x203U));
  }
  EXPECT_THAT(
      kernel_->take(),
      ElementsAre(Request{9, Record(40).u64(8, start).u64(16, 9997).u64(24, iova).u32(36, 7), 12},
                  Request{13, Record(4).u32(0, 2)}));
  std::ignore = ProtectionDomain(device_);
  std::ignore = CompletionQueue(context_, 1);
  const std::vector<Request> requests = kernel_->take();
  EXPECT_EQ(requests.at(1), (Request{4, Record(4).u32(0, 3)}));
  EXPECT_EQ(requests.at(3), (Request{20, Record(16).u32(8, 4), 8}));
}

TEST_F(KernelCommands, AQueuePairHasFourRingsAndItsTrailerIsWrittenFirst) {
  Record trailer;
  kernel_->refuse([&](const Request& request) {
    if (request.code == 24)
      trailer = Record(std::span(
          std::bit_cast<std::byte*>(request.driver_input.get<std::uint64_t>(0)) + 4096, 16));
    return 0;
  });
  EXPECT_EQ(new_qp().number(), FakeKernel::kQpNumber);
  EXPECT_EQ(trailer, Record(16).u32(0, 0x4B42'4C52).u32(4, 16));
  const std::vector<Request> requests = kernel_->take();
  const auto first = requests.at(0).driver_input.get<std::uint64_t>(0);
  EXPECT_THAT(requests, ElementsAre(Request{24,
                                            Record(56)
                                                .u64(8, 1)
                                                .u32(20, 1)
                                                .u32(24, 1)
                                                .u32(32, 16)
                                                .u32(36, 8)
                                                .u32(40, 1)
                                                .u32(44, 1)
                                                .u8(53, 2),
                                            32,
                                            Record(48)
                                                .u64(0, first)
                                                .u64(8, first + 8192)
                                                .u64(16, first + 12288)
                                                .u64(24, first + 16384)
                                                .u32(32, 4096 + 16)
                                                .u32(36, 4096)
                                                .u32(40, 4096)
                                                .u32(44, 4096),
                                            16},
                                    Request{27, Record(16).u32(8, 2), 4}));
}

TEST_F(KernelCommands, ConnectingLooksTheGidUpAgain) {
  QueuePair qp = new_qp();
  std::ignore = kernel_->take();
  kernel_->set_gid(1, "0000:0000:0000:0000:0000:ffff:0a00:0004");
  qp.connect({.address = kPeer, .qpn = 0x345, .psn = 0x111}, {.psn = 0x222,
                                                              .access = 6,
                                                              .timeout = 19,
                                                              .retry_cnt = 5,
                                                              .rnr_retry = 4,
                                                              .min_rnr_timer = 3});
  const auto change = [](std::uint32_t mask, ibv_qp_state state) {
    return Record(112).u32(64, 2).u32(68, mask).u8(96, state);
  };
  EXPECT_THAT(kernel_->take(),
              ElementsAre(Request{26, change(0x39, IBV_QPS_INIT).u32(88, 6).u8(104, 1)},
                          Request{26, change(0x12'9181, IBV_QPS_RTR)
                                          .put(0, kPeer.bytes)
                                          .u8(24, 1)
                                          .u8(25, 64)
                                          .u8(30, 1)
                                          .u8(31, 1)
                                          .u32(76, 0x111)
                                          .u32(84, 0x345)
                                          .u8(98, IBV_MTU_1024)
                                          .u8(102, 8)
                                          .u8(103, 3)},
                          Request{26, change(0x1'2E01, IBV_QPS_RTS)
                                          .u32(80, 0x222)
                                          .u8(101, 8)
                                          .u8(105, 19)
                                          .u8(106, 5)
                                          .u8(107, 4)}));

  kernel_->remove("sys/class/infiniband/mana_0/ports/1/gid_attrs");
  qp.modify({}, IBV_QP_STATE);
  EXPECT_THAT(error_text([&] { qp.connect({kPeer, 2}); }, std::errc::address_not_available),
              HasSubstr("eth0 no longer has the address 10.0.0.4"));
}

TEST_F(KernelCommands, APostRingsOnTheMappedPageWithNoCommand) {
  QueuePair qp = connected_qp();
  std::ignore = kernel_->take();
  ASSERT_TRUE(qp.post_send(SendRequest{}));
  EXPECT_EQ(kernel_->doorbell_at(0), 64ULL << 32 | 0x201);
  cq_.arm();
  EXPECT_EQ(kernel_->doorbell_at(0x800) & 0xFF'FFFF, 0x77);
  EXPECT_THAT(kernel_->take(), IsEmpty());
}

TEST_F(KernelCommands, ADeviceThatTakesOnePageOfReadsGetsThat) {
  kernel_->refuse([](const Request& request) {
    return request.code == 24 && request.driver_input.get<std::uint32_t>(40) > 4096 ? EPROTO : 0;
  });
  QueuePair qp = connected_qp({.max_send_wr = 512});
  const std::array sges{ibv_sge{0x1000, 8, 1}};
  const std::vector reads(512, SendRequest{.sges = sges, .opcode = IBV_WR_RDMA_READ});
  const Posted posted = qp.post_send(reads);
  EXPECT_EQ(posted.count, 128);
  EXPECT_EQ(posted.status, PostStatus::queue_full);

  std::ignore = kernel_->take();
  kernel_->refuse([](const Request& request) { return request.code == 24 ? EPROTO : 0; });
  EXPECT_THAT(error_text([&] { new_qp({.max_send_wr = 512}); }, std::errc::protocol_error),
              HasSubstr("the device has refused it"));
  EXPECT_EQ(kernel_->take().size(), 1);
}

TEST_F(KernelCommands, ANeighbourThatDoesNotAnswerIsNamed) {
  kernel_->refuse([](const Request& request) {
    return request.code == 26 && request.input.get<std::uint8_t>(96) == IBV_QPS_RTR ? ETIMEDOUT : 0;
  });
  EXPECT_THAT(error_text([&] { connected_qp(); }, std::errc::host_unreachable),
              HasSubstr("reach 10.0.0.5: it, or its gateway, did not answer the kernel's ARP"));
}

TEST_F(KernelCommands, WhatTheKernelLacksIsRefusedWithTheReason) {
  const auto refusal = [](const auto& action) {
    return error_text(action, std::errc::operation_not_supported);
  };
  const auto no_ud = HasSubstr("mana_ib gives a process no UD queue pair");
  EXPECT_THAT(refusal([&] { new_qp({.type = IBV_QPT_UD}); }), no_ud);
  EXPECT_THAT(refusal([&] { AddressHandle(device_, kPeer); }), no_ud);
  EXPECT_THAT(refusal([&] { GsiQueuePair(domain_, context_); }), no_ud);
  EXPECT_THAT(refusal([&] { FastRegion(domain_, 1); }), HasSubstr("cannot"));
  EXPECT_THAT(refusal([&] { MemoryWindow(domain_, IBV_MW_TYPE_2); }), HasSubstr("cannot"));
  std::vector<std::byte> memory(100);
  EXPECT_THAT(refusal([&] { MemoryRegion(domain_, std::span(memory).subspan(1), 0, 0); }),
              HasSubstr("must start on a page"));
  EXPECT_THAT(refusal([&] { device_.set_pkey(1, 0x8001); }), HasSubstr("only the default P_Key"));
  EXPECT_THAT(refusal([&] { std::ignore = device_.ping(kPeer); }), HasSubstr("the host's `ping`"));
  EXPECT_THAT(kernel_->take(), IsEmpty());
}

TEST_F(KernelCommands, CountersComeFromSysfsWhereTheKernelHasThem) {
  EXPECT_FALSE(inspect::counters(device_).contains("retransmits"));
  kernel_->write_file("sys/class/infiniband/mana_0/ports/1/hw_counters/requester_timeout", "3");
  kernel_->write_file("sys/class/infiniband/mana_0/ports/1/hw_counters/rx_packets", "5000000000");
  EXPECT_EQ(device_.counters(),
            (Counters{{"requester_timeouts", 3}, {"rx_packets", 5'000'000'000}}));
  EXPECT_EQ(inspect::counters(device_).at("retransmits"), 3);
}

TEST_F(KernelCommands, AnEventThatAnArmTakesStillWakesTheContext) {
  for (int lap = 0; lap < 3; ++lap) {
    kernel_->raise_completion();
    for (int arms = 0; arms < 64; ++arms) cq_.arm();
    EXPECT_TRUE(context_.wait(0ms));
  }
  for (int events = 0; events < 3; ++events) kernel_->raise_completion();
  EXPECT_TRUE(context_.wait(0ms));
  // At most one of these meets the tick that bounds each sleep.
  int wakes = 0;
  const Instant start = std::chrono::steady_clock::now();
  for (int waits = 0; waits < 50; ++waits) wakes += context_.wait(0ms) ? 1 : 0;
  EXPECT_LE(wakes, 1 + (std::chrono::steady_clock::now() - start) / 1s);
}

// As on Linux 6.12, where no error CQE comes.
TEST_F(KernelCommands, AFatalEventAloneStopsAndFlushesTheQueuePair) {
  QueuePair qp = connected_qp();
  ASSERT_TRUE(qp.post_send(SendRequest{.wr_id = 7}));
  std::ignore = kernel_->take();
  kernel_->raise(IBV_EVENT_QP_FATAL, 99);  // of one that is gone
  kernel_->raise(IBV_EVENT_QP_FATAL, 1);
  EXPECT_EQ(next_event(), IBV_EVENT_QP_FATAL);
  EXPECT_FALSE(device_.next_event());
  const std::vector<ibv_wc> flushed = completions(1);
  ASSERT_EQ(flushed.size(), 1);
  EXPECT_EQ(std::pair(flushed[0].wr_id, flushed[0].status), std::pair(7UL, IBV_WC_WR_FLUSH_ERR));
  EXPECT_THAT(kernel_->take(),
              ElementsAre(Request{26, Record(112).u32(64, 2).u32(68, 1).u8(96, IBV_QPS_ERR)}));
}

TEST_F(KernelCommands, ThePortsEventsAreThoseOfPort1) {
  kernel_->raise(IBV_EVENT_PORT_ERR, 2);
  EXPECT_TRUE(device_.link_up());
  kernel_->raise(IBV_EVENT_PORT_ERR, 1);
  EXPECT_EQ(next_event(), IBV_EVENT_PORT_ERR);
  // With no event, as on Linux 6.12.
  EXPECT_EQ(next_event(), IBV_EVENT_PORT_ACTIVE);
}

TEST_F(KernelCommands, AfterEioBuffersComeBackOnlyWithDeviceFatal) {
  QueuePair qp = connected_qp();
  ASSERT_TRUE(qp.post_recv(RecvRequest{.wr_id = 1}));
  ASSERT_TRUE(qp.post_send(SendRequest{.wr_id = 2}));
  std::ignore = kernel_->take();
  kernel_->begin_removal();
  std::atomic<bool> is_fatal = false;
  const std::jthread removal([&] {
    while (kernel_->take().empty()) std::this_thread::yield();
    std::this_thread::sleep_for(50ms);
    is_fatal = true;
    kernel_->raise(IBV_EVENT_DEVICE_FATAL);
  });
  EXPECT_THAT(error_text([&] { ProtectionDomain{device_}; }, std::errc::no_such_device),
              HasSubstr("the device is lost: the kernel has removed it"));
  EXPECT_TRUE(is_fatal);
  EXPECT_EQ(completions(2).size(), 2);
  EXPECT_EQ(next_event(), IBV_EVENT_DEVICE_FATAL);
  EXPECT_FALSE(device_.next_event());

  const std::uint64_t rung = kernel_->doorbell_at(0x800);
  cq_.arm();
  EXPECT_EQ(kernel_->doorbell_at(0x800), rung) << "the page is no longer the device's";
}

TEST_F(KernelCommands, TheEventThreadThatMeetsEioStillReadsDeviceFatal) {
  const auto kernel = std::make_shared<FakeKernel>();
  Device device = device_on(kernel, "kernel", {.device = {.command_timeout = 1h}});
  const EventFd has_looked;
  kernel->refuse([&](const Request& /*look_at_the_port*/) {
    has_looked.signal();
    return EIO;
  });
  ASSERT_TRUE(has_looked.wait(1min));
  kernel->raise(IBV_EVENT_DEVICE_FATAL);
  std::array<pollfd, 1> readable{{{device.event_fd(), POLLIN, 0}}};
  EXPECT_TRUE(wait_for_any(readable, 1min));
  kernel->refuse({});
}

TEST_F(KernelCommands, AWorkerThatCannotFollowAtOnceTriesAgain) {
  const auto kernel = std::make_shared<FakeKernel>();
  Runtime runtime(
      std::make_unique<async::ReactorPool>(device_on(kernel), WorkersConfig{.count = 1}));
  const Listener listener = runtime.worker().listen(7471);
  const auto listens = [&] {
    for (const Instant end = std::chrono::steady_clock::now() + 1min;
         std::chrono::steady_clock::now() < end; std::this_thread::sleep_for(1ms)) {
      runtime.worker().poll();
      if (std::ranges::count(kernel->take_cm(), 7U, &Request::code) != 0) return true;
    }
    return false;
  };
  ASSERT_TRUE(listens());
  kernel->refuse([refusals = 2](const Request& request) mutable {
    return request.code == 17 && refusals-- > 0 ? EMFILE : 0;
  });
  kernel->raise(IBV_EVENT_DEVICE_FATAL);
  EXPECT_TRUE(listens());
}

TEST_F(KernelCommands, ADeviceThatKeepsARegionIsGivenUp) {
  kernel_->refuse([](const Request& request) { return request.code == 13 ? EPROTO : 0; });
  MemoryRegion::allocate(domain_, 1, 0);
  EXPECT_EQ(next_event(), IBV_EVENT_DEVICE_FATAL);
}

TEST_F(KernelCommands, ADeviceThatReturnsUnderAnotherNameGetsTheRegionsAgain) {
  const auto region = MemoryRegion::allocate(domain_, 4096, IBV_ACCESS_LOCAL_WRITE);
  const Request registration = kernel_->take().at(0);
  const api::RenewableDevice::Recovery recovery(object_of(device_), [] {});
  const std::filesystem::path devices = kernel_->root() / "sys/class/infiniband";
  std::filesystem::rename(devices / "mana_0", kernel_->root() / "away");
  kernel_->raise(IBV_EVENT_DEVICE_FATAL);
  EXPECT_EQ(next_event(), IBV_EVENT_DEVICE_FATAL);
  kernel_->write_file("sys/class/infiniband_verbs/uverbs1/ibdev", "roceP30832s1");
  for (const char* gid : {"0", "2", "3"})
    kernel_->write_file(std::string("away/ports/1/gid_attrs/ndevs/") + gid, "eth1");
  std::filesystem::rename(kernel_->root() / "sys/class/net/eth0",
                          kernel_->root() / "sys/class/net/eth1");
  kernel_->write_file("sys/class/net/eth1/mtu", "1000");
  std::filesystem::rename(kernel_->root() / "away", devices / "roceP30832s1");
  // It is not back until it has its MTU.
  for (std::size_t tries = 0; tries < 2; std::this_thread::sleep_for(1ms))
    tries += static_cast<std::size_t>(std::ranges::count(kernel_->take(), 1U, &Request::code));
  EXPECT_FALSE(device_.next_event());
  kernel_->write_file("mtu", "1500");
  std::filesystem::rename(kernel_->root() / "mtu", kernel_->root() / "sys/class/net/eth1/mtu");
  EXPECT_EQ(next_event(), IBV_EVENT_PORT_ACTIVE);
  std::vector<Request> requests = kernel_->take();
  std::erase(requests, Request{1, 8, 176});
  EXPECT_THAT(requests,
              ElementsAre(Request{3, 8, 4}, Request{9, Record(registration.input).u32(32, 3), 12}));
  EXPECT_EQ(region.sge(0, 1).lkey, 0x105);
}

TEST_F(KernelCommands, AForkedChildSendsNoCommandAndKeepsNoFile) {
  std::optional region = MemoryRegion::allocate(domain_, 1, 0);
  std::ignore = kernel_->take();
  ASSERT_TRUE(kernel_->is_open());
  const pid_t child = fork();
  if (child == 0) {
    region.reset();
    const std::string text =
        error_text([&] { ProtectionDomain{device_}; }, std::errc::operation_not_permitted);
    _exit(text.find("open it again in the child") != std::string::npos &&
                  kernel_->count_without_lock() == 0 && !kernel_->is_open()
              ? 0
              : 1);
  }
  int status = -1;
  ASSERT_EQ(waitpid(child, &status, 0), child);
  EXPECT_EQ(status, 0);
}

}  // namespace
}  // namespace manaq::test
