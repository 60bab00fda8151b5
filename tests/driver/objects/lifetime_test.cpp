// Creating and destroying objects: in any order, by the thousand, and while the device fails.
#include <malloc.h>
#include <poll.h>

#include <algorithm>
#include <filesystem>
#include <random>
#include <thread>

#include "driver/objects/health.hpp"
#include "driver/objects/slot.hpp"
#include "hw/gdma_commands.hpp"
#include "hw/rnic_commands.hpp"

namespace manaq::test {
namespace {

using std::errc;

struct Holdings {
  // Under ASan the heap reads as constant, and its leak check does this job.
  std::ptrdiff_t heap_bytes = static_cast<std::ptrdiff_t>(mallinfo2().uordblks);
  std::ptrdiff_t descriptors = entries_of("/proc/self/fd");

  static std::ptrdiff_t entries_of(const char* folder) {
    return std::distance(std::filesystem::directory_iterator(folder), {});
  }
};

// Less than the smallest allocation in each of 1,000 cycles: the allocator's caches vary.
constexpr std::ptrdiff_t kHeapNoiseBytes = 16'000;

class Lifetime : public testing::Test {
 protected:
  void use_every_kind_of_object(const Device& device) {
    Loop loop(device, {.max_send_wr = 4, .max_recv_wr = 4}, 64);
    loop.connect();
    const QueuePair datagrams(loop.domain, loop.cq, loop.cq, {.type = IBV_QPT_UD});
    const AddressHandle handle(device, loop.address);
    ASSERT_TRUE(carries_a_message(slot, loop));
  }

  Slot slot;
};

TEST_F(Lifetime, AListenerThatComesAfterTheLossHearsOfItOnce) {
  const auto attached = slot.bus();
  driver::Health health([&] { attached->reset(); });
  health.give_up("it is gone");
  unsigned heard = 0;
  health.on_loss([&] { ++heard; });
  health.give_up("it is still gone");
  health.on_loss({});
  EXPECT_EQ(heard, 1U);
}

TEST_F(Lifetime, AThousandCyclesLeaveNothingBehind) {
  const Device device = slot.open();
  for (int warm_up = 0; warm_up < 20; ++warm_up) use_every_kind_of_object(device);
  const Usage usage = slot.usage();
  const Holdings before;
  for (int cycle = 0; cycle < 1000 && !HasFailure(); ++cycle) use_every_kind_of_object(device);
  const Holdings after;
  EXPECT_EQ(slot.usage(), usage);
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_LT(after.heap_bytes - before.heap_bytes, kHeapNoiseBytes);
}

TEST_F(Lifetime, WholeDevicesLeaveNothingBehind) {
  const auto cycle = [&] {
    Loop loop{Device(slot.config)};
    loop.connect();
    ASSERT_TRUE(carries_a_message(slot, loop));
  };
  for (int warm_up = 0; warm_up < 5; ++warm_up) cycle();
  const Holdings before;
  for (int count = 0; count < 50 && !HasFailure(); ++count) cycle();
  const Holdings after;
  EXPECT_EQ(after.descriptors, before.descriptors);
  EXPECT_LT(after.heap_bytes - before.heap_bytes, kHeapNoiseBytes);
}

// On the real clock, so that the adapter's own thread takes part.
TEST_F(Lifetime, ThreadsCreateAndDestroySideBySide) {
  const Device device(slot.config);
  std::array<std::jthread, 3> threads;
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      Slot poller;
      for (int cycle = 0; cycle < 30; ++cycle) {
        Loop loop(device);
        loop.connect();
        for (int message = 0; message < 10; ++message) ASSERT_TRUE(carries_a_message(poller, loop));
      }
    });
  }
}

