// A function as Azure's are thought to be: two vports, a small network, and slow to acknowledge.
#include <gmock/gmock.h>

#include <algorithm>

#include "driver/gdma/ethernet_port.hpp"
#include "driver/objects/slot.hpp"
#include "net/service.hpp"
#include "support/devices.hpp"

namespace manaq::test {
namespace {

using namespace std::chrono_literals;
using std::errc;

const MacAddress kLinkedMac = MacAddress::parse("02:00:c0:00:02:01");
const MacAddress kOtherMac = MacAddress::parse("06:00:c0:00:02:01");
const IpAddress kNobody = IpAddress::parse("192.0.2.9");

softnic::Traits with_link_on_second_vport(std::uint64_t features) {
  softnic::Traits traits = softnic::traits_of(Profile::azure);
  traits.linked_vport = 1;
  traits.features |= features;
  return traits;
}

class Azure : public testing::Test {
 protected:
  testing::AssertionResult open_fails(errc code, std::string_view words) {
    return fails([&] { std::ignore = slot.open(); }, code, words);
  }

  Device open_with_resolver() {
    slot.config.device.resolve_timeout = 20ms;
    Device device = slot.open();
    driver_of(device)->attach(std::make_unique<net::Service>(*driver_of(device)));
    return device;
  }

