// Commands that no good driver sends.
#include <random>

#include "hw/ethernet_commands.hpp"
#include "hw/extensions.hpp"
#include "hw/gdma_commands.hpp"
#include "softnic/device/raw_driver.hpp"

namespace manaq::test {
namespace {

using hw::QpKind;
using std::errc;

// The hook on the bus gives it its code.
struct Blank {
  static constexpr hw::Command kCommand{0, "send it"};
  hw::RequestHeader header = {};
  std::array<std::uint64_t, 24> words = {};
  struct Response {
    hw::ResponseHeader header = {};
    std::array<std::uint8_t, 400> rest = {};
  };
};

class Commands : public testing::Test {
 protected:
  // Has `edit` change the next command on its way.
  void edit_next(std::function<void(hw::RequestHeader&, hw::Sge&)> edit) {
    slot.on_command = [this, edit, next = slot.commands + 1](hw::RequestHeader& header,
                                                             hw::Sge& sge) {
      if (slot.commands == next) edit(header, sge);
      return Fate::served;
    };
  }

  hw::CreateRcQp rc_request() {
    return {.parents = driver.parents(cq),
            .regions = {driver.region(), driver.region(), {}, driver.region(), driver.region()},
            .doorbell_page = driver.page};
  }

  hw::CreateCq cq_request(hw::RegionHandle region) const {
    return {
        .adapter = driver.adapter, .region = region, .eq = driver.eq, .doorbell_page = driver.page};
  }

  // Each spoiled copy is refused, and so leaves the regions for the good one.
  template <class Request>
  void expect_only_the_original_works(const Request& good,
                                      std::vector<std::function<void(Request&)>> spoils) {
    for (const auto& spoil : spoils) {
      Request bad = good;
      spoil(bad);
      EXPECT_TRUE(driver.refuses(bad)) << "case " << &spoil - spoils.data();
    }
    EXPECT_NO_THROW(driver.call(good));
  }