TEST_F(Lifetime, HandlesGoInAnyOrderWithWorkInFlight) {
  for (unsigned seed = 0; seed < 100; ++seed) {
    SCOPED_TRACE(seed);
    auto device = std::make_shared<Device>(slot.open());
    auto context = std::make_shared<Context>(*device);
    auto domain = std::make_shared<ProtectionDomain>(*device);
    auto sends = std::make_shared<CompletionQueue>(*context, 256);
    auto receives = std::make_shared<CompletionQueue>(*context, 256);
    auto memory =
        std::make_shared<MemoryRegion>(MemoryRegion::allocate(*domain, 1 << 18, kAllAccess));
    auto a = std::make_shared<QueuePair>(*domain, *sends, *receives);
    auto b = std::make_shared<QueuePair>(*domain, *sends, *receives);
    auto ud = std::make_shared<QueuePair>(*domain, *sends, *sends, QueuePairOptions{IBV_QPT_UD});
    auto handle = std::make_shared<AddressHandle>(*device, device->addresses()[0]);
    a->connect({.address = device->addresses()[0], .qpn = b->number()});
    b->connect({.address = device->addresses()[0], .qpn = a->number()});
    ud->activate(kQkey);

    const std::array large{memory->sge(0, 1 << 17)};
    const std::array room{memory->sge(1 << 17, 1 << 17)};
    for (const ibv_wr_opcode opcode : {IBV_WR_SEND, IBV_WR_RDMA_READ, IBV_WR_RDMA_WRITE}) {
      for (QueuePair* qp : {a.get(), b.get(), ud.get()}) ASSERT_TRUE(qp->post_recv({.sges = room}));
      const SendRequest request{.sges = large,
                                .opcode = opcode,
                                .flags = IBV_SEND_SIGNALED,
                                .remote = memory->remote(1 << 17)};
      ASSERT_TRUE(a->post_send(request) && b->post_send(request));
      ASSERT_TRUE(ud->post_send({.to = handle->to(ud->number(), kQkey)}));
    }

    const std::array<std::weak_ptr<CompletionQueue>, 2> polled{sends, receives};
    std::array<std::shared_ptr<void>, 10> handles{
        std::move(device),   std::move(context), std::move(domain), std::move(sends),
        std::move(receives), std::move(memory),  std::move(a),      std::move(b),
        std::move(ud),       std::move(handle)};
    std::ranges::shuffle(handles, std::mt19937(seed));
    for (std::shared_ptr<void>& next : handles) {
      next.reset();
      std::array<ibv_wc, 2> some{};
      for (const auto& weak : polled) {
        if (const auto cq = weak.lock()) std::ignore = cq->poll(some);
      }
    }
    ASSERT_EQ(slot.usage(), Usage{});
    ASSERT_EQ(slot.resets, 0U) << "the device refused to destroy something";
  }
}

