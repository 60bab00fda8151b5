// Opening a device that misbehaves, or that is a lesser one.
#include <gmock/gmock.h>

#include <set>

#include "base/log.hpp"
#include "driver/objects/slot.hpp"
#include "hw/ethernet_commands.hpp"
#include "hw/extensions.hpp"
#include "hw/gdma_commands.hpp"
#include "hw/rnic_commands.hpp"
#include "support/devices.hpp"

namespace manaq::test {
namespace {

using std::errc;

class BringUp : public testing::Test {
 protected:
  void TearDown() override {
    EXPECT_EQ(slot.usage(), Usage{});
    EXPECT_EQ(slot.accesses_outside_bar, 0U);
  }

  testing::AssertionResult open_fails(errc code, std::string_view words) {
    return fails([&] { std::ignore = slot.open(); }, code, words);
  }

  testing::AssertionResult opens_and_works() {
    Loop loop(slot.open());
    loop.connect();
    return carries_a_message(slot, loop);
  }

  // Of opening, and of opening and closing.
  std::pair<unsigned, unsigned> count_commands() {
    const unsigned before = slot.commands;
    std::optional<Device> device = slot.open();
    const unsigned opening = slot.commands - before;
    device.reset();
    return {opening, slot.commands - before};
  }

  Slot slot;
};

TEST_F(BringUp, ClosingGivesEverythingBackWithNoReset) {
  // Destroying the channel would hide a leak, so look before that: after the last command.
  Usage first;
  Usage last;
  slot.on_response = [&](std::uint32_t code, std::byte*) {
    (code == hw::VerifyVersion::kCommand.code ? first : last) = slot.usage();
  };
  EXPECT_TRUE(opens_and_works());
  EXPECT_EQ(last, first);
  EXPECT_EQ(slot.resets, 0U);
}

TEST_F(BringUp, NeedsNoInterrupt) {
  slot.loses_interrupts = true;
  EXPECT_TRUE(opens_and_works());
}

TEST_F(BringUp, NamesEachCommandThatIsRefusedAndUndoesTheOthers) {
  std::vector<std::uint32_t> codes;
  slot.on_response = [&](std::uint32_t code, std::byte*) { codes.push_back(code); };
  const unsigned opening = count_commands().first;
  const auto code_for = [&](unsigned nth) {
    return codes[nth] == hw::CreateAdapter::kCommand.code ? errc::resource_unavailable_try_again
                                                          : errc::protocol_error;
  };
  for (unsigned nth = 0; nth < opening; ++nth) {
    SCOPED_TRACE(nth);
    std::optional<std::size_t> first;
    std::size_t last = 0;
    slot.on_response = [&](std::uint32_t, std::byte*) {
      last = slot.usage().objects;
      first = first.value_or(last);
    };
    if (codes[nth] == hw::QueryLink::kCommand.code) continue;  // the driver does without
    slot.doom(nth, Fate::refused);
    EXPECT_TRUE(open_fails(code_for(nth), "with status 0x1"));
    EXPECT_EQ(last, first);
    EXPECT_EQ(slot.usage(), Usage{});
  }
  EXPECT_EQ(slot.resets, 0U);
}

TEST_F(BringUp, SendsNothingAfterAnyCommandThatGetsNoAnswer) {
  const auto [opening, all] = count_commands();
  for (unsigned nth = 0; nth < all; ++nth) {
    SCOPED_TRACE(nth);
    slot.commands = slot.resets = 0;
    slot.doom(nth, Fate::swallowed);
    if (nth < opening) {
      EXPECT_TRUE(open_fails(errc::timed_out, "got no answer within 20 ms"));
    } else {
      std::ignore = slot.open();
    }
    EXPECT_EQ(slot.commands, nth + 1);
    EXPECT_EQ(slot.resets, 1U);
    EXPECT_EQ(slot.usage(), Usage{});
  }
  EXPECT_TRUE(opens_and_works());
}

TEST_F(BringUp, ResetsADeviceThatRefusesToGiveSomethingBack) {
  const auto [opening, all] = count_commands();
  for (unsigned nth = opening; nth < all; ++nth) {
    slot.resets = 0;
    slot.doom(nth, Fate::refused);
    std::ignore = slot.open();
    EXPECT_EQ(slot.resets, 1U) << nth;
    EXPECT_EQ(slot.usage(), Usage{}) << nth;
  }
}

TEST_F(BringUp, UndoesEverythingWhenAnyMappingFails) {
  unsigned nth = 0;
  for (; nth < 100; ++nth) {
    slot.mappings_until_failure = nth;
    if (!open_fails(errc::not_enough_memory, "the IOMMU is full")) break;
    EXPECT_EQ(slot.usage(), Usage{}) << nth;
  }
  EXPECT_GE(nth, 2U);
  EXPECT_EQ(slot.mappings_until_failure, 0U) << "the last attempt met no failure";
  EXPECT_EQ(slot.resets, 0U);
}

TEST_F(BringUp, TellsNotSentFromNoReplyAndFromGone) {
  slot.window = WindowFault::kept;
  EXPECT_TRUE(open_fails(errc::timed_out, "the request was not sent"));
  slot.window = WindowFault::silent;
  EXPECT_TRUE(open_fails(errc::timed_out, "the device gave no reply within 20 ms"));
  slot.window = WindowFault::none;
  slot.gone = true;
  EXPECT_TRUE(open_fails(errc::no_such_device, "all ones"));
  slot.gone = false;
  EXPECT_TRUE(opens_and_works());
}

TEST_F(BringUp, WaitsForAFunctionThatIsStillBeingReset) {
  slot.config.device.command_timeout = std::chrono::minutes(1);
  slot.reads_of_all_ones = {{0, 5}, {softnic::Function::kWindowOffset + 28, 5}};
  EXPECT_TRUE(opens_and_works());
  for (const auto& [offset, left] : slot.reads_of_all_ones) EXPECT_EQ(left, 0U) << offset;
}

TEST_F(BringUp, WaitsForNoFunctionThatIsBeingRemoved) {
  slot.config.device.command_timeout = std::chrono::hours(1);
  slot.on_command = [&](hw::RequestHeader&, hw::Sge&) {
    slot.removal.signal();
    return Fate::swallowed;
  };
  EXPECT_TRUE(open_fails(errc::no_such_device, "being unplugged"));
  slot.gone = true;
  EXPECT_TRUE(open_fails(errc::no_such_device, "all ones"));
}

TEST_F(BringUp, FailsWhileTheHostHasSuspendedRdma) {
  slot.adapter.function().set_rdma_suspended(true);
  EXPECT_TRUE(open_fails(errc::resource_unavailable_try_again, "suspended RDMA"));
  slot.adapter.reset();
  EXPECT_TRUE(open_fails(errc::resource_unavailable_try_again, "suspended RDMA"));
  slot.adapter.function().set_rdma_suspended(false);
  EXPECT_TRUE(opens_and_works());
}

TEST_F(BringUp, PromisesToResetOnRequestAndIsAskedOnlyThen) {
  slot.on_command = [](hw::RequestHeader& header, hw::Sge&) {
    if (header.request.code != hw::VerifyVersion::kCommand.code) return Fate::served;
    std::uint64_t& flags = reinterpret_cast<hw::VerifyVersion&>(header).driver_flags[0];
    EXPECT_EQ(flags & (1U << 14 | 1U << 17), 1U << 14);
    flags &= ~std::uint64_t{1U << 14};
    return Fate::served;
  };
  Device device = slot.open();
  slot.adapter.function().request_reset();
  EXPECT_EQ(device.next_event().value().type, IBV_EVENT_PORT_ERR) << "there is no port";
  EXPECT_FALSE(device.next_event());
}

TEST_F(BringUp, TellsADeviceThatVanishesDuringACommandFromASlowOne) {
  slot.on_command = [&](hw::RequestHeader&, hw::Sge&) {
    slot.vanish();
    return Fate::swallowed;
  };
  EXPECT_TRUE(open_fails(errc::no_such_device, "the device is gone"));
}

TEST_F(BringUp, ClosingWaitsForTheWindowAndThenResets) {
  for (const WindowFault fault : {WindowFault::kept, WindowFault::silent}) {
    slot.window = WindowFault::none;
    slot.resets = 0;
    std::optional<Device> device = slot.open();
    slot.window = fault;
    device.reset();
    EXPECT_EQ(slot.resets, 1U);
  }
}

TEST_F(BringUp, RefusesAWindowReplyToAnotherMessage) {
  slot.registers[softnic::Function::kWindowOffset + 28] = 0x82;
  EXPECT_TRUE(open_fails(errc::protocol_error, "0x82 is no reply to message 1"));
  slot.registers[softnic::Function::kWindowOffset + 28] = 0x381;
  EXPECT_TRUE(open_fails(errc::protocol_error, "0x381 is no reply to message 2"));
}

TEST_F(BringUp, ClearsAwayTheChannelOfADriverThatCrashed) {
  {
    const bus::Pages rings = bus::Pages::anonymous(4 * kPageBytes);
    const auto mapping = slot.adapter.map(rings.bytes(), bus::DmaAccess::read_write);
    hw::Establish message{.control = 1};
    for (unsigned ring = 0; ring < 4; ++ring)
      message.set_address(hw::ChannelRing(ring), mapping->extents()[0].address + ring * kPageBytes);
    std::uint64_t offset = softnic::Function::kWindowOffset;
    for (const std::uint32_t word : std::bit_cast<hw::Window>(message))
      slot.adapter.write32(std::exchange(offset, offset + 4), word);
    ASSERT_EQ(slot.adapter.read32(offset - 4), 0x81U);
  }
  EXPECT_TRUE(opens_and_works());
}

TEST_F(BringUp, GivesBothFiguresForABarThatIsTooSmall) {
  slot.bar_bytes = 16;
  EXPECT_TRUE(open_fails(errc::protocol_error, "16 bytes, too few for the registers: 40 bytes"));
  slot.bar_bytes = 64;
  EXPECT_TRUE(open_fails(errc::protocol_error, "window: 32 bytes at offset 40"));
  slot.bar_bytes = 8191;
  EXPECT_TRUE(open_fails(errc::protocol_error, "pages: 4096 bytes at offset 4096"));
  slot.bar_bytes = 8192;
  EXPECT_TRUE(open_fails(errc::protocol_error, "8192 bytes, too few for doorbell page"));
}

TEST_F(BringUp, FollowsNoWildOffset) {
  const auto refuses = [&](std::map<std::uint64_t, std::uint32_t> registers, const char* words) {
    slot.registers = std::move(registers);
    return open_fails(errc::protocol_error, words);
  };
  EXPECT_TRUE(refuses({{24, 0xFFFF'FFF0}, {28, 0xFFFF'FFFF}}, "offset 18446744073709551600"));
  EXPECT_TRUE(refuses({{24, 42}}, "0x2a is not aligned"));
  EXPECT_TRUE(refuses({{8, 0xFFFF'F000}, {12, 0xFFFF'FFFF}}, "too few for the doorbell pages"));
  EXPECT_TRUE(refuses({{8, 4100}}, "are not whole pages"));
  EXPECT_TRUE(refuses({{16, 0}}, "doorbell pages of 0 bytes"));
  EXPECT_TRUE(refuses({{16, 512}}, "doorbell pages of 512 bytes"));
}

TEST_F(BringUp, GivesUpOnAMalformedAnswer) {
  slot.edit_responses<hw::ListDevices>([](auto& answer) { answer.header.response.id = 3; });
  EXPECT_TRUE(open_fails(errc::protocol_error, "malformed answer: message 3"));
  EXPECT_EQ(slot.resets, 1U);
}

TEST_F(BringUp, SaysWhatTheFunctionLacks) {
  slot.edit_responses<hw::ListDevices>([](auto& list) { list.devices[2] = {}; });
  EXPECT_TRUE(open_fails(errc::operation_not_supported, "Ethernet but no RDMA"));
  EXPECT_TRUE(open_fails(errc::operation_not_supported, "set enableGuestRdma on the VM's NIC"));
  slot.edit_responses<hw::ListDevices>([](auto& list) { list.devices = {}; });
  EXPECT_TRUE(open_fails(errc::operation_not_supported, "no Ethernet device"));
  slot.edit_responses<hw::QueryEthernet>([](auto& ethernet) { ethernet.vports = 0; });
  EXPECT_TRUE(open_fails(errc::network_down, "no Ethernet port"));
  slot.edit_responses<hw::VerifyVersion>([](auto& answer) { answer.protocol = 2; });
  EXPECT_TRUE(open_fails(errc::protocol_not_supported, "speaks version 2, and manaq version 1"));
  slot.edit_responses<hw::GetCapabilities>(
      [](auto& answer) { answer.header.status = hw::Status::not_supported; });
  EXPECT_TRUE(open_fails(errc::operation_not_supported, "lacks command 0x30001"));

  Slot ethernet_only({.has_rdma = false});
  EXPECT_TRUE(fails([&] { std::ignore = ethernet_only.open(); }, errc::operation_not_supported,
                    "Ethernet but no RDMA"));
}

TEST_F(BringUp, FindsDevicesByTypeAcrossGaps) {
  slot.edit_responses<hw::ListDevices>([](auto& list) {
    std::swap(list.devices[1], list.devices[63]);
    std::swap(list.devices[2], list.devices[0]);
  });
  EXPECT_TRUE(opens_and_works());
}

TEST_F(BringUp, ClampsLimitsThatAreWiderThanItsFields) {
  slot.edit_responses<hw::GetCapabilities>([](auto& device) {
    device.inbound_reads = 256;
    device.outbound_reads = 0x1'0001;
    device.send_sges = device.receive_sges = 0x100;
    device.send_ring_bytes = device.read_ring_bytes = device.receive_ring_bytes = 0xFFFF'FFFF;
  });
  const Limits limits = slot.open().limits();
  EXPECT_EQ(limits.max_qp_rd_atom, 255);
  EXPECT_EQ(limits.max_qp_init_rd_atom, 255);
  EXPECT_EQ(limits.max_send_sge, 29U);
  EXPECT_EQ(limits.max_recv_sge, 15U);
  EXPECT_EQ(limits.max_qp_wr, 1U << 20);
}

TEST_F(BringUp, TakesNoFeatureBitForAnExtensionWithoutTheSignature) {
  slot.edit_responses<hw::VerifyVersion>([](auto& answer) { answer.device_flags = {}; });
  EXPECT_FALSE(slot.open().counters().contains("drop_icrc"));
  slot.on_response = {};
  EXPECT_TRUE(slot.open().counters().contains("drop_icrc"));
}

TEST_F(BringUp, TakesALongerTimeoutFromTheDeviceButNoShorterOne) {
  using std::chrono::milliseconds;
  for (const auto& [asked, taken] : {std::pair(90'000U, 90'000), {5U, 20}, {0U, 20}}) {
    slot.edit_responses<hw::QueryTimeout>(
        [ms = asked](auto& answer) { EXPECT_EQ(std::exchange(answer.timeout_ms, ms), 20U); });
    EXPECT_EQ(gdma_of(slot.open()).function().channel().timeout(), milliseconds(taken));
  }
}

TEST_F(BringUp, TakesATimeoutFromAnEventAlsoBeforeItIsOpen) {
  const auto ask_for = [&](std::uint32_t ms) {
    slot.adapter.function().raise(hw::EqeType::setting, 1U << 24 | ms);
  };
  slot.on_command = [&](hw::RequestHeader& header, hw::Sge&) {
    if (header.request.code != hw::ListDevices::kCommand.code) return Fate::served;
    ask_for(45);
    return Fate::swallowed;
  };
  EXPECT_TRUE(open_fails(errc::timed_out, "got no answer within 45 ms"));

  slot.on_command = {};
  const Device device = slot.open();
  for (const auto& [asked, taken] : {std::pair(90'000U, 90'000), {5U, 20}}) {
    ask_for(asked);
    std::ignore = device.link_up();  // it reads the events
    EXPECT_EQ(gdma_of(device).function().channel().timeout().count(), taken);
  }
}

TEST_F(BringUp, LogsAResumeAndAnUnknownEventAndGoesOn) {
  const Device device = slot.open();
  log::set_level(LogLevel::info);
  testing::internal::CaptureStderr();
  slot.adapter.function().raise(hw::EqeType::service, 2U << 28);
  slot.adapter.function().raise(hw::EqeType{200}, 7);
  std::ignore = device.link_up();
  const std::string text = testing::internal::GetCapturedStderr();
  log::set_level(LogLevel::error);
  EXPECT_THAT(text, testing::HasSubstr("the host has resumed RDMA"));
  EXPECT_THAT(text, testing::HasSubstr("type 200, value 0x00000007"));
  EXPECT_FALSE(driver_of(device)->health().lost());
}

TEST(Profiles, LesserOnesGetOnlyCommandsThatLinuxSendsToo) {
  const std::set<std::uint32_t> known{
      1,       2,       3,       4,       5,       10,      12,      13,      22,      24,
      25,      26,      27,      29,      30,      31,      32,      84,      0x20001, 0x20002,
      0x20003, 0x20004, 0x20005, 0x20006, 0x20007, 0x20008, 0x2000A, 0x30001, 0x30002, 0x30003,
      0x30004, 0x30005, 0x30006, 0x30007, 0x30008, 0x30009, 0x3000A, 0x3000B, 0x3000D, 0x30022};
  for (const Profile profile : {Profile::azure, Profile::minimal}) {
    Slot slot(softnic::traits_of(profile));
    slot.on_command = [&](hw::RequestHeader& header, hw::Sge&) {
      EXPECT_TRUE(known.contains(header.request.code)) << std::hex << header.request.code;
      return Fate::served;
    };
    const Device device = slot.open();
    Loop datagrams(device, {.type = IBV_QPT_UD});
    datagrams.connect();
    Loop loop(device);
    loop.connect();
    EXPECT_TRUE(carries_a_message(slot, loop));
    EXPECT_EQ(device.counters().at("rx_send_requests"), 1U);
  }
}

TEST(Profiles, ReportTheirLimitsAndWorkAtThem) {
  struct Expected {
    Profile profile;
    std::uint32_t depth;
    std::uint32_t recv_sges;
    ibv_mtu mtu;
  };
  for (const Expected& expected : {Expected{Profile::full, 65'536, 15, IBV_MTU_4096},
                                   Expected{Profile::azure, 2048, 15, IBV_MTU_1024},
                                   Expected{Profile::minimal, 2048, 1, IBV_MTU_1024}}) {
    Slot slot(softnic::traits_of(expected.profile));
    const Device device = slot.open();
    const Limits& limits = device.limits();
    EXPECT_EQ(limits.max_cqe, expected.depth);
    EXPECT_EQ(limits.max_qp_wr, expected.depth);
    EXPECT_EQ(limits.max_send_sge, 29U);
    EXPECT_EQ(limits.max_recv_sge, expected.recv_sges);
    EXPECT_EQ(limits.active_mtu, expected.mtu);

    const QueuePairOptions most{.max_send_wr = limits.max_qp_wr,
                                .max_recv_wr = limits.max_qp_wr,
                                .max_send_sge = limits.max_send_sge,
                                .max_recv_sge = limits.max_recv_sge};
    Loop loop(device, most, limits.max_cqe);
    loop.connect();
    EXPECT_TRUE(carries_a_message(slot, loop));

    const auto both_figures = [](std::uint32_t limit, const char* between) {
      return std::to_string(limit + 1) + between + "; the device's limit is " +
             std::to_string(limit);
    };
    for (const auto field : {&QueuePairOptions::max_send_wr, &QueuePairOptions::max_recv_wr,
                             &QueuePairOptions::max_send_sge, &QueuePairOptions::max_recv_sge}) {
      QueuePairOptions options = most;
      ++(options.*field);
      EXPECT_TRUE(fails([&] { QueuePair(loop.domain, loop.cq, loop.cq, options); },
                        errc::invalid_argument, both_figures(most.*field, "")));
    }
    EXPECT_TRUE(fails([&] { CompletionQueue(loop.context, limits.max_cqe + 1); },
                      errc::invalid_argument,
                      both_figures(limits.max_cqe, " entries are asked for")));
  }
}

}  // namespace
}  // namespace manaq::test