  Slot slot{softnic::traits_of(Profile::azure)};
  RawDriver driver{slot};
  RawCq cq = driver.create_cq();
};

TEST_F(Commands, OfUnknownCodeAreNotSupported) {
  for (const std::uint32_t code : {0U, 96U, 0x1'0001U, 0x2'000CU, 0x3'0030U, 0x4'0001U, ~0U}) {
    edit_next([&](hw::RequestHeader& header, hw::Sge&) { header.request.code = code; });
    EXPECT_TRUE(fails([&] { driver.call(Blank{}); }, errc::operation_not_supported, "lacks"))
        << code;
  }
  EXPECT_TRUE(fails([&] { driver.call(hw::extension::QueryDrops{.adapter = driver.adapter}); },
                    errc::operation_not_supported, "lacks"));
}

TEST(Responses, EchoTheRequestAndHaveTheWantedSizeAndNoNewerVersion) {
  for (const Profile profile : {Profile::azure, Profile::minimal}) {
    Slot slot(softnic::traits_of(profile));
    RawDriver driver(slot);
    for (const std::uint16_t version : std::array<std::uint16_t, 3>{1, 4, 9}) {
      hw::RequestHeader sent;
      slot.on_command = [&](hw::RequestHeader& header, hw::Sge&) {
        header.request.version = header.wanted_response.version = version;
        header.wanted_response.bytes = 48;
        sent = header;
        return Fate::served;
      };
      const auto answer = driver.call(hw::GetCapabilities{});
      const hw::MessageHeader& message = answer.header.response;
      EXPECT_EQ(message.version, profile == Profile::minimal ? 1 : std::min<int>(version, 4));
      EXPECT_EQ(message.code, 0x30001U);
      EXPECT_EQ(message.bytes, 48U);
      EXPECT_EQ(answer.header.device, sent.device);
      EXPECT_EQ(answer.header.activity, sent.activity);
      EXPECT_NE(answer.qps, 0U);
      EXPECT_EQ(answer.cqs, 0U) << "it lies beyond the wanted size";
    }
  }
}

TEST(Messages, ThatCannotBeAnsweredAreNotCarriedOut) {
  using Spoil = void (*)(hw::RequestHeader&, hw::Sge&);
  const std::array<Spoil, 6> spoils{
      [](hw::RequestHeader&, hw::Sge& sge) { sge.length = 39; },
      [](hw::RequestHeader&, hw::Sge& sge) { sge.length = 4097; },
      [](hw::RequestHeader&, hw::Sge& sge) { ++sge.key; },
      [](hw::RequestHeader&, hw::Sge& sge) { sge.address = ~std::uint64_t{7}; },
      [](hw::RequestHeader& header, hw::Sge&) { header.wanted_response.bytes = 31; },
      [](hw::RequestHeader& header, hw::Sge&) { header.wanted_response.bytes = 4097; }};
  Slot slot;
  for (const Spoil spoil : spoils) {
    slot.on_command = {};
    slot.on_response = {};
    RawDriver driver(slot);
    slot.on_command = [&](hw::RequestHeader& header, hw::Sge& sge) {
      spoil(header, sge);
      return Fate::served;
    };
    slot.on_response = [&, before = slot.usage()](std::uint32_t, std::byte*) {
      EXPECT_EQ(slot.usage(), before);
    };
    EXPECT_TRUE(fails([&] { driver.call(hw::CreatePd{}); }, errc::protocol_error, "of 0 bytes"));
  }
}

TEST_F(Commands, ThatAreShortReadAsZerosAndNotAsTheLastOne) {
  const hw::DestroyCq request{.adapter = driver.adapter, .cq = cq.handle};
  edit_next(
      [](hw::RequestHeader& header, hw::Sge& sge) { header.request.bytes = sge.length = 48; });
  EXPECT_TRUE(driver.refuses(request));
  EXPECT_NO_THROW(driver.call(request));
}

TEST_F(Commands, ForADeviceNeedItsIdAndItsRegistration) {
  const hw::DeviceId ethernet = driver.function().find(hw::DeviceType::ethernet).value();
  const hw::DeviceId stranger{hw::DeviceType::rnic, 7};
  EXPECT_TRUE(driver.refuses(hw::GetCapabilities{}, {ethernet}));
  EXPECT_TRUE(driver.refuses(hw::GetCapabilities{}, {stranger}));
  EXPECT_TRUE(driver.refuses(hw::RegisterDevice{}, {stranger}));
  EXPECT_TRUE(driver.refuses(hw::RegisterDevice{}));
  EXPECT_TRUE(driver.refuses(hw::QueryVport{.index = 2}, {ethernet}));
  EXPECT_TRUE(driver.refuses(hw::VerifyVersion{.lowest_protocol = 2, .highest_protocol = 3}));
  EXPECT_TRUE(driver.refuses(hw::CreateAdapter{.error_eq = driver.eq}));
  driver.call(hw::DeregisterDevice{}, {ethernet});
  EXPECT_TRUE(driver.refuses(hw::DeregisterDevice{}, {ethernet}));
}

TEST_F(Commands, TakeNoHandleOfAnotherKindAndNoStaleOne) {
  const RawQp rc = driver.create_qp();
  const RawQp ud = driver.create_qp(QpKind::ud);
  const hw::PdHandle stale = driver.call(hw::CreatePd{}).pd;
  driver.call(hw::DestroyPd{.pd = stale});
  const std::array handles{raw(driver.region()),
                           raw(driver.call(hw::CreatePd{}).pd),
                           raw(driver.create_mr().handle),
                           raw(cq.handle),
                           raw(rc.handle),
                           raw(ud.handle),
                           raw(driver.adapter),
                           raw(stale),
                           std::uint64_t{0},
                           ~std::uint64_t{0}};
  const hw::AdapterHandle adapter = driver.adapter;
  const auto destroy = [&](std::size_t kind, std::uint64_t handle) {
    switch (kind) {
      case 0: return driver.refuses(hw::DestroyRegion{{}, hw::RegionHandle{handle}});
      case 1: return driver.refuses(hw::DestroyPd{{}, hw::PdHandle{handle}});
      case 2: return driver.refuses(hw::DestroyMr{{}, hw::MrHandle{handle}});
      case 3: return driver.refuses(hw::DestroyCq{{}, adapter, hw::CqHandle{handle}});
      case 4: return driver.refuses(hw::DestroyRcQp{{}, adapter, hw::QpHandle{handle}});
      case 5: return driver.refuses(hw::DestroyUdQp{{}, adapter, hw::QpHandle{handle}});
      default: return driver.refuses(hw::DestroyAdapter{{}, hw::AdapterHandle{handle}});
    }
  };
  for (std::size_t kind = 0; kind < 7; ++kind) {
    for (const std::uint64_t handle : handles) {
      if (handle != handles[kind]) {
        EXPECT_TRUE(destroy(kind, handle)) << kind << ": " << handle;
      }
    }
    EXPECT_FALSE(destroy(kind, handles[kind])) << kind;
    EXPECT_TRUE(destroy(kind, handles[kind])) << kind << " twice";
  }
}

TEST_F(Commands, DestroyNothingThatIsInUse) {
  const hw::RegionHandle taken = driver.region();
  const hw::MrHandle mr = driver.call(hw::CreateMr{.pd = driver.pd, .region = taken}).mr;
  EXPECT_TRUE(driver.refuses(hw::DestroyRegion{.region = taken}));
  EXPECT_TRUE(driver.refuses(cq_request(taken)));
  EXPECT_TRUE(driver.refuses(hw::DestroyPd{.pd = driver.pd}));
  driver.call(hw::DestroyMr{.mr = mr});

  const hw::QpHandle qp = driver.call(rc_request()).qp;
  const hw::DestroyCq destroy_cq{.adapter = driver.adapter, .cq = cq.handle};
  EXPECT_TRUE(driver.refuses(hw::DestroyPd{.pd = driver.pd}));
  EXPECT_TRUE(driver.refuses(destroy_cq));
  driver.call(hw::DestroyRcQp{.adapter = driver.adapter, .qp = qp});
  EXPECT_TRUE(driver.refuses(hw::FreeResources{.first = driver.page}));
  driver.call(destroy_cq);
  EXPECT_TRUE(driver.refuses(hw::DisableQueue{.id = driver.eq}));
  driver.call(hw::DestroyAdapter{.adapter = driver.adapter});
  EXPECT_TRUE(driver.refuses(hw::DeregisterDevice{}));

  driver.call(hw::DestroyPd{.pd = driver.pd});
  driver.call(hw::FreeResources{.first = driver.page});
  driver.call(hw::DisableQueue{.id = driver.eq});
  // What is left is the hardware channel's and the two devices' own.
  for (const std::uint32_t id : {0U, 1U, 2U, 3U, 255U, ~0U}) {
    EXPECT_TRUE(driver.refuses(hw::FreeResources{.first = hw::DoorbellPageId{id}})) << id;
    EXPECT_TRUE(driver.refuses(hw::DisableQueue{.id = hw::QueueId{id}})) << id;
  }
  driver.call(hw::DeregisterDevice{});
  EXPECT_TRUE(driver.refuses(hw::GetCapabilities{}));
}

TEST_F(Commands, ForRegionsMustAddUp) {
  using Request = hw::CreateRegion;
  const std::uint64_t page = driver.allocate().address();
  const std::array pages{page, page, page + 8};
  const auto list = [&](std::size_t first, std::size_t count) {
    return driver::Channel::Options{.trailer =
                                        std::as_bytes(std::span(pages).subspan(first, count))};
  };
  for (const Request& bad :
       {Request{{}, 0, 0, 0, 0, 0}, Request{{}, 4097, 0, 0, 1, 1}, Request{{}, 4096, 1, 0, 1, 1},
        Request{{}, 1, 4096, 0, 2, 2}, Request{{}, 4096, 0, 10, 1, 0}, Request{{}, 1, 0, 64, 1, 0},
        Request{{}, 4096, 0, 0, 1, 2}, Request{{}, 3 * 4096, 0, 0, 3, 3},
        Request{{}, 4096, 0, 0, 1, 0x2000'0001}, Request{{}, ~std::uint64_t{0}, 2, 0, 1, 1}}) {
    EXPECT_TRUE(driver.refuses(bad, list(0, 2))) << bad.bytes << " bytes, " << bad.pages_here;
  }

  const hw::RegionHandle region = driver.region({page}, 3 * kPageBytes);
  EXPECT_TRUE(driver.refuses(hw::AddPages{{}, region, 2}, list(1, 2))) << "one is not aligned";
  EXPECT_TRUE(driver.refuses(hw::AddPages{{}, region, 2}, list(0, 1)));
  driver.call(hw::AddPages{{}, region, 2}, list(0, 2));
  EXPECT_TRUE(driver.refuses(hw::AddPages{{}, region, 1}, list(0, 1)));
}

TEST_F(Commands, BuildNothingOnARegionThatIsIncompleteOrUnmapped) {
  const std::uint64_t page = driver.allocate().address();
  for (const hw::RegionHandle bad :
       {driver.region({page}, 2 * kPageBytes), driver.region({page, 0}, 2 * kPageBytes),
        driver.region({page, ~std::uint64_t{4095}}, 2 * kPageBytes)}) {
    EXPECT_TRUE(driver.refuses(cq_request(bad)));
    EXPECT_TRUE(driver.refuses(hw::CreateMr{.pd = driver.pd, .region = bad}));
    EXPECT_TRUE(driver.refuses(
        hw::CreateQueue{.doorbell_page = driver.own_page, .region = bad, .ring_bytes = 8192}));
    for (const hw::RcQueue queue : {hw::rc_send, hw::rc_respond, hw::rc_read, hw::rc_receive}) {
      hw::CreateRcQp request = rc_request();
      request.regions[queue] = bad;
      EXPECT_TRUE(driver.refuses(request)) << "queue " << int{queue};
    }
    driver.call(hw::DestroyRegion{.region = bad});
  }
}

TEST_F(Commands, LetTheAdapterWriteNoPageThatIsMappedReadOnly) {
  const hw::RegionHandle region = driver.region(driver.allocate(kPageBytes, bus::DmaAccess::read));
  EXPECT_TRUE(driver.refuses(cq_request(region)));
  using Request = hw::CreateMr;
  expect_only_the_original_works(Request{.pd = driver.pd, .region = region, .rights = 5},
                                 {[](Request& r) { r.rights = hw::local_write; },
                                  [](Request& r) { r.rights = hw::remote_write; }});
}

TEST_F(Commands, NameNoRegionTwice) {
  const hw::CreateRcQp good = rc_request();
  for (const std::size_t one : {0, 1, 3, 4}) {
    for (const std::size_t other : {0, 1, 3, 4}) {
      if (one == other) continue;
      hw::CreateRcQp bad = good;
      bad.regions[one] = good.regions[other];
      EXPECT_TRUE(driver.refuses(bad)) << one << " and " << other;
    }
  }
  EXPECT_TRUE(driver.refuses(hw::CreateUdQp{
      {}, good.parents, good.regions[0], good.regions[0], hw::DatagramType::ud, driver.page}));
  EXPECT_NO_THROW(driver.call(good));
}

TEST_F(Commands, CreateAQueuePairOnlyFromGoodParts) {
  using Request = hw::CreateRcQp;
  const hw::DoorbellPageId other_page = driver.call(hw::AllocateResources{}).first;
  const hw::RegionHandle small = driver.region({driver.allocate().address()}, 4095);
  const hw::RegionHandle large = driver.region(driver.allocate(1 << 20));
  expect_only_the_original_works(
      rc_request(),
      {[](Request& r) { r.parents.adapter = {}; }, [](Request& r) { r.parents.pd = {}; },
       [](Request& r) { r.parents.send_cq = {}; }, [](Request& r) { r.parents.recv_cq = {}; },
       [](Request& r) { r.flags |= 1U << 20; }, [](Request& r) { r.limits.send_wrs = 2049; },
       [](Request& r) { r.limits.recv_wrs = 2049; }, [](Request& r) { r.limits.send_sges = 31; },
       [](Request& r) { r.limits.recv_sges = 16; }, [](Request& r) { r.doorbell_page = {}; },
       [](Request& r) { r.doorbell_page = hw::DoorbellPageId{~0U}; },
       [&](Request& r) { r.doorbell_page = other_page; }, [&](Request& r) { r.regions[0] = small; },
       [&](Request& r) { r.regions[4] = large; }});
}

TEST_F(Commands, CreateOtherObjectsOnlyFromGoodParts) {
  using Cq = hw::CreateCq;
  const hw::RegionHandle too_deep = driver.region(driver.allocate(4096 * sizeof(hw::Cqe)));
  expect_only_the_original_works(
      cq_request(driver.region()),
      {[](Cq& r) { r.adapter = {}; }, [](Cq& r) { r.eq = hw::QueueId{400}; },
       [](Cq& r) { r.doorbell_page = hw::DoorbellPageId{200}; },
       [&](Cq& r) { r.region = too_deep; }});

  using Eq = hw::CreateQueue;
  expect_only_the_original_works(
      Eq{.doorbell_page = driver.own_page, .region = driver.region(), .ring_bytes = kPageBytes},
      {[](Eq& r) { r.type = hw::QueueType::cq; }, [](Eq& r) { r.ring_bytes *= 2; },
       [](Eq& r) { r.vector = softnic::kVectors; }, [](Eq& r) { r.doorbell_page = {}; },
       [&](Eq& r) { r.doorbell_page = driver.page; }});

  using Mr = hw::CreateMr;
  const hw::PdHandle users = driver.call(hw::CreatePd{}).pd;
  expect_only_the_original_works(
      Mr{.pd = users, .region = driver.region(), .address = ~std::uint64_t{4095}},
      {[](Mr& r) { ++r.address; }, [](Mr& r) { r.address = 1; }, [](Mr& r) { r.pd = {}; },
       [](Mr& r) { r.type = hw::MrType::bus_addresses; }, [](Mr& r) { r.type = hw::MrType{99}; }});
}

TEST_F(Commands, CountAnAddressEachTimeItIsAddedAndHoldSixteen) {
  const auto change = [&](std::uint8_t host, hw::AddressChange how) {
    return hw::ConfigureIp{.adapter = driver.adapter,
                           .change = how,
                           .family = hw::AddressFamily::ipv4,
                           .address = hw::Reversed(IpAddress::from_ipv4({192, 0, 2, host}))};
  };
  using enum hw::AddressChange;
  for (std::uint8_t host = 1; host <= 16; ++host) driver.call(change(host, add));
  EXPECT_TRUE(driver.refuses(change(17, add)));
  EXPECT_TRUE(driver.refuses(change(1, hw::AddressChange{3})));
  driver.call(change(1, remove));
  driver.call(change(1, remove));
  EXPECT_TRUE(driver.refuses(change(1, remove)));
  driver.call(change(17, add));
  EXPECT_TRUE(driver.refuses(hw::ConfigureMac{.adapter = driver.adapter}));
}

TEST_F(Commands, GiveEachQueuePairItsOwnGroupOfIdsAndGsiTheNumberOne) {
  const auto ids = driver.call(rc_request()).ids;
  const RawQp ud = driver.create_qp(QpKind::ud);
  EXPECT_EQ(raw(ids[0]) % 4, 0U);
  EXPECT_EQ(raw(ids[1]), raw(ids[0]) + 1);
  EXPECT_EQ(raw(ids[4]) % 4, 0U);
  EXPECT_EQ(raw(ids[3]), raw(ids[4]) + 1);
  EXPECT_GE(raw(ids[4]), 4U);
  EXPECT_NE(raw(ud.sends.id) / 4, raw(ids[0]) / 4);
  EXPECT_NE(ud.number() / 4, raw(ids[4]) / 4);

  for (int round = 0; round < 2; ++round) {
    const RawQp gsi = driver.create_qp(QpKind::gsi);
    EXPECT_EQ(gsi.number(), 1U);
    EXPECT_NE(raw(gsi.sends.id), 0U);
    EXPECT_TRUE(fails([&] { driver.create_qp(QpKind::gsi); }, errc::protocol_error, "status 0x1"));
    driver.call(hw::DestroyUdQp{.adapter = driver.adapter, .qp = gsi.handle});
  }
}

TEST_F(Commands, AnEventQueueInterruptsOnceForEachArm) {
  const EventFd& interrupt = slot.adapter.interrupt(3);
  const hw::QueueId eq = driver
                             .call(hw::CreateQueue{.doorbell_page = driver.own_page,
                                                   .region = driver.region(),
                                                   .ring_bytes = kPageBytes,
                                                   .vector = 3})
                             .id;
  const auto interrupts_on_test = [&] {
    driver.call(hw::GenerateTestEvent{.eq = eq});
    return interrupt.clear();
  };
  EXPECT_TRUE(interrupts_on_test()) << "it starts armed";
  EXPECT_FALSE(interrupts_on_test());
  driver.ring(driver.page, hw::kEqDoorbell, hw::index_doorbell(eq, 257, true));
  EXPECT_FALSE(interrupt.clear()) << "that is not its page";
  driver.ring(driver.own_page, hw::kEqDoorbell, hw::index_doorbell(eq, 257, true));
  EXPECT_TRUE(interrupt.clear()) << "the entry exists";
  driver.ring(driver.own_page, hw::kEqDoorbell, hw::index_doorbell(eq, 258, true));
  EXPECT_FALSE(interrupt.clear());
  EXPECT_TRUE(interrupts_on_test());
}

// Fields are drawn from the handles that exist, so that many commands get past the first check.
TEST(RandomCommands, AreEachAnsweredAndLeaveNothingOnceTheChannelIsGone) {
  constexpr std::array<std::uint32_t, 22> kCodes{
      10, 12,      13,      22,      24,      25,      26,      27,      29,      30,      31,
      32, 0x30004, 0x30005, 0x30006, 0x30007, 0x30008, 0x30009, 0x3000A, 0x3000B, 0x3000D, 0x30022};
  Slot slot;
  for (unsigned seed = 0; seed < 4; ++seed) {
    slot.on_command = {};
    slot.on_response = {};
    std::optional<RawDriver> driver(std::in_place, slot);
    const RawQp qp = driver->create_qp();
    const std::array<std::uint64_t, 14> values{
        0,
        1,
        4096,
        ~std::uint64_t{0},
        0x1'0000'0001,
        raw(driver->pd),
        raw(qp.handle),
        raw(qp.cq.handle),
        raw(driver->region()),
        raw(driver->region()),
        driver->allocate().address(),
        raw(driver->create_mr().handle),
        raw(driver->eq) | std::uint64_t{raw(driver->page)} << 32,
        2};
    std::mt19937 random(seed);
    std::uint32_t code = 0;
    unsigned served = 0;
    slot.on_command = [&](hw::RequestHeader& header, hw::Sge& sge) {
      header.request.code = code;
      if (random() % 8 == 0) sge.length = 40 + static_cast<std::uint32_t>(random() % 100);
      return Fate::served;
    };
    slot.on_response = [&](std::uint32_t, std::byte* response) {
      auto& header = *reinterpret_cast<hw::ResponseHeader*>(response);
      EXPECT_EQ(header.response.code, code);
      served += std::exchange(header.status, hw::Status::ok) == hw::Status::ok ? 1 : 0;
    };
    for (int count = 0; count < 2000; ++count) {
      code = kCodes[random() % kCodes.size()];
      Blank request;
      for (std::uint64_t& word : request.words) word = values[random() % values.size()];
      if (code > 0x30000) request.words[0] = raw(driver->adapter);
      driver->call(request);
    }
    EXPECT_GT(served, 100U);
    driver.reset();
    EXPECT_EQ(slot.usage(), Usage{});
  }
}

}  // namespace
}  // namespace manaq::test