TEST_F(Lifetime, EachStepOfEachCreateCanFailAndLeavesNothing) {
  slot.scatters_pages = true;  // so that page lists take several commands
  const Device device = slot.open();
  Loop loop(device);
  loop.connect();
  const std::map<std::string, std::function<void()>> creates{
      {"context", [&] { Context{device}; }},
      {"domain", [&] { ProtectionDomain{device}; }},
      {"CQ", [&] { CompletionQueue(loop.context, 65'536); }},
      {"MR", [&] { MemoryRegion::allocate(loop.domain, 5 << 20, kAllAccess); }},
      {"RC", [&] { QueuePair(loop.domain, loop.cq, loop.cq); }},
      {"UD", [&] { QueuePair(ProtectionDomain(device), loop.cq, loop.cq, {IBV_QPT_UD}); }}};
  const std::array<std::uint32_t, 8> undoing{13, 24, 27, 30, 32, 0x30007, 0x30009, 0x3000B};

  const Usage before = slot.usage();
  for (const auto& [name, create] : creates) {
    SCOPED_TRACE(name);
    for (int nth = 0;; ++nth) {
      int left = nth;
      unsigned test_events = 0;  // the second is for destroying
      slot.on_command = [&](hw::RequestHeader& header, hw::Sge&) {
        const bool undoes = std::ranges::count(undoing, header.request.code) != 0 ||
                            (header.request.code == 10 && ++test_events == 2);
        return !undoes && left-- == 0 ? Fate::refused : Fate::served;
      };
      const auto failed = fails(create, errc::protocol_error, "with status 0x1");
      slot.on_command = {};
      EXPECT_EQ(slot.usage(), before) << "command " << nth;
      if (left >= 0) break;
      EXPECT_TRUE(failed) << "command " << nth;
    }
    slot.mappings_until_failure = 0;
    EXPECT_EQ(bool(fails(create, errc::not_enough_memory, "IOMMU")), name != "domain");
    slot.mappings_until_failure.reset();
    EXPECT_EQ(slot.usage(), before);
  }
  EXPECT_TRUE(carries_a_message(slot, loop));
}

TEST_F(Lifetime, WildIdsFromTheDeviceAreRefusedAndGivenBack) {
  const Device device = slot.open();
  Loop loop(device);
  const Usage before = slot.usage();
  const auto create = [&] { QueuePair(loop.domain, loop.cq, loop.cq); };

  slot.edit_responses<hw::CreateRcQp>([](auto& qp) { qp.ids[hw::rc_read] = hw::QueueId{1 << 24}; });
  EXPECT_TRUE(fails(create, errc::protocol_error, "over 24 bits"));
  slot.edit_responses<hw::CreateRcQp>(
      [&](auto& qp) { qp.ids[hw::rc_receive] = hw::QueueId{loop.a.number()}; });
  EXPECT_TRUE(fails(create, errc::protocol_error, "which is in use"));
  slot.edit_responses<hw::CreateCq>([](auto& cq) { cq.id = hw::QueueId{1 << 24}; });
  EXPECT_TRUE(fails([&] { CompletionQueue(loop.context, 1); }, errc::protocol_error, "24 bits"));

  EXPECT_EQ(slot.usage(), before);
  loop.connect();
  EXPECT_TRUE(carries_a_message(slot, loop));
}

TEST_F(Lifetime, AnEventQueueWithAWildIdIsRefused) {
  const Device device = slot.open();
  slot.edit_responses<hw::CreateQueue>([](auto& eq) { eq.id = hw::QueueId{1 << 16}; });
  EXPECT_TRUE(fails([&] { Context{device}; }, errc::protocol_error, "0x10000, of over 16 bits"));
}

TEST_F(Lifetime, AFullTableFailsOneCreateAndSparesTheRest) {
  slot.edit_responses<hw::GetCapabilities>([](auto& device) {
    device.pds = device.cqs = device.mrs = 1;
    device.qps = 2;
  });
  const Device device = slot.open();
  for (int round = 0; round < 2; ++round) {
    Loop loop(device);
    const auto full = [](const std::function<void()>& create, const std::string& kind_and_room) {
      return fails(create, errc::not_enough_memory, kind_and_room + ", and all are in use");
    };
    EXPECT_TRUE(full([&] { ProtectionDomain{device}; }, "domain: the device has room for 1"));
    EXPECT_TRUE(
        full([&] { CompletionQueue(loop.context, 1); }, "queue: the device has room for 1"));
    EXPECT_TRUE(full([&] { MemoryRegion::allocate(loop.domain, 1, 0); },
                     "region: the device has room for 1"));
    EXPECT_TRUE(
        full([&] { QueuePair(loop.domain, loop.cq, loop.cq); }, "pair: the device has room for 2"));
    loop.connect();
    EXPECT_TRUE(carries_a_message(slot, loop));
  }
}

TEST_F(Lifetime, RunningOutOfDoorbellPagesIsNamed) {
  const Device device = slot.open();
  std::vector<Context> contexts;
  const auto fill_up = [&] {
    while (contexts.size() <= softnic::kDoorbellPages) contexts.emplace_back(device);
  };
  EXPECT_TRUE(fails(fill_up, errc::protocol_error, "no doorbell page left"));
  contexts.pop_back();
  Loop loop(device);
  loop.connect();
  EXPECT_TRUE(carries_a_message(slot, loop));
}

enum class Loss : std::uint8_t {
  asks_for_reset,
  asks_unheard,
  is_suspended,
  is_wanted_back,
  vanishes,
  stops_answering
};

class DeviceLoss : public Lifetime, public testing::WithParamInterface<Loss> {
 protected:
  void lose(const Device& device) {
    switch (GetParam()) {
      case Loss::asks_for_reset:
      case Loss::asks_unheard: return slot.adapter.function().request_reset();
      case Loss::is_suspended: return slot.adapter.function().set_rdma_suspended(true);
      case Loss::is_wanted_back: return slot.removal.signal();
      case Loss::vanishes: return slot.vanish();
      case Loss::stops_answering:
        slot.doom(0, Fate::swallowed);
        EXPECT_TRUE(fails([&] { std::ignore = device.counters(); }, errc::timed_out, "no answer"));
    }
  }

  static std::string reason() {
    switch (GetParam()) {
      case Loss::asks_for_reset:
      case Loss::asks_unheard: return "it asked to be reset";
      case Loss::is_suspended: return "the host has suspended RDMA";
      case Loss::is_wanted_back: return "it is being unplugged";
      case Loss::vanishes: return "it is gone";
      case Loss::stops_answering: break;
    }
    return "command 0x30022 got no answer";
  }
};

TEST_P(DeviceLoss, CompletesEveryRequestOnceAndAllowsAFreshStart) {
  slot.loses_interrupts = GetParam() == Loss::asks_unheard;
  unsigned commands = 0;
  {
    Device device = slot.open();
    ASSERT_EQ(device.next_event().value().type, IBV_EVENT_PORT_ERR) << "there is no port";
    Loop loop(device, {.sq_sig_all = true});
    loop.connect();
    // Half of the sends find no receive, so there is work in flight whenever the loss comes.
    const std::array buffer{loop.memory.sge(0, Loop::kBytes)};
    std::uint64_t posted = 0;
    for (int i = 0; i < 40; ++i) {
      ASSERT_TRUE(loop.a.post_send({.wr_id = posted++, .sges = buffer}));
      ASSERT_TRUE((i % 2 == 0 ? loop.a : loop.b).post_recv({.wr_id = posted++, .sges = buffer}));
    }
    std::vector<ibv_wc> done(8);
    while (loop.cq.poll(std::span(done).first(1)) == 0) {
    }
    done.resize(1);

    lose(device);
    std::ranges::copy(slot.collect(loop.cq, posted - 1), std::back_inserter(done));
    commands = slot.commands;
    ASSERT_TRUE(loop.a.post_send({.wr_id = posted++}));
    std::ranges::copy(slot.collect(loop.cq, 1), std::back_inserter(done));

    ASSERT_EQ(done.size(), posted);
    std::ranges::sort(done, {}, &ibv_wc::wr_id);
    for (std::uint64_t id = 0; id < posted; ++id) {
      EXPECT_EQ(done[id].wr_id, id);
      EXPECT_TRUE(done[id].status == IBV_WC_SUCCESS || done[id].status == IBV_WC_WR_FLUSH_ERR);
    }
    EXPECT_EQ(done.back().status, IBV_WC_WR_FLUSH_ERR);
    EXPECT_EQ(loop.b.state(), IBV_QPS_ERR);

    pollfd events{device.event_fd(), POLLIN, 0};
    EXPECT_EQ(poll(&events, 1, 10'000), 1);
    EXPECT_EQ(device.next_event().value().type, IBV_EVENT_DEVICE_FATAL);
    EXPECT_FALSE(device.next_event());
    EXPECT_EQ(poll(&events, 1, 0), 0);
    EXPECT_FALSE(device.link_up());
    EXPECT_TRUE(
        fails([&] { ProtectionDomain{device}; }, errc::no_such_device, "is lost: " + reason()));
    EXPECT_TRUE(fails([&] { move_to(loop.a, IBV_QPS_RESET); }, errc::no_such_device, "open it"));
  }
  EXPECT_EQ(slot.commands, commands);
  EXPECT_EQ(slot.resets, 1U);
  EXPECT_EQ(slot.usage(), Usage{});

  slot.gone = false;
  slot.removal.clear();
  slot.adapter.function().set_rdma_suspended(false);
  use_every_kind_of_object(slot.open());
}

INSTANTIATE_TEST_SUITE_P(Each, DeviceLoss,
                         testing::Values(Loss::asks_for_reset, Loss::asks_unheard,
                                         Loss::is_suspended, Loss::is_wanted_back, Loss::vanishes,
                                         Loss::stops_answering));

TEST_F(Lifetime, ACommandThatWaitsEndsWhenTheDeviceAsksForAReset) {
  slot.config.device.command_timeout = std::chrono::seconds(60);
  const Device device = slot.open();
  slot.on_command = [&](hw::RequestHeader&, hw::Sge&) {
    slot.adapter.function().request_reset();
    return Fate::swallowed;
  };
  EXPECT_TRUE(fails([&] { ProtectionDomain{device}; }, errc::no_such_device, "asked to be reset"));
}

}  // namespace
}  // namespace manaq::test