  Slot slot{softnic::traits_of(Profile::azure)};
};

TEST_F(Azure, ListsItsVportsAndHasRdmaOnlyOnTheFirst) {
  const std::vector<inspect::Vport> vports = inspect::vports(slot.open());
  EXPECT_THAT(vports, testing::ElementsAre(testing::FieldsAre(kLinkedMac, true, true),
                                           testing::FieldsAre(kOtherMac, false, false)));
  slot.config.device.mac = kOtherMac;
  EXPECT_TRUE(open_fails(errc::operation_not_supported, "only on its first port, 02:00:c0"));
  slot.config.device.mac = MacAddress::parse("02:00:00:00:00:09");
  EXPECT_TRUE(open_fails(errc::invalid_argument, "to 02:00:c0:00:02:01 or 06:00:c0:00:02:01"));
  EXPECT_EQ(slot.usage(), Usage{});
}

TEST(SecondVport, CarriesRcAndHasDatagramsOnlyWithTheirFeature) {
  for (const bool has_gsi : {false, true}) {
    Slot slot(with_link_on_second_vport(hw::kFeatureEveryVport |
                                        (has_gsi ? hw::kFeatureGsiOnEveryVport : 0)));
    EXPECT_TRUE(fails([&] { Loop(slot.open()).connect(); }, errc::protocol_error, "status 0x1"))
        << "the first vport is not on the link";
    slot.config.device.mac = kLinkedMac;
    const Device device = slot.open();
    EXPECT_EQ(device.mac(), kLinkedMac);
    EXPECT_TRUE(inspect::vports(device).at(1).in_use);
    Loop loop(device);
    loop.connect();
    EXPECT_TRUE(carries_a_message(slot, loop));

    EXPECT_EQ(device.limits().connection_manager, has_gsi);
    const auto make_gsi = [&] { GsiQueuePair(loop.domain, loop.context); };
    if (has_gsi) {
      EXPECT_NO_THROW(make_gsi());
    } else {
      const auto make_ud = [&] { QueuePair(loop.domain, loop.cq, loop.cq, {.type = IBV_QPT_UD}); };
      EXPECT_TRUE(fails(make_gsi, errc::operation_not_supported, "only on its first port"));
      EXPECT_TRUE(fails(make_ud, errc::operation_not_supported, "only on its first port"));
    }
  }
}

TEST(SecondVport, HasItsOwnLinkEventsAndEthernetQueues) {
  Slot slot(with_link_on_second_vport(hw::kFeatureEveryVport));
  EXPECT_TRUE(slot.open().link_up()) << "only the second has been reported down";
  slot.config.device.mac = kLinkedMac;
  const Device device = slot.open();
  EXPECT_FALSE(device.link_up());

  driver::EthernetPort port(gdma_of(device).ethernet(), 1);
  std::array<std::byte, 60> frame{};
  for (const MacAddress& source : {kOtherMac, kLinkedMac}) {
    store(frame.data(), std::array{source, source});
    port.send(frame);
    EXPECT_EQ(port.last_refusal().has_value(), source == kOtherMac);
  }
}

TEST_F(Azure, ThePathMtuIsTheNetworksAndNotTheDevicesLargest) {
  EXPECT_EQ(gdma_of(slot.open()).ethernet().call(hw::QueryEthernet{}).largest_frame, 9014);
  {
    Loop loop(slot.open());
    loop.connect();
    EXPECT_TRUE(carries_a_message(slot, loop));
  }
  for (const auto& [link, path] : {std::pair(9000U, IBV_MTU_4096), {700U, IBV_MTU_512}}) {
    slot.config.device.mtu = link;
    EXPECT_EQ(slot.open().limits().active_mtu, path);
  }
  slot.edit_responses<hw::QueryEthernet>([](auto& device) { device.largest_frame = 1514; });
  slot.config.device.mtu = 1501;
  EXPECT_TRUE(open_fails(errc::invalid_argument, "MTU of 1501: the device's largest is 1500"));
}

TEST_F(Azure, AnEmbeddedAdaptersMtuIsTheDefault) {
  slot.config.adapter.profile = Profile::azure;
  slot.config.device.command_timeout = 1min;
  EXPECT_EQ(Device(slot.config).limits().active_mtu, IBV_MTU_1024);
  slot.config.adapter.mtu = 4200;
  EXPECT_EQ(Device(slot.config).limits().active_mtu, IBV_MTU_4096);
}

TEST_F(Azure, TheSpeedIsTheDevicesIfItGivesOne) {
  EXPECT_EQ(slot.open().limits().mbit_s, 200'000U);
  slot.edit_responses<hw::QueryLink>([](auto& link) { link.is_unknown = 1; });
  EXPECT_EQ(slot.open().limits().mbit_s, 100'000U);
  slot.edit_responses<hw::QueryLink>([](auto& link) { link.header.status = hw::Status::failed; });
  EXPECT_EQ(slot.open().limits().mbit_s, 100'000U);
  EXPECT_EQ(Slot(softnic::traits_of(Profile::minimal)).open().limits().mbit_s, 100'000U);
}

TEST_F(Azure, AConnectionGetsALongEnoughTimeoutAndAHopLimit) {
  const Device device = slot.open();
  EXPECT_EQ(device.limits().ack_delay, 16);
  hw::SetQpState sent;
  slot.on_command = [&](hw::RequestHeader& header, hw::Sge&) {
    if (header.request.code == hw::SetQpState::kCommand.code)
      sent = reinterpret_cast<hw::SetQpState&>(header);
    return Fate::served;
  };
  using Codes = std::pair<std::uint8_t, int>;
  for (const auto& [wanted, given] : {Codes{14, 18}, Codes{20, 20}, Codes{8, 8}, Codes{0, 0}}) {
    Loop loop(device);
    loop.a.connect({loop.address, loop.b.number()}, {.timeout = wanted});
    EXPECT_EQ(sent.timeout, given);
  }
  slot.on_command = {};

  const driver::Routing& routing = driver_of(device)->routing();
  ibv_ah_attr path = routing.attributes_for(device.addresses()[0]);
  for (const auto& [wanted, given] : {Codes{0, 64}, Codes{5, 5}}) {
    path.grh.hop_limit = wanted;
    EXPECT_EQ(routing.resolve(path).hop_limit, given);
  }
}

TEST_F(Azure, AFailedQueuePairServesNoWriteOnceItsFailureIsPolled) {
  Loop loop(slot.open());
  CompletionQueue own_cq(loop.context, 64);
  QueuePair failing(loop.domain, own_cq, own_cq, {.max_send_wr = 4, .max_recv_wr = 4});
  failing.connect({loop.address, loop.b.number()});
  loop.b.connect({loop.address, failing.number()}, {.timeout = 1, .retry_cnt = 0});
  const std::array bad{loop.memory.sge(Loop::kBytes, 8)};
  ASSERT_TRUE(failing.post_send({.sges = bad}));

  loop.memory.bytes()[0] = std::byte{1};
  const auto write_to = [&](std::size_t offset) {
    const std::array one{loop.memory.sge(0, 1)};
    EXPECT_TRUE(loop.b.post_send({.sges = one,
                                  .opcode = IBV_WR_RDMA_WRITE,
                                  .flags = IBV_SEND_SIGNALED,
                                  .remote = loop.memory.remote(offset)}));
    return slot.collect(loop.cq, 1).at(0).status;
  };
  EXPECT_EQ(write_to(1), IBV_WC_SUCCESS) << "the adapter has stopped only the requester";
  EXPECT_EQ(slot.collect(own_cq, 1).at(0).status, IBV_WC_LOC_PROT_ERR);
  EXPECT_EQ(write_to(2), IBV_WC_RETRY_EXC_ERR);
  EXPECT_EQ(loop.memory.bytes()[2], std::byte{0});
}

TEST_F(Azure, QueuesAreFencedBeforeTheyAreDestroyed) {
  const Device device = slot.open();
  std::vector<std::uint32_t> codes;
  {
    const Context context(device);
    const driver::EthernetPort port(gdma_of(device).ethernet(), 1);
    slot.on_response = [&](std::uint32_t code, std::byte*) { codes.push_back(code); };
  }
  slot.on_response = {};
  EXPECT_THAT(codes, testing::ElementsAre(0x20007, 0x20006, 0x20005, 0x20005, 10, 13, 10, 13, 24));
  EXPECT_EQ(slot.resets, 0U);
}

TEST_F(Azure, AFenceThatDoesNotComeCostsTheDevice) {
  const Device device = slot.open();
  std::optional<driver::EthernetPort> port(std::in_place, gdma_of(device).ethernet(), 1);
  slot.doom(1, Fate::refused);
  slot.edit_responses<hw::FenceRq>([](auto& answer) { answer.header.status = hw::Status::ok; });
  port.reset();
  EXPECT_TRUE(fails([&] { ProtectionDomain{device}; }, errc::no_such_device, "did not come"));
  EXPECT_EQ(slot.resets, 1U);
}

TEST_F(Azure, AnUnansweredArpThroughVfioPointsAtTheSyntheticNic) {
  slot.config.device.name = "vfio:7870:00:00.0";
  Device device = open_with_resolver();
  const auto reach = [&] { AddressHandle(device, kNobody); };
  EXPECT_TRUE(fails(reach, errc::host_unreachable, "synthetic twin: use --device kernel, or name"));
  device.add_neighbour(kNobody, MacAddress::parse("02:00:00:00:00:09"));
  EXPECT_NO_THROW(reach());
}

TEST_F(Azure, ARefusedArpIsCountedAndNamed) {
  // The RDMA device would refuse the wrong address before the Ethernet device does.
  slot.edit_responses<hw::QueryVport>([](auto& vport) { vport.mac = kOtherMac; });
  slot.on_command = [](hw::RequestHeader& header, hw::Sge&) {
    if (header.request.code == hw::ConfigureMac::kCommand.code)
      reinterpret_cast<hw::ConfigureMac&>(header).address = hw::Reversed(kLinkedMac);
    return Fate::served;
  };
  const Device device = open_with_resolver();
  EXPECT_TRUE(fails([&] { AddressHandle(device, kNobody); }, errc::host_unreachable,
                    "refuses to send ARP: the source MAC address is not the port's"));
  EXPECT_GT(device.counters().at("ethernet_refused_frames"), 0U);
}

}  // namespace
}  // namespace manaq::test
